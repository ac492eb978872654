# yaml-language-server: $schema=../policy.schema.json
# A fragile upstream gets an even 20 requests a second from all Envoys together. Up to 40 wait for
# their turn, and no single IP can fill that queue.
redis: { servers: ["127.0.0.1:6379"] }
policies:
  - id: reports
    match: { path: ["/reports/*"] }
    rules:
      - { segment: [], algorithm: leaky_bucket, limit: 20, period: 1s, queue: 40 }
      - { segment: [ip], algorithm: token_bucket, limit: 2, period: 1s, burst: 10 }
