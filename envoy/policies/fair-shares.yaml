# yaml-language-server: $schema=../policy.schema.json
# Teams share a provider's 100,000 tokens a minute. One team alone can have them all. When they
# run short, each gets an equal part, and a team on the priority plan gets three.
redis: { servers: ["127.0.0.1:6379"] }
response: { format: llm }
attributes:
  key: { header: authorization, strip_prefix: Bearer, secret: true }
  team: { redis_hash: "key:team", field_from: key } # HSET key:team <the key's SHA-256> search
  plan: { redis_hash: "team:plan", field_from: team } # HSET team:plan search priority
  estimate: { llm: estimate }
  tokens: { llm: total }
policies:
  - id: provider
    match: { method: POST, path: "*/chat/completions" }
    rules:
      - id: tokens
        segment: []
        limit: 100000
        period: 1m
        share: [team]
        weight: { by: plan, cases: { priority: 3 }, default: 1 }
        on_missing: unauthorized
        cost: { from: estimate }
        settle: { from: tokens }
