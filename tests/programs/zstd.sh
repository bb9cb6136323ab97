#!/bin/bash
# needs: zstd
# Two compression threads with large match tables, and a round trip.
source "$(dirname "$0")/../workload.bash"

seq 3000000 | rev >input
$WRAP zstd -q -T2 -12 --long=24 -B2M input -o packed
$WRAP zstd -q -dc packed | cmp - input
sha256sum packed
