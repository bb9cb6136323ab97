#!/bin/bash
# needs: graphviz gawk fonts-dejavu-core
# Hides pointers: fontconfig links its patterns by offsets and never frees some of them.
source "$(dirname "$0")/../workload.bash"

gawk 'BEGIN { print "digraph {"; for (i = 1; i < 250; i++) printf "n%d -> n%d [label=e%d]\n", int(i / 3), i, i; print "}" }' |
  $WRAP dot -Tpng | sha256sum
