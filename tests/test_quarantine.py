"""GLEANER_FREE=quarantine makes freeing too soon harmless, and holds memory level."""

import re

import pytest

from harness import MIB, MODES, SCENARIOS, run, run_scenario

BUGS = [
    "stale_read",
    "stale_write",
    "stale_virtual_call",
    "double_free_around_a_reuse",
    "stale_pointer_after_realloc",
    "stale_pointer_in_another_thread",
    "stale_pointer_in_a_freed_block",
    "stale_pointers_on_the_move",
]
EVERY_MODE = MODES | {"report": {"mode": "report"}, "off": {"mode": "off"}}


def run_harmlessly(name, *arguments, **options):
    result = run_scenario(name, *arguments, free="quarantine", **options)
    assert result.stderr == "" or name == "double_free_around_a_reuse"
    return result


@pytest.mark.parametrize("bug", BUGS + ["stale_pointer_in_hidden_memory"])
def test_bug_does_harm_on_glibc(bug):
    assert run([SCENARIOS, "--plain", bug, 0], check=False).status != 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bug", BUGS)
def test_bug_is_harmless_under_stress(bug, mode, barrier):
    run_harmlessly(bug, stress=1, barrier=barrier, **MODES[mode])


@pytest.mark.parametrize("mode", ["park", "off"])
@pytest.mark.parametrize("bug", BUGS)
def test_bug_is_harmless(bug, mode):
    run_harmlessly(bug, mode=mode, min_growth="2M")


@pytest.mark.parametrize("mode", ["park", "report", "off"])
def test_stale_pointer_in_hidden_or_parked_memory_is_not_missed(mode, barrier):
    run_harmlessly("stale_pointer_in_hidden_memory", int(mode == "park"), mode=mode,
                   barrier=barrier)


@pytest.mark.parametrize("mode", EVERY_MODE)
@pytest.mark.parametrize("loop, mebibytes", [
    ("free_without_end", 2048),
    ("free_a_queue_behind_a_stale_pointer", 400),
    pytest.param("free_without_end", 100 * 1024, marks=pytest.mark.soak),
])
def test_memory_stays_level(loop, mebibytes, mode):
    seen, = run_harmlessly(loop, mebibytes, mode=mode, timeout=600).reports()
    assert seen["cycles"] > 0
    assert seen["peak"] < 160 * MIB


def test_second_free_is_logged_with_its_size_and_stack():
    lines = run_harmlessly("double_free_around_a_reuse").stderr.splitlines()
    assert len(lines) == 5
    for line in lines:
        assert re.fullmatch(
            r"gleaner: double free of 0x[0-9a-f]+ \(\d+ bytes\) ignored, at .*scenarios\+0x.*", line)
