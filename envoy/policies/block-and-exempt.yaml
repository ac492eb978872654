# yaml-language-server: $schema=../policy.schema.json
# Two lists to edit during an incident. Under `slidegate run --watch`, a save applies them at once.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  key: { header: [authorization, x-api-key], strip_prefix: Bearer, secret: true }
  customer: { redis_hash: "key:customer", field_from: key }
policies:
  - id: blocked
    match: { ip: [198.51.100.0/24, "2001:db8:bad::/48"] } # the networks to block
    response: { status: 403, headers: [] }
    rules: [{ segment: [], limit: 0 }]
  - id: api
    except: { customer: [acme] } # the customers to exempt
    rules: [{ id: minute, segment: [customer], limit: 60, period: 1m }]
