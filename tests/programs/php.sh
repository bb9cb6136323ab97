#!/bin/bash
# needs: php-cli
# Zend allocator off, so every value comes from malloc: arrays, object cycles, regexes and fibers.
source "$(dirname "$0")/../workload.bash"

cat >work.php <<'PHP'
<?php
$live = [];
for ($i = 0; $i < 900000; $i++) {
    $node = new stdClass;
    $node->text = str_repeat("w$i ", 1 + $i % 9);
    $node->list = range($i, $i + $i % 7);
    if ($i % 10 == 0) $node->self = $node;
    $live['k' . $i * 7919 % 100003] = $node;
}
ksort($live);
$fiber = new Fiber(function () use ($live) {
    foreach (array_chunk($live, 1000) as $chunk) {
        $rows = array_map(fn($n) => [preg_split('/\s+/', $n->text), $n->list], unserialize(serialize($chunk)));
        Fiber::suspend(json_encode($rows));
    }
});
$hash = hash_init('sha256');
for ($text = $fiber->start(); !$fiber->isTerminated(); $text = $fiber->resume()) hash_update($hash, $text);
echo count($live), ' ', hash_final($hash), "\n";
PHP
USE_ZEND_ALLOC=0 $WRAP php -n -d memory_limit=-1 work.php
