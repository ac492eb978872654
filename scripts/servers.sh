# shellcheck shell=bash
# For scripts that start servers: a scratch folder, and an exit that leaves nothing running.

scratch=$(mktemp -d)
started=()

stop_servers() {
  if [ ${#started[@]} -gt 0 ]; then
    kill "${started[@]}" 2>/dev/null || true
    wait "${started[@]}" 2>/dev/null || true
  fi
  started=()
}
trap 'stop_servers; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM HUP

is_listening() {
  (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# serve PORT COMMAND...: returns once the command listens on the port.
serve() {
  local port=$1
  shift
  if is_listening "$port"; then
    echo "error: port $port is in use; free it, or set PORT, UPSTREAM_PORT and REDIS_PORT" >&2
    exit 1
  fi
  "$@" >"$scratch/$port.log" 2>&1 &
  started+=($!)
  for _ in $(seq 600); do
    is_listening "$port" && return
    kill -0 $! 2>/dev/null || break
    sleep 0.1
  done
  cat "$scratch/$port.log" >&2
  echo "error: $1 did not start" >&2
  exit 1
}

# serve_demo COMMAND EXAMPLES [FLAG...]: Redis, an upstream and the limiter, with the demo's policy.
serve_demo() {
  local upstream_port=${UPSTREAM_PORT:-18081} redis_port=${REDIS_PORT:-16379}
  url="http://127.0.0.1:${PORT:-8080}"
  sed "s/16379/$redis_port/" "$2/policies/demo.yaml" >"$scratch/policy.yaml"
  sed "s/0\.0\.0\.0/127.0.0.1/; s/8080/$upstream_port/" "$2/upstream.yaml" >"$scratch/upstream.yaml"
  serve "$redis_port" redis-server --bind 127.0.0.1 --port "$redis_port" --dir "$scratch" --save ''
  serve "$upstream_port" "${ENVOY:-envoy}" --config-path "$scratch/upstream.yaml" --disable-hot-restart --concurrency 1
  serve "${url##*:}" "$1" run "$scratch/policy.yaml" --listen "${url#*//}" \
    --upstream "127.0.0.1:$upstream_port" "${@:3}" -- --concurrency 2
}
