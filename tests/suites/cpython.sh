#!/bin/bash
# soak needs: python3 libpython3.11-testsuite
# One module of CPython's tests. The interpreters that it starts inherit WRAP's environment.
# usage: cpython.sh module
source "$(dirname "$0")/suite.bash"

# Families of socket that are not loopback, and UDP-Lite, whose cases hang on a kernel without it.
ignored=()
for family in VSOCK CAN ISOTP J1939 RDS TIPC Bluetooth QIPCRTR SCTP KernelCrypto UDPLITE; do
  ignored+=(--ignore "test.test_socket.*$family*")
done

# A case that fails is an outcome like any other. A crash leaves no results, and so fails below.
PYTHONMALLOC=malloc $WRAP /usr/bin/python3 -m test --verbose3 --use none "${ignored[@]}" \
  --junit-xml "$dir/results.xml" "$1" >&2 || :

/usr/bin/python3 - <<'PY' | sort -k 2
from xml.etree import ElementTree

for case in ElementTree.parse("results.xml").iter("testcase"):
    problems = {child.tag for child in case} & {"error", "failure", "skipped"}
    print("+".join(sorted(problems)) or "passed", case.get("name"))
PY
