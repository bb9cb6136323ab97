#!/bin/bash
# needs: xz-utils
# Two compression threads with large dictionaries, and a round trip.
source "$(dirname "$0")/../workload.bash"

seq 1400000 | rev >input
$WRAP xz -T2 -6 --block-size=1MiB -c input >packed
$WRAP xz -T2 -dc packed | cmp - input
sha256sum packed
