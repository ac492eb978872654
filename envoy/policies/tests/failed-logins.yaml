# slidegate test envoy/policies/failed-logins.yaml envoy/policies/tests/failed-logins.yaml
request: { method: POST, url: /login }
cases:
  - name: logins that succeed are not limited
    steps:
      - { times: 50, response: { status: 302 }, expect: { status: 302, headers: { x-ratelimit-remaining: [] } } }
  - name: five failures close the door for a quarter of an hour
    steps:
      - { times: 6, response: { status: 401 }, expect: admitted, last: { refused_by: login.ip } }
      - { wait: 15m, expect: admitted }
