# slidegate test envoy/policies/block-and-exempt.yaml envoy/policies/tests/block-and-exempt.yaml
cases:
  - name: a blocked network gets 403, even for an exempt customer
    steps:
      - { request: { ip: 198.51.100.7 }, expect: { refused_by: blocked.all, status: 403 } }
      - { request: { ip: "2001:db8:bad::1", attributes: { customer: acme } }, expect: { status: 403 } }
      - { request: { ip: 198.51.101.7 }, expect: admitted }
  - name: an exempt customer is not counted, and the others are
    steps:
      - { times: 100, request: { attributes: { customer: acme } }, expect: uncounted }
      - { times: 61, request: { attributes: { customer: globex } }, expect: admitted, last: { refused_by: api.minute } }
