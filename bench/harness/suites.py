"""The three suites: which workloads each has, how they start and what they report."""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from measure import PEAK_RSS, Launcher
from peers import (GLEANER, JAVA_COLLECTORS, ROOT, Peer, build, build_go_twin, build_java_twin,
                   output_of)

THROUGHPUT = "million requests per second"
CYCLES = "cycles"
CAP_MIB = 4096


@dataclass(frozen=True)
class Sizes:
    scale: float
    live_mib: list[int]
    threads: list[int]


class Moment(NamedTuple):
    seconds: float
    resident_mib: float
    slowest_ms: float


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float]
    answer: str = ""  # Must be the same on every peer.
    timeline: list[Moment] = field(default_factory=list)


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Launcher, Peer, int], Result]  # The number is a seed.
    suits: Callable[[Peer], bool] = lambda peer: bool(peer.library)
    packages: tuple[str, ...] = ()
    expected_mib: float = 256  # To warm until a run has shown how much is needed.


def micro(sizes: Sizes) -> Iterator[Workload]:
    program = build("bench/micro-bench")

    def run(name: str, launcher: Launcher, peer: Peer, seed: int) -> Result:
        outcome = launcher.run(peer, lambda prefix: [
            "env", f"BENCH_SCALE={sizes.scale}", f"BENCH_SEED={seed}", *prefix,
            str(program), f"--benchmark_filter=^{name}/", "--benchmark_format=json"], CAP_MIB)
        [report] = json.loads(outcome.output)["benchmarks"]
        if name.startswith("idle-"):
            return Result({"RSS when idle, MiB": report["idle_mib"]})
        if name.startswith("call-"):
            return Result({"ns per call": report["real_time"]})
        return Result({"ns per operation": report["real_time"], PEAK_RSS: outcome.peak_mib})

    for line in output_of(program, "--benchmark_list_tests").splitlines():
        name = line.split("/")[0]
        yield Workload(name, functools.partial(run, name))


def programs(_sizes: Sizes) -> Iterator[Workload]:
    def run(script: str, launcher: Launcher, peer: Peer, _seed: int) -> Result:
        outcome = launcher.run(peer, lambda prefix: [
            "env", f"TMPDIR={launcher.stage}", f"WRAP={' '.join(prefix)}", "bash", script], CAP_MIB)
        return Result({"seconds": outcome.seconds, PEAK_RSS: outcome.peak_mib},
                      hashlib.sha256(outcome.output.encode()).hexdigest())

    for script in sorted((ROOT / "tests/programs").glob("*.sh")):
        if script.stem == "php-deepbind":  # Too short to time, and it crashes on jemalloc.
            continue
        needs = " ".join(re.findall(r"^# needs: (.*)", script.read_text(), re.MULTILINE))
        yield Workload(script.stem, functools.partial(run, str(script)),
                       packages=tuple(needs.split()))


@functools.cache
def collector_program(twin: str, live_mib: int = 0) -> list[str]:
    if twin in JAVA_COLLECTORS:
        return ["java", JAVA_COLLECTORS[twin], f"-Xmx{max(512, 4 * live_mib)}m",
                "-cp", str(build_java_twin()), "Workloads"]
    return [str(build_go_twin() if twin == "go" else build(f"bench/collector-{twin}"))]


def collector_workload(kind: str, skip: int, live_mib: int, threads: int, scale: float) -> Workload:
    # Enough to leak the live heap four times over, so that several cycles run.
    allocated_mib = scale * max(4096, 4 * live_mib * 100 / skip if skip else 0)
    numbers = [live_mib << 20, int(allocated_mib * 2**20), skip, threads]

    def run(launcher: Launcher, peer: Peer, seed: int) -> Result:
        program = collector_program("malloc" if peer.library else peer.name, live_mib)
        outcome = launcher.run(
            peer, lambda prefix: [*prefix, *program, kind, *map(str, numbers), str(seed)],
            CAP_MIB + 6 * live_mib)
        lines = [line.split() for line in outcome.output.splitlines()]
        timeline = [Moment(*map(float, values)) for name, *values in lines if name == "moment"]
        report = {name: value for name, value, *_ in lines if name != "moment"}
        checksum = report.pop("checksum")
        metrics = {name.replace("_ms", ", ms").replace("_", " "): float(value)
                   for name, value in report.items()}
        if timeline:
            last_third = timeline[len(timeline) * 2 // 3:]
            metrics["highest RSS in the last third, MiB"] = max(
                moment.resident_mib for moment in last_third)
        return Result(metrics | {PEAK_RSS: outcome.peak_mib}, checksum, timeline)

    def suits(peer: Peer) -> bool:
        """Plain allocators run only what frees most blocks; collectors only what frees none."""
        return peer.library == GLEANER or kind == "grow" or bool(peer.library) == (skip < 100)

    label = f"{kind}-skip{skip}" if kind == "requests" else kind
    return Workload(f"{label}/{live_mib}M/{threads}t", run, suits,
                    expected_mib=min(4 * live_mib, live_mib + 4096))


def collector(sizes: Sizes) -> Iterator[Workload]:
    kinds = [(kind, 100) for kind in ("trees", "graph", "list", "data", "grow")]
    kinds += [("requests", skip) for skip in (100, 10, 1, 0)]
    for (kind, skip), live, threads in itertools.product(kinds, sizes.live_mib, sizes.threads):
        yield collector_workload(kind, skip, live, threads, sizes.scale)


@dataclass(frozen=True)
class Suite:
    workloads: Callable[[Sizes], Iterator[Workload]]
    peers: str = "gleaner,jemalloc,glibc,mimalloc,tcmalloc"


SUITES = {
    "micro": Suite(micro),
    "programs": Suite(programs),
    "collector": Suite(collector, "gleaner:mode=reclaim,gleaner,jemalloc,boehm,go,zgc,g1"),
}
