# yaml-language-server: $schema=../policy.schema.json
# Five failed logins from one IP in a quarter of an hour. A success gives its charge back.
redis: { servers: ["127.0.0.1:6379"] }
policies:
  - id: login
    match: { path: [/login, "/login.*"], method: [POST] } # Rails routes /login.json as /login.
    on_error: deny
    response: { headers: [] } # Attackers need not know how many tries are left.
    rules:
      - { segment: [ip], limit: 5, period: 15m, refund_on: [2xx, 3xx] }
