#!/bin/bash
# needs: bash
# bash 5.2 bug: $(<file) leaks the expanded file name. The rate follows the length of the path.
# usage: [WRAP=prefix] bash-readfile.sh [iterations]
source "$(dirname "$0")/../workload.bash"
n=${1:-300000}

# shellcheck disable=SC2016 # The inner program expands these.
$WRAP bash -c 'for ((i = 0; i < $1; i++)); do limit=$(</proc/sys/net/ipv4/ip_local_port_range); done; echo "$i"' poll "$n"
