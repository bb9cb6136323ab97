"""Runs gleaner beside its peers, interleaved, and prints medians. A ratio says how many times
better the first peer is than the one in that column."""

import argparse
import random
import signal
import sys
import tempfile
from pathlib import Path

from measure import PEAK_RSS, Launcher, warm_memory
from peers import GLEANER, OTHERS, ROOT, Failure, Peer, build, output_of, parse_peer
from plot import draw
from suites import SUITES, Moment, Result, Sizes, Workload, collector_program
from table import Samples, print_table


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def positives(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("-w", "--workloads", default="", metavar="TEXT,...",
        help="only workloads whose name contains one of these")
    add("-p", "--peers", metavar="PEER,...",
        help="gleaner, gleaner:OPTION=VALUE[:...], " + ", ".join(peer.name for peer in OTHERS))
    add("-r", "--repeat", type=positive, default=3, help="runs of each (default: 3)")
    add("-s", "--scale", type=float, default=1, help="multiplies the work of micro and collector")
    add("--live", type=positives, default=[64], metavar="MIB,...",
        help="collector: the live heap (default: 64)")
    add("--threads", type=positives, default=[1], metavar="N,...",
        help="collector: threads, all but one mostly idle (default: 1)")
    add("--seed", type=positive, default=random.randrange(1, 2**31), help="default: a fresh one")
    add("--library", type=Path, help=f"a {GLEANER} to use in place of building one")
    add("--plot", type=Path, metavar="FILE",
        help="collector: draw the last `requests` workload's RSS and latency over time, as SVG")
    add("-l", "--list", action="store_true", help="name the workloads and run nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {unknown.pop()!r}; there are {', '.join(SUITES)}")
    if not 0 < arguments.scale < 1e6:
        parser.error("the scale must be above 0 and below a million")
    return arguments


def can_run(peer: Peer, workloads: list[Workload]) -> bool:
    if not any(workload.suits(peer) for workload in workloads):
        return False
    try:
        return bool(peer.library or collector_program(peer.name))
    except Failure as failure:
        print(f"Skipping {peer.name}: {failure}", file=sys.stderr)
        return False


def interleave(launcher: Launcher, workload: Workload, peers: list[Peer], seeds: range,
               failures: list[str]) -> list[tuple[Peer, Result]]:
    """Runs every peer once for each seed. Each round starts with a different peer."""
    results: list[tuple[Peer, Result]] = []
    for turn, seed in enumerate(seeds):
        answers = {}
        start = turn % len(peers)
        for peer in peers[start:] + peers[:start]:
            peaks = (result.metrics.get(PEAK_RSS, 0) for _, result in results)
            warm_memory(max(peaks, default=workload.expected_mib))
            try:
                result = workload.run(launcher, peer, seed)
            except Failure as failure:
                failures.append(f"{workload.name} on {peer.name}, seed {seed}: {failure}")
                continue
            answers[peer.name] = result.answer
            results.append((peer, result))
        if len(set(answers.values())) > 1:
            failures.append(f"{workload.name}, seed {seed}: the answers differ: {answers}")
    return results


def run_suite(suite: str, workloads: list[Workload], arguments: argparse.Namespace,
              failures: list[str]) -> None:
    peers = [parse_peer(text) for text in (arguments.peers or SUITES[suite].peers).split(",")]
    peers = [peer for peer in peers if can_run(peer, workloads)]
    if not peers:
        print(f"Skipping {suite}: none of these peers runs these workloads", file=sys.stderr)
        return
    needs_gleaner = any(peer.library == GLEANER for peer in peers)
    gleaner = (arguments.library or build(GLEANER)) if needs_gleaner else None
    output_of(ROOT / "scripts/install-packages",
              *{package for workload in workloads for package in workload.packages})

    tables: dict[str, Samples] = {}
    timelines: dict[str, dict[str, list[Moment]]] = {}
    seeds = range(arguments.seed, arguments.seed + arguments.repeat)
    with tempfile.TemporaryDirectory(prefix="gleaner-bench-") as stage:
        launcher = Launcher(Path(stage), gleaner)
        for workload in workloads:
            if not (suited := list(filter(workload.suits, peers))):
                continue
            if sys.stderr.isatty():
                print(f"{workload.name}\033[K", end="\r", file=sys.stderr)
            for peer, result in interleave(launcher, workload, suited, seeds, failures):
                if result.timeline:
                    timelines.setdefault(workload.name, {})[peer.name] = result.timeline
                for metric, value in result.metrics.items():
                    by_peer = tables.setdefault(metric, {}).setdefault(workload.name, {})
                    by_peer.setdefault(peer.name, []).append(value)
    for metric, samples in tables.items():
        print_table(suite, metric, samples, peers)
    if arguments.plot and suite == "collector":
        draw(*(timelines.popitem() if timelines else ("", {})), arguments.plot)


def main() -> int:
    arguments = parse_arguments()
    sizes = Sizes(arguments.scale, arguments.live, arguments.threads)
    chosen = {suite: [workload for workload in SUITES[suite].workloads(sizes)
                      if any(part in workload.name for part in arguments.workloads.split(","))]
              for suite in arguments.suites or SUITES}
    if not any(chosen.values()):
        raise Failure(f"no workload matches {arguments.workloads!r}; --list names them")
    if arguments.list:
        print(*(f"{suite} {each.name}" for suite in chosen for each in chosen[suite]), sep="\n")
        return 0

    print(f"Medians of {arguments.repeat}, seed {arguments.seed}. "
          "A ratio above 1 means that the first peer is that many times better.", flush=True)
    failures: list[str] = []
    for suite, workloads in chosen.items():
        if workloads:
            run_suite(suite, workloads, arguments, failures)
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the run is ended too.
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
