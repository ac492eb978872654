#!/usr/bin/env bash
# package.sh NAME MODULE...: packs the command and its modules as dist/NAME.tar.gz, with checksums inside
# and beside it.
set -euo pipefail
cd "$(dirname "$0")/.."

name=$1
folder=dist/$name
checksums() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

rm -rf "$folder"
mkdir "$folder"
cp -R dist/slidegate "${@:2}" envoy monitoring docs ./*.md LICENSE "$folder"
sums=$(cd "$folder" && find . -type f | sort | while read -r file; do checksums "$file"; done)
echo "$sums" >"$folder/SHA256SUMS"
tar -czf "$folder.tar.gz" -C dist "$name"
rm -r "$folder"
(cd dist && checksums "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$folder.tar.gz"
