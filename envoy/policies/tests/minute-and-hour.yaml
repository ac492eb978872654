# slidegate test envoy/policies/minute-and-hour.yaml envoy/policies/tests/minute-and-hour.yaml
request: { url: /api/orders, headers: { x-user-id: alice } }
cases:
  - name: a user gets 100 requests a minute
    steps:
      - { times: 101, over: 1m, expect: admitted, last: { refused_by: api.minute } }
      - { wait: 1m, expect: admitted }
  - name: and 5,000 an hour
    steps:
      - { times: 5001, over: 1h, expect: admitted, last: { refused_by: api.hour } }
  - name: many users behind one address get 300 a minute together
    request: { headers: { x-user-id: "user-${n}" } }
    steps:
      - { times: 301, expect: admitted, last: { refused_by: api.ip } }
