#!/usr/bin/env bash
# Checks a running demo or compose stack, whose limit is 5 requests in 10 seconds for each user.
# With several URLs, requests take turns, which shows that the Envoys share one count.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 URL [URL...]" >&2
  exit 2
fi
urls=("$@")
turn=0
user="smoke-$$-$RANDOM"

# expect USER PATTERN...: makes one request, whose reply must match each pattern.
expect() {
  reply=$(curl --silent --show-error --include --max-time 30 --noproxy '*' \
    --header "X-User-Id: $1" "${urls[turn++ % ${#urls[@]}]}" | tr -d '\r')
  shift
  for pattern in "$@"; do
    if ! grep -Eiq "$pattern" <<<"$reply"; then
      printf 'FAILED: expected %s in:\n%s\n' "$pattern" "$reply" >&2
      exit 1
    fi
  done
}

for remaining in 4 3 2 1 0; do
  expect "$user" '^HTTP/.* 200' '^x-ratelimit-limit: 5$' "^x-ratelimit-remaining: $remaining$"
done
echo "ok: five requests are admitted"

expect "$user" '^HTTP/.* 429' '^retry-after: [0-9]+$' 'application/problem\+json' '"violated-policies"'
echo "ok: the sixth is refused"
wait_seconds=$(sed -n 's/^retry-after: //p' <<<"$reply")

expect "$user-other" '^HTTP/.* 200' '^x-ratelimit-remaining: 4$'
echo "ok: another user is untouched"

sleep "$wait_seconds"
expect "$user" '^HTTP/.* 200'
echo "ok: admitted again after the $wait_seconds s of Retry-After"
