#!/bin/bash
# needs: gawk
# Arrays of arrays, field splitting, deletion and sorted traversal.
source "$(dirname "$0")/../workload.bash"

# shellcheck disable=SC2016 # The inner program expands these.
seq 400000 | $WRAP gawk '
  {
    key = "k" $1 * 7919 % 60013
    n = split(gensub(/(..)/, "\\1,", "g", $1), parts, ",")
    for (i = 1; i <= n; i++) live[key][i] = live[key][i] parts[i]
    if ($1 % 11 == 0) delete live["k" $1 % 60013]
  }
  END {
    PROCINFO["sorted_in"] = "@ind_str_asc"
    for (key in live) for (i in live[key]) print key, i, live[key][i]
  }' | sha256sum
