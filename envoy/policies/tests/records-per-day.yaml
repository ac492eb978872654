# slidegate test envoy/policies/records-per-day.yaml envoy/policies/tests/records-per-day.yaml
request: { url: "/export?count=50000", headers: { authorization: Bearer key-1 } }
cases:
  - name: the quota comes back at midnight UTC
    start: 2026-03-01T23:00:00Z
    steps:
      - { times: 3, expect: admitted, last: { refused_by: export.api_key, headers: { retry-after: 3600 } } }
      - { wait: 1h, expect: admitted }
  - name: an export that fails is free
    steps:
      - { times: 5, response: { status: 503 }, expect: admitted }
  - name: a request needs a key, and a count that is a number
    steps:
      - { request: { headers: { authorization: [] } }, expect: { status: 401 } }
      - { request: { url: "/export?count=all" }, expect: { status: 400 } }
  - name: a browser's preflight needs no key
    steps:
      - { request: { method: OPTIONS, headers: { authorization: [] } }, expect: admitted }
