# yaml-language-server: $schema=../policy.schema.json
# What `make demo` runs: five requests in any ten seconds for each user, or each IP without one.
redis: { servers: ["127.0.0.1:16379"] }
attributes:
  user: { header: x-user-id }
policies:
  - id: standard
    rules:
      - { segment: [user], limit: 5, period: 10s }
