# slidegate test envoy/policies/anonymous.yaml envoy/policies/tests/anonymous.yaml
cases:
  - name: an anonymous address gets 20 requests a minute
    request: { ip: 203.0.113.7 }
    steps:
      - { times: 21, over: 1m, expect: admitted, last: { refused_by: anonymous.ip } }
      - { request: { ip: 203.0.113.8 }, expect: admitted }
      - { wait: 1m, expect: admitted }
  - name: a signed-in user gets 600
    request: { attributes: { user: alice } } # in place of the token's claim
    steps:
      - { times: 601, expect: admitted, last: { refused_by: signed-in.user } }
  - name: health checks and preflights are free
    steps:
      - { request: { url: /healthz }, expect: uncounted }
      - { request: { method: OPTIONS }, expect: uncounted }
