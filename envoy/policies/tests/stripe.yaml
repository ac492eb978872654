# slidegate test envoy/policies/stripe.yaml envoy/policies/tests/stripe.yaml
request: { url: /v1/balance, headers: { authorization: Bearer sk_live_1 } }
cases:
  - name: a live key gets 100 requests a second, and a test key 25
    steps:
      - { times: 101, expect: admitted, last: { headers: { stripe-rate-limited-reason: global.rate } } }
      - request: { headers: { authorization: Bearer sk_test_1 } }
        times: 26
        expect: admitted
        last: { refused_by: global.rate }
  - name: an endpoint has a lower rate
    steps:
      - { times: 21, request: { url: "/v1/files/${n}" }, expect: admitted, last: { refused_by: endpoint.rate } }
  - name: 20 requests may be open at once
    steps:
      - { times: 21, response: { duration: 1s }, expect: admitted, last: { refused_by: global.concurrency } }
  - name: one subscription takes ten updates a minute
    request: { method: POST, url: /v1/subscriptions/sub_1 }
    steps:
      - { times: 11, over: 1m, expect: admitted, last: { refused_by: resource.updates } }
  - name: a call needs a key, and a browser's preflight does not
    request: { headers: { authorization: [] } }
    steps:
      - { expect: { status: 401 } }
      - { request: { method: OPTIONS }, expect: admitted }
