"""With one free in a hundred skipped, gleaner finds the skipped blocks that nothing points to."""

from collections import Counter

import pytest

from harness import BUILD, LIBRARY, MIB, TESTS, Result, run, settings

pytestmark = pytest.mark.soak

# The workloads of programs/, and how many frees to skip for a handful of audits of each.
SKIPS_PER_AUDIT = {"redis": 5000, "sqlite3": 5000, "lua": 15000, "python3": 15000}


def audit(scripts, tmp_path, program, mode, random_mib):
    """Returns the totals of all audits, in bytes; skip_frees.cpp defines them."""
    script = TESTS / "programs" / f"{program}.sh"
    environment = settings(f"{BUILD}/tests/suites/libskip_frees.so:{LIBRARY}", mode=mode) | {
        "SKIP_FREES_LOG": tmp_path / "audits",
        "SKIP_FREES_PER_AUDIT": SKIPS_PER_AUDIT[program],
        "SKIP_FREES_RANDOM_MIB": random_mib,
    }
    wrap = " ".join(["env", *(f"{name}={value}" for name, value in environment.items())])
    result = run([script], {"WRAP": wrap}, timeout=600, memory_cap=6144 * MIB)
    assert (result.stdout, result.stderr) == (scripts.plain(script).stdout, "")

    audits = Result(0, (tmp_path / "audits").read_text(), "").reports()
    totals = sum(map(Counter, audits), Counter())
    assert len(audits) >= 3
    assert totals["in_use_unreached"] < 0.02 * (totals["in_use"] - len(audits) * random_mib * MIB)
    assert (totals["cycles"] > 0) == (mode != "off")
    return totals


@pytest.mark.parametrize("random_mib", [0, 1024], ids=["alone", "beside_random_bytes"])
@pytest.mark.parametrize("mode", ["park", "reclaim", "report"])
@pytest.mark.parametrize("program", SKIPS_PER_AUDIT)
def test_skipped_frees_are_found(scripts, tmp_path, program, mode, random_mib):
    totals = audit(scripts, tmp_path, program, mode, random_mib)
    unreachable = totals["found"] + totals["missed"]
    skipped = unreachable + totals["held"]
    print(f"{program}, {mode}, {random_mib} MiB random: skipped {skipped / MIB:.1f} MiB, "
          f"unreachable {unreachable / skipped:.2%}, of which found "
          f"{totals['found'] / unreachable:.2%}")
    assert unreachable > skipped / 2, "the plain scan excuses too much"
    # In reclaim, safety comes first: what random bytes point to by chance is kept.
    if mode != "reclaim" or random_mib == 0:
        assert totals["found"] >= 0.99 * unreachable


@pytest.mark.parametrize("program", SKIPS_PER_AUDIT)
def test_audit_sees_misses_when_nothing_collects(scripts, tmp_path, program):
    totals = audit(scripts, tmp_path, program, "off", 0)
    assert totals["found"] == 0 and totals["missed"] > 0
