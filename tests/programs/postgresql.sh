#!/bin/bash
# needs: postgresql
# initdb, then pgbench and a parallel query against forked backends. Under root it runs as nobody, who must be able to read the preload.
source "$(dirname "$0")/../workload.bash"

PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH
export PGHOST=$dir PGPORT=5432 PGUSER=test PGDATABASE=postgres
wrap=$WRAP
if [ "$(id -u)" = 0 ]; then
  chown nobody .
  wrap="setpriv --reuid=nobody --regid=nogroup --clear-groups $WRAP"
fi

$wrap initdb -D data -U test -A trust --no-sync --no-locale >/dev/null
$wrap postgres -D data -k "$dir" -c listen_addresses= -c fsync=off -c work_mem=64MB \
  -c shared_buffers=32MB -c dynamic_shared_memory_type=mmap -c restart_after_crash=off 2>log & job=$!
await pg_isready
pid=$(head -1 data/postmaster.pid)
pgbench -i -q -s 2 2>/dev/null
pgbench -n -c 4 -j 2 -t 500 | grep 'actually processed'
psql -XqAt -v ON_ERROR_STOP=1 <<'SQL'
SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history);
SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
SELECT count(*), sum(a.aid) FROM pgbench_accounts a JOIN pgbench_accounts b ON a.aid = b.aid * 3;
SELECT md5(string_agg(j::text, '' ORDER BY k))
  FROM (SELECT aid % 1000 k, jsonb_object_agg(md5(aid::text), aid) j FROM pgbench_accounts GROUP BY 1) t;
SQL
stop_server INT
! grep -E 'PANIC|terminated by signal' log >&2
