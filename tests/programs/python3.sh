#!/bin/bash
# needs: python3
# Every object from malloc: threads, cycles, subprocesses, a forked pool and asyncio.
source "$(dirname "$0")/../workload.bash"

cat >work.py <<'PY'
import asyncio, hashlib, json, multiprocessing, pickle, re, subprocess, zlib
from concurrent.futures import ThreadPoolExecutor

live = {f"key{i}": [i, str(i) * 3, {"n": float(i)}] for i in range(150000)}

def churn(seed):
    total = 0
    for turn in range(8):
        rows = [{"id": i, "tags": [f"t{i * seed % 97}", f"u{turn}"]} for i in range(3000)]
        text = json.dumps(pickle.loads(pickle.dumps(rows)))
        rows.append(rows)
        total = zlib.crc32(" ".join(re.findall(r"t\d+", text)).encode(), total)
    return total

async def task(i):
    await asyncio.sleep(0)
    return len(await asyncio.to_thread(repr, live[f"key{i}"]))

async def tasks():
    return sum(await asyncio.gather(*map(task, range(3000))))

with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(churn, range(2)))
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(churn, range(8))))
print([subprocess.check_output(["tr", "a-z", "A-Z"], input=b"child%d" % i) for i in range(5)])
print(asyncio.run(tasks()))
print(hashlib.sha256(json.dumps(live).encode()).hexdigest())
PY
PYTHONMALLOC=malloc $WRAP python3 work.py
