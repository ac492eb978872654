# Two Envoys that share one limit through one Redis. Try:
#   docker compose up
#   tests/smoke.sh http://127.0.0.1:8080 http://127.0.0.1:8081
x-envoy: &envoy
  build:
    context: .
    dockerfile: docker/envoy.Dockerfile
    args:
      ENVOY_IMAGE: &envoy-image ${ENVOY_IMAGE:-envoyproxy/envoy:v1.36-latest}
      RUST_IMAGE: ${RUST_IMAGE:-rust:1.95-slim}
  depends_on: [redis, upstream]

services:
  envoy-a:
    <<: *envoy
    ports: ["127.0.0.1:${PORT_A:-8080}:8080"]
  envoy-b:
    <<: *envoy
    ports: ["127.0.0.1:${PORT_B:-8081}:8080"]
  redis:
    image: ${REDIS_IMAGE:-redis:8}
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, noeviction, --protected-mode, "no"]
  upstream:
    image: *envoy-image
    command: [envoy, --config-path, /etc/envoy/upstream.yaml]
    volumes: ["./envoy/upstream.yaml:/etc/envoy/upstream.yaml:ro"]
