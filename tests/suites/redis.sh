#!/bin/bash
# soak needs: redis-server redis-tools tcl procps dpkg-dev
# One unit of Redis's tests, from Debian's source package, against Debian's server.
# usage: redis.sh unit    With dots for slashes, as in unit.type.list.
source_tree=$("$(dirname "$0")/debian-source" redis redis-server) || exit
source "$(dirname "$0")/suite.bash"

cp -r "$source_tree/tests" .
mkdir src
ln -s /usr/bin/redis-{cli,benchmark,check-aof,check-rdb} src
# The tests signal the process that they started, so WRAP lends the server only its environment.
{
  echo '#!/bin/bash'
  $WRAP bash -c 'export -p' | grep -E '^declare -x (LD_PRELOAD|GLEANER_\w+)=' || :
  echo 'exec /usr/bin/redis-server "$@"'
} >src/redis-server
chmod +x src/redis-server

TERM=dumb tclsh tests/test_helper.tcl --clients 1 --durable --no-latency --single "${1//.//}" \
  >output || :
cat output >&2
grep -q 'The End' output
sed -nE '/The End/q; s/ \([0-9]+ ms\)$//; s/ in tests\/.*\.tcl$//
  s/^\[ok\]:/passed/p; s/^\[(err|exception)\]:/failure/p; s/^\[(skip|ignore)\]:/skipped/p' output
