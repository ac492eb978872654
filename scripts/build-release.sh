#!/usr/bin/env bash
# Builds a released commit from the history into .tools/release, for the compatibility tests and the
# benchmark to compare today's build with.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=$1
folder=.tools/release

if [ "$(cat $folder/COMMIT 2>/dev/null)" != "$commit" ]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "error: this clone lacks the release, commit $commit; run: git fetch --unshallow" >&2
    exit 1
  fi
  rm -rf $folder
  mkdir -p $folder
  git archive "$commit" | tar -x -C $folder
  echo "$commit" >$folder/COMMIT
fi

# In a shared target folder, Cargo could take today's build of the package for the release's.
unset CARGO_TARGET_DIR
make --no-print-directory --directory $folder module
# Only the module's speed is compared, and the command builds minutes sooner without optimisation.
CARGO_PROFILE_RELEASE_OPT_LEVEL=0 make --no-print-directory --directory $folder command
