#!/bin/bash
# needs: nodejs
# Buffers owned by V8's heap, zlib and crypto on the thread pool, and worker threads.
source "$(dirname "$0")/../workload.bash"

cat >work.js <<'JS'
const { createHash } = require('crypto');
const { Worker, isMainThread, parentPort, workerData } = require('worker_threads');
const { once } = require('events');
const { promisify } = require('util');
const zlib = require('zlib');

async function churn(seed) {
  const live = new Map(), hash = createHash('sha256');
  for (let i = 0; i < 100000; i++) live.set(i * 7919 % 20011, Buffer.alloc(100 + i % 2000, `${seed}:${i}`));
  const all = [...live.values()];
  for (let i = 0; i < all.length; i += 100) {
    const packed = await promisify(zlib.gzip)(Buffer.concat(all.slice(i, i + 100)));
    hash.update(await promisify(zlib.gunzip)(packed));
    hash.update(String(new Function('x', `return x * ${i}`)(seed)));
  }
  return hash.digest('hex');
}

if (isMainThread) {
  const workers = [1, 2].map(seed => once(new Worker(__filename, { workerData: seed }), 'message'));
  Promise.all([churn(0), ...workers]).then(sums => console.log(sums.join('\n')));
} else {
  churn(workerData).then(sum => parentPort.postMessage(sum));
}
JS
$WRAP node work.js
