"""Prints medians, and their ratios to the first peer, as a Markdown table for each metric."""

from statistics import geometric_mean, median

from peers import GLEANER, Peer
from suites import CYCLES, THROUGHPUT

Samples = dict[str, dict[str, list[float]]]  # By workload, then by peer.
BEST = "best other"


def ratios_of(metric: str, medians: dict[str, float], peers: list[Peer]) -> dict[str, float]:
    """How many times better the first peer is than each of the rest, and than the best rival."""
    first = medians.get(peers[0].name)
    if not first or metric == CYCLES:
        return {}
    rest = [peer for peer in peers[1:] if medians.get(peer.name)]
    power = -1 if metric == THROUGHPUT else 1
    ratios = {peer.name: (medians[peer.name] / first) ** power for peer in rest}
    rivals = [ratios[peer.name] for peer in rest if peer.library != GLEANER]
    return ratios | ({BEST: min(rivals)} if rivals else {})


def cell(value: float | None, ratio: float | None) -> str:
    number = "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
    return number if ratio is None else f"{number} {ratio:5.2f}x".strip()


def print_table(suite: str, metric: str, samples: Samples, peers: list[Peer]) -> None:
    columns = [peer.name for peer in peers] + [BEST]
    rows = [[f"{suite}: {metric}", *columns]]
    all_ratios = []
    for workload, by_peer in samples.items():
        medians = {peer: median(values) for peer, values in by_peer.items()}
        ratios = ratios_of(metric, medians, peers)
        all_ratios.append(ratios)
        rows.append([workload, *(cell(medians.get(name), ratios.get(name)) for name in columns)])
    if sum(map(bool, all_ratios)) > 1:
        by_column = ([row[name] for row in all_ratios if name in row] for name in columns)
        rows.append(["geometric mean",
                     *(cell(None, geometric_mean(each)) if each else "" for each in by_column)])

    filled = [column for column in zip(*rows) if any(column[1:])]
    widths = [max(map(len, column)) for column in filled]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
             for row in zip(*filled)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
