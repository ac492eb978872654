# yaml-language-server: $schema=../policy.schema.json
# A login with lockout, by Basic authentication. The ban is on an account at one network, so a
# stranger who guesses passwords does not lock its owner out everywhere.
redis: { servers: ["127.0.0.1:6379"], on_error: deny }
client_ip: { ipv4_prefix: 24, ipv6_prefix: 56 }
response: { headers: [] } # Attackers need not know how many tries are left.
attributes:
  account: { basic_auth: user, lowercase: true, secret: false } # So `top` names who is locked out.
policies:
  - id: login
    match: { path: [/login, "/login.*"], method: [POST] } # Rails routes /login.json as /login.
    rules:
      - { id: lockout, segment: [account, ip], limit: 5, period: 15m, reset_on: [2xx], ban: [15m, 1h, 1d] }
      # Many networks that try one account are slowed, and nobody is banned.
      - { segment: [account], limit: 50, period: 1h, refund_on: [2xx] }
      # One network that tries many accounts. With `reset_on`, a login of its own would clear this.
      - { segment: [ip], limit: 100, period: 10m, refund_on: [2xx], ban: 1h }
