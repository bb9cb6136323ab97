"""Draws RSS and the slowest request over time, for one workload and each of its peers."""

import subprocess
from pathlib import Path

from peers import ROOT, Failure, output_of
from suites import Moment

# An image cannot ask the page for its background, so it brings one.
LAYOUT = """
set terminal svg size 760,480 font "sans-serif,13" background "white" noenhanced
set multiplot layout 2,1
set grid ytics
set border 3
set tics nomirror
set lmargin 9
set xrange [0:{seconds}]
set key above horizontal
set ylabel "RSS, MiB"
set yrange [0:*]
plot {resident}
unset key
set xlabel "Seconds of {workload}"
set ylabel "Slowest request, ms"
set logscale y
set yrange [0.01:*]
plot {slowest}
unset multiplot
"""


def draw(workload: str, timelines: dict[str, list[Moment]], file: Path) -> None:
    if not timelines:
        raise Failure("--plot needs a `requests` workload, on a peer other than Java")
    output_of(ROOT / "scripts/install-packages", "gnuplot-nox")
    script = ""
    for index, moments in enumerate(timelines.values()):
        rows = "".join(" ".join(map(str, moment)) + "\n" for moment in moments)
        script += f"$peer{index} << END\n{rows}END\n"

    def curves(column: int, style: str) -> str:
        names = (name.replace("'", "''") for name in timelines)
        return ", ".join(f"$peer{index} using 1:{column} with {style} title '{name}'"
                         for index, name in enumerate(names))

    script += LAYOUT.format(workload=workload, resident=curves(2, "lines linewidth 2"),
                            slowest=curves(3, "points pointtype 7 pointsize 0.4"),
                            seconds=max(moments[-1].seconds for moments in timelines.values()))
    drawn = subprocess.run(["gnuplot"], input=script, capture_output=True, text=True)
    if drawn.returncode != 0:
        raise Failure(f"gnuplot failed:\n{drawn.stderr}")
    file.write_text(drawn.stdout)
