# yaml-language-server: $schema=../policy.schema.json
# Free and pro plans, and customers with a limit of their own. Change either while Envoy runs:
#   HSET user:tier alice pro
#   HSET user:limit acme 25000
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  user: { header: x-user-id } # Only as trustworthy as whatever sets this header.
  tier: { redis_hash: "user:tier", field_from: user }
  own_limit: { redis_hash: "user:limit", field_from: user }
policies:
  - id: plan
    rules:
      - segment: [user]
        period: 1m
        limit:
          from: own_limit
          default: { by: tier, cases: { pro: 1000, staff: unlimited }, default: 60 }
