#!/bin/bash
# soak needs: stress-ng
# One stressor of stress-ng's, checking its own results, for ten seconds and in bounded memory.
# usage: stress-ng.sh stressor
source "$(dirname "$0")/suite.bash"

# Without --oomable, stress-ng restarts a worker that dies, and says nothing.
$WRAP stress-ng "--$1" 2 --verify --oomable --timeout 10s --metrics-brief --yaml metrics --verbose \
  --malloc-bytes 64K --malloc-max 4096 --malloc-pthreads 2 --vm-bytes 64M &>output || failed=1
cat output >&2
if [ -z "${failed:-}" ] && grep -qE '^ +bogo-ops: [1-9]' metrics &&
  ! grep -qE 'fail:|error:|child died|terminated on signal' output; then
  echo "passed $1"
else
  echo "failure $1"
fi
