# yaml-language-server: $schema=../policy.schema.json
# A report service takes five requests a second, and renders two at a time. A request that finds no
# room waits for it, and one that says it is a batch job waits longer.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  priority: { header: x-priority }
policies:
  - id: reports
    match: { path: ["/reports/*"] }
    rules:
      - id: rate
        segment: []
        limit: 5
        period: 1s
        wait: { by: priority, cases: { batch: 30s }, default: 2500ms }
      - { id: renders, segment: [], algorithm: in_flight, limit: 2, wait: 10s }
