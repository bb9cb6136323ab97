"""Modes, triggers, the trace and bad input, as an operator sees them."""

import json
import re
import time
from pathlib import Path

import pytest

from harness import LIBRARY, MIB, MODES, ROOT, START_LINE, read_trace, run, run_scenario, settings

# How long, in milliseconds, to wait for a cycle that must come and for one that must not.
UNTIL_IT_COMES = 15_000
A_WHILE = 300
UNTOUCHED, GONE = 1, 0


def last_report(name, *arguments, **options):
    result = run_scenario(name, *arguments, **options)
    assert read_trace(result.stderr) == ([], [])
    return result.reports()[-1]


def only_line(text):
    assert len(text.splitlines()) == 1, text
    assert text.startswith("gleaner: ")
    return text


def test_program_that_does_not_grow_gets_no_thread_and_no_output():
    seen = last_report("churn_without_growth", trace=1)
    assert (seen["threads"], seen["cycles"], seen["stops"]) == (1, 0, 0)


def test_program_that_grows_without_leaking_is_never_stopped():
    seen = last_report("grow_and_wait", 64, 0, UNTIL_IT_COMES)
    assert seen["cycles"] > 0
    assert (seen["confirmed"], seen["stops"]) == (0, 0)


def test_park_is_the_default():
    seen = last_report("leak_and_ask", 0, 8, GONE)
    assert seen["parked"] > 6 * MIB and seen["reclaimed"] == 0


def test_reclaim_needs_no_disk():
    seen = last_report("leak_and_ask", 0, 8, GONE, spill_dir="/no/such/dir", **MODES["reclaim"])
    assert seen["reclaimed"] > 6 * MIB and seen["parked"] == 0


def test_reclaim_warns_and_parks_once_a_reclaimed_block_is_freed():
    result = run_scenario("free_a_reclaimed_block", **MODES["reclaim"])
    assert result.stderr.count("parking leaks from now on") == 1, result.stderr


def test_report_finds_leaks_and_leaves_them_alone():
    seen = last_report("leak_and_ask", 4, 8, UNTOUCHED, mode="report", poison=1)
    assert 7 * MIB < seen["leaked"] < 9 * MIB
    assert (seen["parked"], seen["reclaimed"]) == (0, 0)


def test_off_is_only_an_allocator():
    seen = last_report("leak_and_ask", 0, 64, UNTOUCHED, mode="off", stress=1, trace=1)
    assert (seen["threads"], seen["cycles"], seen["leaked"]) == (1, 0, 0)


@pytest.mark.parametrize("shape", range(3), ids=["list-head", "list-tail", "array"])
def test_structure_that_grows_during_surveys_is_never_stopped(shape):
    assert last_report("grow_a_structure", shape)["stops"] == 0


@pytest.mark.parametrize("options, too_little, enough", [
    ({}, 12, 24), ({"min_growth": "2M"}, 1, 6), ({"min_growth": "64M"}, 48, 80),
], ids=["default", "2M", "64M"])
def test_min_growth_triggers(options, too_little, enough):
    assert last_report("grow_and_wait", 0, too_little, A_WHILE, **options)["cycles"] == 0
    assert last_report("grow_and_wait", 0, enough, UNTIL_IT_COMES, **options)["cycles"] > 0


@pytest.mark.parametrize("options, too_little, enough", [
    ({}, 32, 80), ({"percent": 25}, 6, 24), ({"percent": 300}, 100, 220),
], ids=["default", "25", "300"])
def test_percent_triggers(options, too_little, enough):
    def new_cycles(leak, wait):
        before, after = run_scenario(
            "grow_after_a_cycle", 64, leak, wait, min_growth="1M", **options).reports()
        return after["cycles"] - before["cycles"]

    assert new_cycles(too_little, A_WHILE) == 0
    assert new_cycles(enough, UNTIL_IT_COMES) > 0


