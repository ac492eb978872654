# slidegate test envoy/policies/lockout.yaml envoy/policies/tests/lockout.yaml
request: { method: POST, url: /login, attributes: { account: bob }, ip: 198.51.100.7 }
response: { status: 401 }
cases:
  - name: five failures lock an account at one network only
    steps:
      - { times: 6, expect: admitted, last: { refused_by: login.lockout } }
      - { request: { attributes: { account: Bob }, ip: 198.51.100.99 }, expect: refused }
      - { request: { ip: 203.0.113.7 }, expect: admitted }
  - name: a format after the path is the same login
    steps:
      - { times: 6, request: { url: "/login.json" }, expect: admitted, last: { refused_by: login.lockout } }
  - name: the second ban is longer
    steps:
      - { times: 6, expect: admitted, last: { headers: { retry-after: 900 } } }
      - { wait: 15m, times: 6, expect: admitted, last: { headers: { retry-after: 3600 } } }
  - name: a success clears the failures
    steps:
      - { times: 4, expect: admitted }
      - { response: { status: 200 }, expect: admitted }
      - { times: 5, expect: admitted }
  - name: one network cannot try many accounts
    request: { attributes: { account: "user-${n}" } }
    steps:
      - { times: 101, expect: admitted, last: { refused_by: login.ip } }
