# slidegate test envoy/policies/tiers.yaml envoy/policies/tests/tiers.yaml
# `attributes` gives the values that the filter would read from Redis.
request: { headers: { x-user-id: alice } }
cases:
  - name: the free plan has 60 requests a minute, and an upgrade keeps the count
    steps:
      - { times: 61, expect: admitted, last: { refused_by: plan.user } }
      - { request: { attributes: { tier: pro } }, expect: { headers: { x-ratelimit-remaining: 939 } } }
  - name: a limit of one's own wins over the tier
    steps:
      - { request: { attributes: { tier: pro, own_limit: 25000 } }, expect: { headers: { x-ratelimit-limit: 25000 } } }
  - name: staff are not counted
    steps:
      - { request: { attributes: { tier: staff } }, expect: uncounted }
