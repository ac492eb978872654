# yaml-language-server: $schema=../policy.schema.json
# What `docker compose up` runs. `make generated` renders it as ../bootstrap.yaml.
redis: { servers: ["redis:6379"] }
attributes:
  user: { header: x-user-id }
policies:
  - id: standard
    rules:
      - { segment: [user], limit: 5, period: 10s }
