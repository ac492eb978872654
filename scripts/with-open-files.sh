#!/usr/bin/env bash
# Runs a command with a higher limit on open files. Some tests hold thousands of connections.
[ "$(ulimit -n)" -ge 16384 ] || ulimit -n 16384 || ulimit -n "$(ulimit -Hn)"
exec "$@"
