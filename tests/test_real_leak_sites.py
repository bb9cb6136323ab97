"""Under real leaks the report's first entry is the site that Valgrind names, with its size."""

# needs: valgrind

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import MIB, TESTS, run
from leak_report import Report

LEAKS = TESTS / "leaks"
SHORT_RUN = 300
DEPTH = 6
PAGE = 4096


def largest_by_valgrind(script, folder):
    """The site that loses the most bytes of its own, and its bytes for each iteration."""
    wrap = ("valgrind --undef-value-errors=no --read-inline-info=no --leak-check=full "
            f"--show-leak-kinds=definite,indirect --num-callers={DEPTH + 1} "
            f"--xml=yes --xml-file={folder}/%p.xml")
    run([script, SHORT_RUN], {"WRAP": wrap}, timeout=300)
    [path] = folder.glob("*.xml")
    sites = Counter()
    for error in ElementTree.parse(path).iter("error"):
        if error.findtext("kind").startswith("Leak_"):
            # The first frame is malloc, and each address is the last byte of a call.
            stack = tuple((frame.findtext("obj"), (int(frame.findtext("ip"), 16) + 1) % PAGE)
                          for frame in list(error.iter("frame"))[1:])
            own = re.match(r"(?:[\d,]+ \()?([\d,]+)", error.findtext("xwhat/text"))[1]
            sites[stack] += int(own.replace(",", ""))
    [(stack, size)] = sites.most_common(1)
    return stack, size / SHORT_RUN


def report_of(scripts, script, folder, *arguments, **options):
    result = scripts.on_gleaner(script, *arguments, report=folder / "report.json", **options)
    assert result.cycles and result.warnings == []
    return Report(folder / "report.json")


def expect_true_site(scripts, folder, name, iterations, least_lost, **options):
    script = LEAKS / f"{name}.sh"
    stack, each = largest_by_valgrind(script, folder)
    if each < 8:
        pytest.skip(f"Valgrind finds no leak in {name}: has Debian fixed it?")
    report = report_of(scripts, script, folder, iterations, **options)
    assert report["totals"]["lost_bytes"] >= least_lost
    top = report.sites[0]
    # The two load modules at different addresses, but a whole number of pages apart.
    assert [(Path(path).resolve(), at % PAGE) for path, at in top.frames[:len(stack)]] == [
        (Path(path).resolve(), at) for path, at in stack]
    assert top.lost["bytes"] == pytest.approx(each * iterations, rel=0.1)
    assert top.lost["doubtful_bytes"] < top.lost["bytes"] / 10


@pytest.mark.parametrize("name, iterations", [
    ("bash-readfile", 50_000), ("jq-ltrimstr", 100_000), ("python-ssl-session", 2_000),
    ("redis-zdiff", 100_000),
])
def test_true_site_in_miniature(scripts, tmp_path, name, iterations):
    expect_true_site(scripts, tmp_path, name, iterations, 2 * MIB, sample="16K", min_growth="1M")


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["park", "reclaim"])
@pytest.mark.parametrize("name, iterations", [
    ("bash-readfile", 2_300_000), ("jq-ltrimstr", 1_150_000), ("python-ssl-session", 30_000),
    ("redis-zdiff", 1_700_000),
])
def test_true_site_after_100_mib(scripts, tmp_path, name, iterations, mode):
    expect_true_site(scripts, tmp_path, name, iterations, 100 * MIB, mode=mode)


def test_reachable_growth_is_reported_as_such(scripts, tmp_path):
    report = report_of(scripts, LEAKS / "reachable-perl-cycle.sh", tmp_path)
    top = max(report.sites, key=lambda site: site.lost["bytes"] + site.reachable["grown_bytes"])
    assert top.reachable["growing"] and top.lost["bytes"] == 0
    assert top.reachable["bytes"] == pytest.approx(200_000 * 1000, rel=0.3)
    # Perl does lose a little as it exits.
    assert report["totals"]["lost_bytes"] < MIB


def test_segments_that_tbb_holds_are_not_lost(scripts, tmp_path):
    file = tmp_path / "report.json"
    scripts.on_gleaner(TESTS / "programs/tbb.sh", report=file)
    totals = Report(file)["totals"]
    assert totals["cycles"] > 1
    assert totals["lost_bytes"] < 1024
