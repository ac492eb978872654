# yaml-language-server: $schema=../policy.schema.json
# A low limit for each anonymous IP, and a higher one for each signed-in user.
# Envoy's jwt_authn filter must run first, with a `payload_in_metadata`.
redis: { servers: ["127.0.0.1:6379"] }
attributes:
  user: { jwt_claim: sub }
except: [{ path: [/healthz] }, { method: [OPTIONS] }]
policies:
  - id: anonymous
    except: { user: ["*"] }
    rules:
      - { segment: [ip], limit: 20, period: 1m }
  - id: signed-in
    match: { user: ["*"] }
    rules:
      - { segment: [user], limit: 600, period: 1m }