def test_period_triggers_once_the_heap_has_grown():
    def new_cycles(leak, wait, period):
        before, after = run_scenario("grow_after_a_cycle", 64, leak, wait, period=period).reports()
        return after["cycles"] - before["cycles"]

    assert new_cycles(20, UNTIL_IT_COMES, "100ms") > 0
    assert new_cycles(20, A_WHILE, "1h") == 0
    assert new_cycles(0, A_WHILE, "100ms") == 0


def test_memory_limit_brings_the_cycle_forward():
    before, after = run_scenario(
        "grow_after_a_cycle", 64, 32, UNTIL_IT_COMES, memory_limit="90M").reports()
    assert after["cycles"] > before["cycles"]


def test_gleaner_collect_runs_one_whole_cycle():
    seen = last_report("leak_and_ask", 0, 4, GONE)
    assert (seen["cycles"], seen["confirmed"], seen["cancelled"]) == (1, 1, 0)


def test_stress_collects_a_program_that_does_not_grow():
    assert last_report("grow_and_wait", 0, 0, UNTIL_IT_COMES, stress=1)["confirmed"] > 0


def test_trace_line_tells_the_cycle(barrier):
    result = run_scenario("leak_and_ask", 6, 4, GONE, trace=1, barrier=barrier)
    (cycle,), others = read_trace(result.stderr)
    assert others == []
    assert (cycle["number"], cycle["barrier"], cycle["survey"]) == ("1", barrier, None)
    assert cycle["forced"]
    assert 9 <= int(cycle["heap"]) <= 11 and 5 <= int(cycle["live"]) <= 7
    assert 3.5 < float(cycle["leaked"]) < 4.5 and 3 < float(cycle["parked"]) < 4.5


def test_only_a_trace_says_that_gleaner_is_active():
    assert run_scenario("leak_and_ask", 0, 4, GONE).stderr == ""
    result = run_scenario("churn_without_growth", trace=1, mode="report", barrier="none")
    start = START_LINE.fullmatch(result.stderr.rstrip("\n"))
    assert start.groups() == (str(result.reports()[-1]["pid"]), "report", "none", "scenarios")


@pytest.mark.skipif("Seccomp:\t0" not in Path("/proc/self/status").read_text(),
                    reason="no barrier is tried under a seccomp filter")
def test_start_up_line_names_the_barrier_and_leaves_nothing_behind():
    trace = run_scenario("leak_and_ask", 0, 4, GONE, trace=1).stderr
    [cycle], _ = read_trace(trace)
    assert START_LINE.match(trace)["barrier"] == cycle["barrier"]
    look = ["sh", "-c", "cd /proc/$$; echo fd/*; set -- task/*; echo $#"]
    assert run(look, settings(LIBRARY, trace=1)).stdout == run(look).stdout


