#!/bin/bash
# soak needs: rsync
# Three forked processes copy a tree, then send it again as compressed differences.
source "$(dirname "$0")/../workload.bash"

mkdir from
seq 1000000 >from/large
(cd from && split -l 1000 -a 3 large)
$WRAP rsync -a from/ to/
sed -i 's/777$/seven/' from/large
rm from/xab?
$WRAP rsync -az --checksum --no-whole-file --delete from/ to/
diff -r from to
cat to/* | sha256sum
