#!/bin/bash
# needs: bash
# Associative arrays, functions, eval, regex matching and command substitution.
source "$(dirname "$0")/../workload.bash"

cat >work.bash <<'BASH'
set -eu
declare -A live
remember() {
  local key=k$(($1 * 7919 % 30011)) words=(w$1 "x $1" "${1//1/one}")
  live[$key]+=${words[*]^^}
}
for ((i = 0; i < 80000; i++)); do
  remember $i
  if ((i % 20 == 0)); then eval "f$((i % 1000))() { echo $i; }"; [[ $i =~ ([0-9])0$ ]] && live[r$i]=${BASH_REMATCH[1]}; fi
  if ((i % 800 == 0)); then live[c$i]=$(f0); fi
done
for key in "${!live[@]}"; do echo "$key ${live[$key]}"; done
BASH
$WRAP bash work.bash | sort | sha256sum