def test_json_trace_tells_the_start_the_warnings_and_the_cycle(barrier):
    before = time.time()
    result = run_scenario("leak_and_ask", 6, 4, GONE, trace="json", barrier=barrier,
                          spill_limit="1G", pause='"\n\xe9')
    warning, start, cycle = events = [json.loads(line) for line in result.stderr.splitlines()]
    seen = result.reports()[-1]
    assert [event["event"] for event in events] == ["warning", "start", "cycle"]
    assert {(event["gleaner_trace"], event["pid"]) for event in events} == {(1, seen["pid"])}
    assert before * 1e6 <= start["time_us"] <= cycle["time_us"] <= time.time() * 1e6
    assert warning["message"].startswith('GLEANER_PAUSE=""\\x0a\\xc3\\xa9"')
    assert (start["mode"], start["barrier"]) == ("park", barrier)
    assert (cycle["trigger"], cycle["barrier"], cycle["disk_limit"]) == ("forced", barrier, 1 << 30)
    assert all(cycle[name] == seen[name] for name in ("leaked", "parked", "stops"))
    assert 3 * MIB < cycle["disk"] <= cycle["parked"] and 6 * MIB < cycle["resident"] < 64 * MIB
    phases = [cycle[f"{phase}_ns"] for phase in ("arm", "mark", "remark", "sweep")]
    assert 0 < sum(phases) <= cycle["duration_ns"]
    manual = (ROOT / "docs/trace.md").read_text()
    assert [key for event in events for key in event if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("trigger, leak, options", [
    ("growth", 80, {}), ("period", 20, {"period": "100ms"}),
    ("memory_limit", 32, {"memory_limit": "90M"}),
])
def test_json_trace_names_the_trigger(trigger, leak, options):
    result = run_scenario("grow_after_a_cycle", 64, leak, UNTIL_IT_COMES, trace="json", **options)
    triggers = [json.loads(line).get("trigger") for line in result.stderr.splitlines()]
    assert triggers[triggers.index("forced") + 1] == trigger


def test_trace_numbers_every_cycle():
    cycles, others = read_trace(run_scenario("leaks_of_every_size_leave", trace=1).stderr)
    assert others == [] and len(cycles) >= 6
    assert [int(cycle["number"]) for cycle in cycles] == list(range(1, len(cycles) + 1))
    starts = [float(cycle["start"]) for cycle in cycles]
    assert starts == sorted(starts)


def test_log_is_one_file_for_each_process(tmp_path):
    result = run_scenario("collect_in_parent_and_child", trace=1, log=tmp_path / "gc.%p.log")
    assert result.stderr == ""
    expected = {tmp_path / f"gc.{report['pid']}.log" for report in result.reports()}
    assert len(expected) == 2 and set(tmp_path.iterdir()) == expected
    for path in expected:
        cycles, others = read_trace(path.read_text())
        assert cycles and others == []


def test_log_is_appended_to_and_takes_warnings(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    assert run_scenario("free_twice", 100, trace=1, log=log).stderr == ""
    cycles, (earlier, warning) = read_trace(log.read_text())
    assert cycles and earlier == "earlier" and "double free" in warning


@pytest.mark.parametrize("name, value, accepted", [
    ("mode", "prak", "reclaim"), ("barrier", "soft", "mprotect"), ("min_growth", "lots", ""),
    ("percent", "-x", ""), ("period", "soon", ""), ("mdoe", "off", "GLEANER_MODE"),
])
def test_bad_option_gets_one_line_and_the_default(name, value, accepted):
    result = run_scenario("leak_and_ask", 0, 4, GONE, **{name: value})
    assert re.search(f"GLEANER_{name.upper()}.*{accepted}", only_line(result.stderr))
    assert result.reports()[-1]["parked"] > 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [100, 300_000])
def test_double_free_is_logged_and_harmless(size, mode):
    assert "double free" in only_line(run_scenario("free_twice", size, **MODES[mode]).stderr)


@pytest.mark.parametrize("mode", MODES)
def test_free_of_what_is_no_block_is_harmless(mode):
    lines = run_scenario("free_what_is_no_block", **MODES[mode]).stderr.splitlines()
    assert all(line.startswith("gleaner: ") for line in lines)


@pytest.mark.parametrize("directory", ["/no/such/dir", "/dev/null", "/sys", "/dev/shm"],
                         ids=["missing", "no-directory", "read-only", "memory-backed"])
def test_no_usable_disk_gets_one_warning(directory):
    result = run_scenario("leak_without_a_disk", spill_dir=directory)
    assert "GLEANER_SPILL_DIR" in only_line(result.stderr)


def test_spill_limit_is_kept_with_one_warning():
    result = run_scenario("leak_past_the_spill_limit", 8 * MIB, spill_limit="8M")
    assert "GLEANER_SPILL_" in only_line(result.stderr)


def test_file_size_limit_gets_one_warning():
    assert "GLEANER_SPILL_" in only_line(run_scenario("leak_past_the_file_size_limit").stderr)


def test_spill_file_is_left_nowhere(tmp_path):
    assert last_report("leak_and_ask", 0, 4, GONE, spill_dir=tmp_path)["parked"] > 0
    assert list(tmp_path.iterdir()) == []
