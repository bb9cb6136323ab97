#!/bin/bash
# needs: memcached python3
# Four worker threads, connection churn, hash-table growth and chunked large items.
source "$(dirname "$0")/../workload.bash"

cat >client.py <<'PY'
import hashlib, socket
from concurrent.futures import ThreadPoolExecutor

def client(n):
    digest = hashlib.sha256()
    for batch in range(250):
        with socket.socket(socket.AF_UNIX) as s:
            s.connect("sock")
            keys = [b"k%d:%d:%d" % (n, batch, i) for i in range(300)]
            values = [k * (1 + i % 40) for i, k in enumerate(keys)]
            if batch % 50 == 0:
                values[0] *= 90000
            s.sendall(b"".join(b"set %s 0 0 %d noreply\r\n%s\r\n" % (k, len(v), v) for k, v in zip(keys, values)))
            s.sendall(b"get %s\r\nquit\r\n" % b" ".join(keys + [b"k%d:%d:7" % (n, batch // 2)]))
            reply = s.makefile("rb").read()
            assert reply.count(b"VALUE ") == 301 and reply.endswith(b"END\r\n")
            digest.update(reply)
    return digest.hexdigest()

with ThreadPoolExecutor(4) as pool:
    print(*pool.map(client, range(4)), sep="\n")
PY
$WRAP memcached -u "$(id -un)" -s "$dir/sock" -P "$dir/pid" -t 4 -m 512 & job=$!
await test -S sock -a -s pid
pid=$(<pid)
python3 client.py
stop_server TERM
