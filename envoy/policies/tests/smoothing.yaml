# slidegate test envoy/policies/smoothing.yaml envoy/policies/tests/smoothing.yaml
request: { url: /reports/daily }
cases:
  - name: a burst is spread out, and what does not fit in the queue is refused
    request: { ip: "192.0.2.${n}" }
    steps:
      - { times: 41, expect: admitted, last: { held_for: 2s } }
      - expect: { refused_by: reports.all }
  - name: one address cannot fill the queue
    steps:
      - { times: 11, expect: admitted, last: { refused_by: reports.ip } }
