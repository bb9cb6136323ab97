"""GLEANER_FREE=quarantine makes freeing too soon harmless, and holds memory level."""

import json
import re
import signal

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


def test_block_freed_in_a_slot_just_reclaimed_stays_in_quarantine(barrier):
    run_scenario("stale_pointers_among_leaks", free="quarantine", mode="reclaim", stress=1,
                 barrier=barrier)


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


@pytest.mark.parametrize("mode", ["park", "reclaim"])
def test_small_leaks_do_not_hold_the_quarantine_for_long(mode):
    seen, = run_harmlessly("free_buffers_and_leak_their_owners", 500, mode=mode).reports()
    assert seen["cycles"] > 0
    assert seen["peak"] < 200 * MIB


def test_cycle_for_leaks_is_not_cancelled_for_ever():
    run_harmlessly("change_credentials_in_each_cycle_for_leaks", min_growth="1G")


@pytest.mark.parametrize("block, address_limit", [(1024, 0), (64, 1024)])
def test_quarantine_does_not_use_up_the_addresses(block, address_limit):
    run_harmlessly("free_huge_blocks", block, address_limit)


def test_second_free_is_logged_with_its_size_and_stack():
    lines = run_harmlessly("double_free_around_a_reuse").stderr.splitlines()
    assert len(lines) == 5
    for line in lines:
        assert re.match(r"gleaner: double free of 0x\w+ \(\d+ bytes\) ignored, at scenarios\+0x",
                        line)


def test_bad_frees_are_logged_now_and_then():
    lines = run_scenario("free_badly_again_and_again", 1000).stderr.splitlines()
    assert len(lines) == 10 and "10 so far" in lines[-1]
    kinds = [re.match(r"gleaner: (.*?) of 0x", line)[1] for line in lines[:5]]
    assert kinds == ["double free", *["invalid free"] * 3, "invalid realloc"]


@pytest.mark.parametrize("free", ["now", "quarantine"])
def test_bad_free_aborts_if_asked(free):
    result = run_scenario("free_badly_again_and_again", 1, check=False, free=free, bad_free="abort")
    assert result.status == -signal.SIGABRT
    assert re.fullmatch(r"gleaner: double free of .*, aborting, at .*\n", result.stderr)


def misuse_in(tmp_path, name, *arguments, **options):
    report = tmp_path / "report.json"
    run_scenario(name, *arguments, free="quarantine", report=report, **options)
    return json.loads(report.read_text())["misuse"]


def test_report_lists_writes_after_free_by_the_stack_of_the_free(tmp_path):
    entry, = misuse_in(tmp_path, "stale_write", sample="all")
    assert (entry["kind"], entry["count"]) == ("write-after-free", 5) and entry["frames"]


def test_report_lists_double_frees(tmp_path):
    entry, = misuse_in(tmp_path, "double_free_around_a_reuse")
    assert (entry["kind"], entry["count"]) == ("double-free", 5) and entry["frames"]


@pytest.mark.parametrize("name, arguments", [
    ("stale_read", []), ("free_a_queue_behind_a_stale_pointer", [40]),
    ("free_blocks_that_all_differ", [400])])
def test_report_lists_no_write_where_there_is_none(tmp_path, name, arguments):
    assert misuse_in(tmp_path, name, *arguments, sample="4K") == []


def test_quarantine_gives_way_where_no_cycle_can_run():
    result = run_scenario("free_without_end_in_a_sandbox", 1024, free="quarantine")
    assert "no cycle can run" in result.stderr
    assert result.reports()[0]["peak"] < 160 * MIB
