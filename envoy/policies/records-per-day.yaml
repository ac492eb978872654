# yaml-language-server: $schema=../policy.schema.json
# Each API key may export 100,000 records in a UTC day. GET /export?count=500 spends 500.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  api_key: { header: authorization, strip_prefix: Bearer, secret: true }
  records: { query: count }
policies:
  - id: export
    match: { path: [/export, "/export.*"] }
    except: { method: [OPTIONS] } # A browser's preflight has no key.
    on_error: deny # No export passes that Redis has not decided.
    rules:
      - segment: [api_key]
        on_missing: unauthorized
        limit: 100000
        calendar: day
        cost: { from: records, default: 100 }
        refund_on: [5xx]
