# yaml-language-server: $schema=../policy.schema.json
# An LLM gateway: requests, tokens and open streams for each organisation and model, by its tier.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  key: { header: authorization, strip_prefix: Bearer, secret: true }
  org: { redis_hash: "key:org", field_from: key } # HSET key:org <the key's SHA-256> acme
  tier: { redis_hash: "org:tier", field_from: org } # HSET org:tier acme scale
  model: { body: model }
  estimate: { llm: estimate }
  tokens: { llm: total }
policies:
  - id: llm
    match: { path: [/v1/chat/completions, /v1/responses, /v1/messages, /v1/embeddings], method: [POST] }
    response: { format: llm }
    rules:
      - id: requests
        segment: [org, model]
        on_missing: unauthorized
        limit: { by: tier, cases: { scale: 5000 }, default: 60 }
        period: 1m
        header_suffix: requests
      - id: tokens
        segment: [org, model]
        limit:
          by: tier
          cases:
            scale: { by: model, cases: { "*-mini": 4000000 }, default: 800000 }
          default: { by: model, cases: { "*-mini": 200000 }, default: 30000 }
        period: 1m
        cost: { from: estimate, default: 1000 } # held from admission
        settle: { from: tokens } # what it costs in the end
        header_suffix: tokens
      - id: streams
        segment: [org]
        algorithm: in_flight
        limit: { by: tier, cases: { scale: 200 }, default: 8 }
