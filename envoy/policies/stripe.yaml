# yaml-language-server: $schema=../policy.schema.json
# A plan like Stripe's: a rate by the kind of key, a lower one for each endpoint, a limit on
# concurrency, and one on the writes to a single object.
redis: { servers: ["127.0.0.1:6379"] }
response:
  add_headers: { stripe-rate-limited-reason: "${rule}" }
  body: '{"error":{"type":"rate_limit_error","message":"Too many requests: ${rule}"}}'
  content_type: application/json
attributes:
  # Both `Authorization: Bearer sk_live_…` and `curl -u sk_live_…:`
  key: { header: authorization, strip_prefix: Bearer, basic_auth: user, secret: true }
  endpoint: { path: ["/v1/payment_intents/*", "/v1/customers/*", "/v1/subscriptions/*", "/v1/files/*"] }
  subscription: { path: ["/v1/subscriptions/{subscription}"] }
except: { method: [OPTIONS] } # A browser's preflight has no key.
policies:
  - id: global
    rules:
      - id: rate
        segment: [key]
        on_missing: unauthorized
        limit: { by: key, cases: { "sk_live_*": 100, "rk_live_*": 100 }, default: 25 }
        period: 1s
      - { id: concurrency, segment: [key], algorithm: in_flight, limit: 20 }
  - id: endpoint
    rules:
      - id: rate
        segment: [key, endpoint]
        on_missing: skip
        limit: { by: endpoint, cases: { "/v1/files/*": 20 }, default: 25 }
        period: 1s
  - id: resource
    match: { path: ["/v1/subscriptions/{id}"], method: [POST] }
    rules:
      - { id: updates, segment: [key, subscription], limit: 10, period: 1m }
