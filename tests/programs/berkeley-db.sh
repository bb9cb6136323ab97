#!/bin/bash
# needs: python3
# Hides pointers: Berkeley DB links its page cache by offsets.
source "$(dirname "$0")/../workload.bash"

$WRAP python3 - <<'PY'
import dbm.ndbm, zlib
db, digest = dbm.ndbm.open("db", "n"), 0
for i in range(100000):
    db[str(i)] = str(i * i) * 10
    digest = zlib.crc32(db[str(i * 7919 % (i + 1) // 2)], digest)
print(digest)
PY
