# slidegate test envoy/policies/paid-plan.yaml envoy/policies/tests/paid-plan.yaml
request: { attributes: { customer: acme } }
cases:
  - name: the free plan stops at its limit, until it is topped up
    steps:
      - { times: 101, expect: { overage: [] }, last: { refused_by: plan.month } }
      - { grant: { plan.month: 5 }, times: 6, expect: admitted, last: { refused_by: plan.month } }
  - name: pro runs a fifth over, and is shown its limit with nothing left
    request: { attributes: { plan: pro } }
    steps:
      - { times: 10000, expect: { overage: [] } }
      - times: 2001
        expect: { overage: plan.month, headers: { x-ratelimit-limit: 10000, x-ratelimit-remaining: 0 } }
        last: { refused_by: plan.month }
  - name: day 31 renews on the last of February, at midnight in the customer's zone
    start: 2028-02-28T14:00:00Z
    request: { attributes: { day: 31, tz: Asia/Tokyo } }
    steps:
      - { times: 101, expect: admitted, last: { refused_by: plan.month } }
      - { wait: 59m 59s, expect: { refused_by: plan.month } }
      - { wait: 1s, expect: { used: { plan.month: 1 } } }
  - name: moving the billing day brings no second quota
    start: 2028-03-02T00:00:00Z
    steps:
      - { times: 100, expect: admitted }
      - { wait: 2d, request: { attributes: { day: 3 } }, expect: { refused_by: plan.month } }
