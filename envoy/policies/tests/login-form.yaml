# slidegate test envoy/policies/login-form.yaml envoy/policies/tests/login-form.yaml
request: { method: POST, url: /login }
response: { status: 401 }
cases:
  - name: JSON and forms count for one account, in any letter case
    steps:
      - { times: 3, request: { body: { email: bob@example.com } }, expect: admitted }
      - { times: 3, request: { body: email=BOB%40example.com }, expect: admitted, last: { refused_by: login.lockout } }
      - { request: { body: { email: eve@example.com } }, expect: admitted }
  - name: a decoy in the body does not hide the account in the query
    request: { url: "/login?email=bob", body: { email: "decoy-${n}" } }
    steps:
      - { times: 6, expect: admitted, last: { refused_by: login.lockout } }
  - name: a body with two accounts is turned away
    steps:
      - { request: { body: email=a&email=b }, expect: { outcome: refused, status: 400 } }
  - name: only failures count against an address
    request: { body: { email: "user-${n}@example.com" } }
    steps:
      - { times: 500, response: { status: 200 }, expect: admitted }
      - { times: 101, expect: admitted, last: { refused_by: login.ip } }
