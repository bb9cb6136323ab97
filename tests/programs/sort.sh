#!/bin/bash
# needs: coreutils
# A parallel sort in memory, then an external merge through forked compressors.
source "$(dirname "$0")/../workload.bash"

seq 2000000 | rev >input
$WRAP sort --parallel=2 -S 256M input | sha256sum
$WRAP sort --parallel=2 -S 16M -T . --compress-program=gzip -rn input | sha256sum
