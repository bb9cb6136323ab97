"""Builds the sample program, and writes reports of its call stack for the tests to read."""

import json
import re
import time
from pathlib import Path

from harness import run

SOURCES = Path(__file__).resolve().parent


def build_id(path):
    found = re.search(r"Build ID: (\w+)", run(["readelf", "-n", path]).stdout)
    return found[1] if found else ""


def place(source, marker):
    lines = (SOURCES / source).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"// at: {marker}"))
    return str(SOURCES / source), number


def site(frames, lost=0, grown=0, reachable=0, indirect=0, doubtful=0):
    return {
        "frames": frames, "samples": 2,
        "lost": {"bytes": lost, "blocks": lost // 64, "direct_bytes": lost - indirect,
                 "direct_blocks": (lost - indirect) // 64, "indirect_bytes": indirect,
                 "indirect_blocks": indirect // 64, "doubtful_bytes": doubtful,
                 "bytes_per_hour": 2 * lost},
        "reachable": {"bytes": reachable + grown, "blocks": (reachable + grown) // 64,
                      "growing": grown > 0, "grown_bytes": grown, "bytes_per_hour": 2 * grown},
    }


def document(sites, modules=(), cycles=3, **fields):
    lost = sum(entry["lost"]["bytes"] for entry in sites)
    return {
        "format": "gleaner-report", "version": 1, "gleaner": "0.1.0", "pid": 41,
        "executable": "/opt/shop", "started_unix_ms": int(time.time() * 1000) + 1,
        "uptime_ns": 1800 * 10**9, "final": False, "mode": "park", "sample_interval": 524288,
        "sampling_since_ns": 0,
        "totals": {"cycles": cycles, "heap_bytes": 8192, "live_bytes": 4096, "lost_bytes": lost,
                   "parked_bytes": lost, "reclaimed_bytes": 0, "resident_bytes": 16384},
        "modules": list(modules), "sites": sites, "misuse": [],
        "history": [{"uptime_ns": n * 600 * 10**9, "live_bytes": 4096, "lost_bytes": lost * n // 3,
                     "parked_bytes": lost * n // 3, "resident_bytes": 16384,
                     "longest_stop_ns": 90000 * n} for n in range(1, cycles + 1)],
    } | fields


def save(path, report):
    path.write_text(json.dumps(report, indent=1))
    return path


def build(folder, *flags, compiler="gcc"):
    """Makes `program` and `library.so` in the folder. Returns a report of 1 MiB lost there."""
    folder.mkdir(exist_ok=True)
    program, library = folder / "program", folder / "library.so"
    common = [compiler, "-g", "-O2"]
    in_order = ["-fno-toplevel-reorder"] * (compiler == "gcc")
    run([*common, *in_order, *flags, "-shared", "-fPIC", SOURCES / "library.c", "-o", library],
        cwd=folder)
    run([*common, "-fno-exceptions", *flags, SOURCES / "program.cpp", library, "-o", program],
        cwd=folder)
    paths = [str(program), str(library)]
    stack = [line.split(" ", 1) for line in run([program]).stdout.splitlines()]
    frames = [[paths.index(path or paths[0]), int(offset)] for offset, path in stack[:5]]
    modules = [{"path": path, "build_id": build_id(path)} for path in paths]
    return document([site(frames, lost=1 << 20)], modules, executable=paths[0])
