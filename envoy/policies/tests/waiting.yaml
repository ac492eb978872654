# slidegate test envoy/policies/waiting.yaml envoy/policies/tests/waiting.yaml
request: { url: /reports/daily }
cases:
  - name: five pass in each second, and those that cannot pass in time are refused at once
    steps:
      - { times: 5, expect: { outcome: admitted, held_for: 0s } }
      - { times: 5, expect: { outcome: admitted, held_for: 1s } }
      - { times: 5, expect: { outcome: admitted, held_for: 2s } }
      - { times: 5, expect: { refused_by: reports.rate, held_for: 0s } }
  - name: a batch job waits longer
    request: { headers: { x-priority: batch } }
    steps:
      - { times: 100, expect: admitted, last: { held_for: 19s } }
  - name: a request waits for a slot
    response: { duration: 3s }
    steps:
      - { times: 3, expect: admitted }
  - name: but not for longer than its wait
    response: { duration: 1m }
    steps:
      - { times: 3, expect: admitted, last: { refused_by: reports.renders, held_for: 10s } }
