#!/usr/bin/env bash
# Starts Redis, an upstream and Envoy with slidegate on loopback, shows a 429, and keeps serving.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/servers.sh

serve_demo dist/slidegate envoy

echo
echo "The limit is 5 requests in 10 seconds. Six times: curl -H 'X-User-Id: alice' $url"
for _ in 1 2 3 4 5 6; do
  curl --silent --show-error --noproxy '*' --header 'X-User-Id: alice' --output "$scratch/body" \
    --dump-header - "$url" | tr -d '\r' | grep -E '^(HTTP|x-ratelimit-remaining|retry-after)' | paste -s -
done
cat "$scratch/body"
echo
echo
echo "Serving on $url. Try tests/smoke.sh $url, or press Ctrl-C to stop."
wait
