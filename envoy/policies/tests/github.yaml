# slidegate test envoy/policies/github.yaml envoy/policies/tests/github.yaml
cases:
  - name: an anonymous address gets 60 requests an hour
    steps:
      - { times: 61, over: 1h, expect: admitted, last: { refused_by: anonymous.ip } }
  - name: the plan sets the quota, and a conditional request is free
    request: { attributes: { user: alice, plan: enterprise } } # in place of the values in Redis
    steps:
      - expect: { headers: { x-ratelimit-limit: 15000, x-ratelimit-remaining: 14999 } }
      - { times: 10, response: { status: 304 }, expect: { headers: { x-ratelimit-remaining: 14999 } } }
      - { request: { url: /rate_limit }, expect: { body_contains: '"limit":15000,"used":1,' } }
  - name: search has a smaller quota
    request: { url: /search/code, attributes: { user: alice } }
    steps:
      - { times: 31, expect: admitted, last: { refused_by: search.user } }
      - { request: { url: /repos }, expect: admitted }
  - name: a write costs five points
    request: { method: POST, attributes: { user: alice } }
    steps:
      - { times: 181, expect: admitted, last: { refused_by: secondary.points, status: 403 } }
