# yaml-language-server: $schema=../policy.schema.json
# A login whose account is in the body, as JSON or as a form.
redis: { servers: ["127.0.0.1:6379"], on_error: deny }
body: { max_size: 16KiB, timeout: 10s }
response: { headers: [] } # Attackers need not know how many tries are left.
attributes:
  account: { body: email, query: email, lowercase: true } # Rails prefers the query.
policies:
  - id: login
    match: { path: [/login, "/login.*"], method: [POST] } # Rails routes /login.json as /login.
    rules:
      - { id: lockout, segment: [account, ip], limit: 5, period: 15m, reset_on: [2xx], ban: [15m, 1h, 1d] }
      - { segment: [account], limit: 50, period: 1h, refund_on: [2xx] }
      # Only failures count, so a busy office's logins take no room even while they are under way.
      - { segment: [ip], limit: 100, period: 10m, cost: 0, settle: { by: status, cases: { 4xx: 1 }, default: 0 } }
