#!/bin/bash
# needs: sqlite3
# An in-memory database with indexes, full-text search, JSON and a VACUUM.
source "$(dirname "$0")/../workload.bash"

$WRAP sqlite3 -bail :memory: <<'SQL'
CREATE TABLE t (id INTEGER PRIMARY KEY, k INT, v TEXT);
INSERT INTO t SELECT value, value * 7919 % 5003, printf('w%d w%d %s', value % 997, value % 89, hex(sha3(value)))
  FROM generate_series(1, 280000);
CREATE INDEX by_k ON t (k, v);
CREATE VIRTUAL TABLE f USING fts5(v);
INSERT INTO f SELECT v FROM t WHERE id % 3 = 0;
DELETE FROM t WHERE id % 5 = 0;
UPDATE t SET v = v || v WHERE id % 7 = 0;
VACUUM;
SELECT count(*) FROM f WHERE f MATCH 'w12 OR w8*';
SELECT hex(sha3_query('SELECT k, json_group_array(json_object(''id'', id, ''v'', v)) FROM t GROUP BY k'));
PRAGMA integrity_check;
SQL
