"""The allocators and collectors that are compared, and the building of what they run."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BENCH_BUILD_DIR", ROOT / "build-bench")).resolve()
GLEANER = "libgleaner.so"


class Failure(Exception):
    """A build or a run that gave no valid result."""


@dataclass(frozen=True)
class Peer:
    name: str
    library: str = ""  # What is preloaded. Empty for a collector with a twin program of its own.
    environment: dict[str, str] = field(default_factory=dict)


OTHERS = [
    Peer("jemalloc", "libjemalloc.so.2"),
    Peer("glibc", "libc.so.6"),  # Preloaded too, or Debian's Redis would use its own jemalloc.
    Peer("mimalloc", "libmimalloc.so.2", {"MIMALLOC_LARGE_OS_PAGES": "1"}),
    Peer("tcmalloc", "libtcmalloc_minimal.so.4"),
    Peer("boehm"),
    Peer("go"),
    Peer("zgc"),
    Peer("g1"),
]
JAVA_COLLECTORS = {"zgc": "-XX:+UseZGC", "g1": "-XX:+UseG1GC"}


def parse_peer(text: str) -> Peer:
    """Reads a peer's name, or gleaner with options, as in gleaner:mode=reclaim:barrier=uffd."""
    name, *options = text.split(":")
    if name == "gleaner" and all("=" in option for option in options):
        pairs = (option.split("=", 1) for option in options)
        return Peer(text, GLEANER, {f"GLEANER_{key.upper()}": value for key, value in pairs})
    for peer in OTHERS:
        if peer.name == text:
            return peer
    names = ", ".join(peer.name for peer in OTHERS)
    raise Failure(f"no peer {text!r}; there are gleaner[:OPTION=VALUE]..., {names}")


def output_of(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(target: str) -> Path:
    if not (BUILD / "build.ninja").exists():
        output_of("meson", "setup", BUILD, ROOT, "-Dbenchmarks=true")
    output_of("ninja", "-C", BUILD, target)
    return BUILD / target


def build_go_twin() -> Path:
    toolchain = BUILD / "go-toolchain"
    on_path = shutil.which("go")
    version = re.search(r"go1\.(\d+)", output_of(on_path, "version")) if on_path else None
    go = Path(on_path) if on_path and version and int(version[1]) >= 22 else toolchain / "bin/go"
    if not go.exists():
        if not shutil.which("micromamba"):
            raise Failure("neither go (1.22 or later) nor micromamba is on PATH")
        print("Installing Go from conda-forge", file=sys.stderr)
        output_of("micromamba", "create", "-y", "-p", toolchain, "--override-channels",
                  "-c", "conda-forge", "go-nocgo")
    twin = BUILD / "collector-go"
    output_of(go, "build", "-o", twin, ROOT / "bench/collector/workloads.go",
              CGO_ENABLED="0", GOTOOLCHAIN="local", GOCACHE=str(BUILD / "go-cache"))
    return twin


def build_java_twin() -> Path:
    """Returns the class path."""
    if not shutil.which("javac"):
        output_of(ROOT / "scripts/install-packages", "default-jdk-headless")
    output_of("javac", "-d", BUILD / "java", ROOT / "bench/collector/Workloads.java")
    return BUILD / "java"
