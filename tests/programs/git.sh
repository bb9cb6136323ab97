#!/bin/bash
# needs: git gawk
# Commits a changing tree, then gc, a threaded repack, blame and fsck.
source "$(dirname "$0")/../workload.bash"

export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.org
export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01T00:00:00Z'
git init -q -b main .
for revision in {1..12}; do
  gawk -v r="$revision" 'BEGIN { for (f = 0; f < 60; f++) for (i = 0; i < 1500; i++)
    print f, i, (i % 40 < r ? i * 7919 % 10007 : "unchanged line") > ("file" f) }'
  $WRAP git add .
  $WRAP git commit -qm "revision $revision"
done
$WRAP git gc -q
$WRAP git repack -qadf --threads=4 --window=30
$WRAP git fsck --strict
$WRAP git log -p | sha256sum
$WRAP git blame file7 | sha256sum
git rev-parse HEAD
