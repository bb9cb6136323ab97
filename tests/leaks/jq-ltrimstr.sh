#!/bin/bash
# needs: jq
# jq 1.6 bug: ltrimstr/rtrimstr leaks an error value for each input that is not a string, such as a missing field.
# usage: [WRAP=prefix] jq-ltrimstr.sh [iterations]
source "$(dirname "$0")/../workload.bash"
n=${1:-1000000}

seq -f '{"id":%.0f}' "$n" | $WRAP jq -c '.path |= ltrimstr("/api")' | sha256sum
