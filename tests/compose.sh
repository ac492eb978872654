#!/usr/bin/env bash
# Runs compose.yaml and the smoke test against both of its Envoys, then checks `make image`.
#
# It needs no registry: the three images are stand-ins made from this machine's own binaries.
# With IMAGES=official it uses the images that compose.yaml names.
set -euo pipefail
cd "$(dirname "$0")/.."

project="slidegate-test-$$"
scratch=$(mktemp -d)
images=("$project-plugin")
export PORT_A=${PORT_A:-18480} PORT_B=${PORT_B:-18481}

compose() {
  if docker compose version >/dev/null 2>&1; then
    docker compose --project-name "$project" "$@"
  else
    docker-compose --project-name "$project" "$@"
  fi
}

clean_up() {
  [ $? -eq 0 ] || compose logs --tail 20
  compose down --rmi local --timeout 1 || true
  docker rm "$project-plugin" >/dev/null 2>&1 || true
  docker rmi "${images[@]}" >/dev/null 2>&1 || true
  rm -rf "$scratch"
}
trap clean_up EXIT

# The files and every library that they load.
with_libraries() {
  printf '%s\n' "$@"
  ldd "$@" 2>/dev/null | awk '$3 ~ /^\// { print $3 } $1 ~ /^\/.*[^:]$/ { print $1 }' | xargs realpath --no-symlinks
}

# stand_in VARIABLE PATH [DOCKERFILE-LINE]: an image of the files that standard input lists.
stand_in() {
  local image="$project-${1,,}"
  xargs -I{} find -L {} -type f | sort -u |
    tar --create --dereference --hard-dereference --files-from - 2>/dev/null |
    docker import --change "ENV PATH=$2" ${3:+--change "$3"} - "$image" >/dev/null
  images+=("$image")
  export "$1=$image"
}

make_stand_ins() {
  local envoy redis sysroot vendor=$scratch/cargo cc
  envoy=$(realpath "$(command -v envoy)")
  redis=$(realpath "$(command -v redis-server)")
  stand_in ENVOY_IMAGE "${envoy%/*}" < <(with_libraries "$envoy")
  stand_in REDIS_IMAGE "${redis%/*}" < <(with_libraries "$redis")

  # The build stage has no network either, so its image carries the crates and a linker.
  sysroot=$(rustc --print sysroot)
  cc=$(command -v cc)
  mkdir "$vendor"
  cargo vendor --locked "$vendor/crates" >"$vendor/config.toml" 2>/dev/null
  stand_in RUST_IMAGE "$sysroot/bin:/usr/bin:/bin" "ENV CARGO_HOME=$vendor" < <(
    with_libraries "$sysroot"/bin/{cargo,rustc} /bin/sh "$cc" "$(command -v ld)" "$(cc -print-prog-name=collect2)"
    printf '%s\n' "$vendor" "$sysroot/lib/rustlib" "$(dirname "$(cc -print-libgcc-file-name)")"
    find -L "/usr/lib/$(cc -dumpmachine)" "/lib/$(cc -dumpmachine)" -maxdepth 1 \
      -regex '.*/\([^/]*crt[^/]*\.o\|lib\(c\|m\|mvec\|dl\|rt\|util\|pthread\|gcc_s\)\(_nonshared\)?\.[^/]*\)'
  )
}

[ "${IMAGES:-}" = official ] || make_stand_ins
compose up --build --detach
urls=("http://127.0.0.1:$PORT_A" "http://127.0.0.1:$PORT_B")
for url in "${urls[@]}"; do
  curl --silent --fail --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null "$url"
done
tests/smoke.sh "${urls[@]}"

make --no-print-directory image IMAGE="$project-plugin"
docker create --name "$project-plugin" "$project-plugin" none >/dev/null
docker cp "$project-plugin:/plugin.wasm" "$scratch/plugin.wasm"
cmp "$scratch/plugin.wasm" dist/slidegate.wasm
docker cp "$project-plugin:/libslidegate.so" "$scratch/libslidegate.so"
cmp "$scratch/libslidegate.so" dist/libslidegate.so
echo "ok: the image holds both modules"
