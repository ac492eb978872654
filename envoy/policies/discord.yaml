# yaml-language-server: $schema=../policy.schema.json
# A plan like Discord's: a bucket for each bot in each channel or guild, a global rate, and a ban on
# addresses that send too many invalid requests.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  bot: { header: authorization, strip_prefix: Bot, secret: true }
  resource: { path: ["/api/{v}/channels/{resource}/*", "/api/{v}/guilds/{resource}/*"] }
policies:
  - id: route
    match: { path: ["/api/{v}/channels/{id}/messages", "/api/{v}/guilds/{id}/members/*"] }
    response:
      reset: epoch
      add_headers: { x-ratelimit-scope: user, x-ratelimit-bucket: "${rule}" }
      body: '{"message":"You are being rate limited.","retry_after":${retry_after},"global":false}'
      content_type: application/json
    rules:
      - { id: bucket, segment: [bot, resource], algorithm: fixed_window, limit: 5, period: 5s }
  - id: global
    response:
      headers: []
      add_headers: { x-ratelimit-scope: global, x-ratelimit-global: true }
      body: '{"message":"You are being rate limited.","retry_after":${retry_after},"global":true}'
      content_type: application/json
    rules:
      - { segment: [bot], limit: 50, period: 1s }
  - id: invalid
    response: { headers: [] }
    rules:
      # What stays charged is 401, 403 and the application's own 429.
      - { segment: [ip], limit: 10000, period: 10m, refund_on: [1xx, 2xx, 3xx, 400, 404, 5xx], ban: 1h }
