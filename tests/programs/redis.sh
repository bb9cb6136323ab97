#!/bin/bash
# needs: redis-server redis-tools gawk
# Fills six data types, forks for BGSAVE, frees lazily; DEBUG DIGEST must survive a reload.
source "$(dirname "$0")/../workload.bash"

cli() { redis-cli -e -s sock "$@"; }
saved() { cli info persistence | grep rdb_bgsave_in_progress:0; }
load() {
  gawk -v from="$1" -v to="$2" 'BEGIN { for (i = from; i < to; i++) {
    printf "SET s:%d %0*d\r\nHSET h:%d f%d %d\r\n", i % 90000, 20 + i % 300, i, i % 500, i, i * 7
    printf "ZADD z:%d %d m%d\r\nRPUSH l:%d e%d\r\n", i % 50, i * 7919 % 10007, i, i % 200, i
    printf "SADD t:%d x%d\r\nXADD x:%d %d-1 k %d\r\n", i % 100, i, i % 10, i + 1, i
    if (i % 3 == 0) printf "DEL s:%d\r\n", i * 31 % 90000
    if (i % 5000 == 0) printf "UNLINK z:%d\r\n", i / 5000 % 50
  } }' | cli --pipe | tail -1
}

$WRAP redis-server --port 0 --unixsocket sock --pidfile pid --save '' \
  --enable-debug-command yes --loglevel warning --logfile log & job=$!
await cli ping
pid=$(<pid)
load 0 50000
cli bgsave
load 50000 100000
await saved
cli info persistence | grep rdb_last_bgsave_status:ok
cli eval 'local t = {} for i = 1, 50000 do t[i] = "v" .. i end return redis.sha1hex(cjson.encode(t))' 0
before=$(cli debug digest)
cli debug reload
[ "$(cli debug digest)" = "$before" ]
echo "$(cli dbsize) keys, digest $before"
stop_server TERM
