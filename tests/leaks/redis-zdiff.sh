#!/bin/bash
# needs: redis-server redis-tools
# Redis 7.0.15 bug: a ZDIFF over many keys whose result becomes empty leaks a copy of the last member (64 B here).
# usage: [WRAP=prefix] redis-zdiff.sh [iterations]
source "$(dirname "$0")/../workload.bash"
n=${1:-4000000}

cli() { redis-cli -e -s sock "$@"; }
$WRAP redis-server --port 0 --unixsocket sock --pidfile pid --save '' --logfile log & job=$!
await cli ping
pid=$(<pid)
member=$(printf 'm%.0s' {1..60})
cli zadd a 1 "$member"
cli zadd b 1 "$member"
redis-benchmark -s sock -q -n "$n" -P 50 zdiff 8 a b n1 n2 n3 n4 n5 n6 >/dev/null 2>&1
cli zrange a 0 -1 | sha256sum
stop_server TERM
