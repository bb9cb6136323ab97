#!/bin/bash
# needs: python3-shapely
# Hides pointers: ctypes keeps each GEOS geometry's address as a Python int, in 30-bit digits.
source "$(dirname "$0")/../workload.bash"

$WRAP python3 - <<'PY'
from shapely.geometry import Point
shapes = [Point(i, i).buffer(1 + i % 5) for i in range(30000)]
print(round(sum(shape.area for shape in shapes)))
PY
