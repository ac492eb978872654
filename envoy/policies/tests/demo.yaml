# slidegate test envoy/policies/demo.yaml envoy/policies/tests/demo.yaml
cases:
  - name: the sixth request is refused, and is told how long to wait
    request: { headers: { x-user-id: alice } }
    steps:
      - { times: 5, expect: admitted }
      - expect: { refused_by: standard.user, status: 429, headers: { retry-after: 10 } }
      - { wait: 9s, expect: refused }
      - { wait: 1s, expect: { outcome: admitted, headers: { x-ratelimit-remaining: 4 } } }
  - name: requests without a user count by address
    steps:
      - { times: 6, expect: admitted, last: refused }
      - { request: { ip: 192.0.2.1 }, expect: admitted }
