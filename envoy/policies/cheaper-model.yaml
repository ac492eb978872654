# yaml-language-server: $schema=../policy.schema.json
# Once a team has spent its budget, its calls go on with `x-ratelimit-overage`, which a route sends to a
# cheaper model. docs/recipes.md has that route.
redis: { servers: ["127.0.0.1:6379"] }
response: { format: llm }
attributes:
  key: { header: [authorization, x-api-key], strip_prefix: Bearer, secret: true }
  team: { redis_hash: "key:team", field_from: key }
  background: { body: background }
  signature: { header: authorization, lowercase: true }
prices:
  models:
    "large*": { input: 3, output: 15 }
    "small*": { input: 0.25, output: 1 }
policies:
  - id: spend
    match: &metered { method: POST, path: ["*/completions", "*/responses", "*/embeddings", /v1/messages] }
    on_error: deny
    rules:
      - id: month
        segment: [team]
        on_missing: unauthorized
        limit: $100
        overage: $20 # for the cheaper model, and then 429
        calendar: month
        notify: 100%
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
