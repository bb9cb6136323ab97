#!/bin/bash
# needs: jq
# Builds, reparses, groups and rewrites a large JSON document.
source "$(dirname "$0")/../workload.bash"

$WRAP jq -cn '
  [range(60000) | {id: ., group: "g\(. * 7919 % 1009)", tags: [range(. % 6) | "t\(.)"], text: ("w\(.) " * 4)}]
  | tojson | fromjson
  | group_by(.group)
  | map({key: .[0].group, value: {
      ids: (map(.id) | add), tags: (map(.tags[]) | unique), words: map(.text | split(" ") | join("-") | @base64)}})
  | from_entries' | sha256sum
