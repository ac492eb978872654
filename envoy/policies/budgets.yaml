# yaml-language-server: $schema=../policy.schema.json
# Dollars for LLM calls: a month's budget for each team, and a day's for each of its keys.
redis: { servers: ["127.0.0.1:6379"] }
body: { max_size: 32MiB }
response: { format: llm }
quota_path: /budget
attributes:
  key: { header: [authorization, x-api-key, x-goog-api-key, api-key], strip_prefix: Bearer, secret: true }
  team: { redis_hash: "key:team", field_from: key } # HSET key:team <the key's SHA-256> acme
  budget: { redis_hash: "team:budget", field_from: team } # HSET team:budget acme 1200
  background: { body: background }
  signature: { header: authorization, lowercase: true }
prices: # dollars for a million tokens
  # file: data_slim.json
  models:
    "large*": { input: 3, output: 15, cache_read: 0.3, above: { 200000: { input: 6, output: 22.5 } } }
    "small*": { input: 0.25, output: 1 }
    "local*": { input: 0 }
policies:
  - id: spend
    match: &metered { method: POST, path: ["*/completions", "*/responses", "*/embeddings", /v1/messages] }
    on_error: deny
    rules:
      - id: team
        segment: [team]
        on_missing: unauthorized
        limit: { from: budget, default: $500 }
        calendar: month
        notify: [80%, 100%]
      - id: key
        segment: [key]
        on_missing: unauthorized
        limit: $50
        calendar: day
  # Calls whose usage no response would show. llm.yaml says why, has more APIs, and lets free calls through.
  - id: closed
    except: *metered
    response: &forbidden { status: 403, headers: [] }
    rules: &never [{ segment: [], limit: 0 }]
  - id: background
    match: { method: POST, path: "*/responses", background: "*" }
    except: { background: "false" }
    response: *forbidden
    rules: *never
  - id: compressed
    match: { signature: "pattern:aws4-*accept-encoding*" }
    response: *forbidden
    rules: *never
