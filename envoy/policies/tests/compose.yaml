# slidegate test envoy/policies/compose.yaml envoy/policies/tests/compose.yaml
cases:
  - name: a user gets five requests in ten seconds
    request: { headers: { x-user-id: alice } }
    steps:
      - { times: 6, expect: admitted, last: { refused_by: standard.user } }
      - { wait: 10s, expect: admitted }
