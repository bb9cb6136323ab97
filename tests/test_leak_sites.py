"""The leak report names the call stacks that leak, and taking them does no harm."""

import os
import re
import shutil
import signal
import stat
import time
from pathlib import Path

import pytest

from harness import BUILD, COMMAND, LIBRARY, MIB, run, settings
from leak_report import Report

PROGRAM = BUILD / "tests/leak_sites/leak-sites"
UNWINDER = f"libunwind-{os.uname().machine}.so.8"
each_mode = pytest.mark.parametrize("mode", ["park", "reclaim", "report"])


@pytest.fixture
def start(tmp_path):
    """Runs a case in tmp_path, with every block sampled unless the options say otherwise."""
    def start(case, *, program=PROGRAM, prefix=(), check=True, **options):
        options = {"report": "report.json", "sample": "all"} | options
        return run([*prefix, program, case], settings(LIBRARY, **options), cwd=tmp_path,
                   check=check)
    return start


@pytest.fixture
def report_of(start, tmp_path):
    def report_of(case, **options):
        assert start(case, **options).stderr == ""
        report = Report(tmp_path / "report.json")
        assert report["totals"]["cycles"] > 0
        return report
    return report_of


def expect_lost(report, function, blocks, size):
    """A word left in a register or a dead frame may keep the last block or two alive."""
    found = report.lost(function, "blocks")
    assert blocks - 2 <= found <= blocks, function
    assert report.lost(function) == found * size


def expect_small_leak(report):
    assert [site.functions[:2] for site in report.sites] == [
        ["xmalloc", "lose_elsewhere"], ["xmalloc", "lose"]]
    expect_lost(report, "lose", 100, 40)
    expect_lost(report, "lose_elsewhere", 10, 1000)


@each_mode
def test_small_program_is_reported_at_exit(report_of, tmp_path, mode):
    report = report_of("small_leak", mode=mode)
    expect_small_leak(report)
    assert (report["final"], report["mode"], report["sample_interval"]) == (True, mode, 1)
    assert report["executable"] == str(PROGRAM)
    assert abs(report["started_unix_ms"] / 1000 - time.time()) < 3600
    for site in report.sites:
        assert "main" in site.functions and site.functions[-1] == "_start"
        assert site.lost["direct_bytes"] == site.lost["bytes"]
        assert site.lost["doubtful_bytes"] == 0 and site.lost["bytes_per_hour"] > 0
        assert str(LIBRARY) not in [path for path, _ in site.frames]
    build_ids = {module["path"]: module["build_id"] for module in report["modules"]}
    assert f"Build ID: {build_ids[str(PROGRAM)]}\n" in run(["readelf", "-n", PROGRAM]).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    assert stat.S_IMODE((tmp_path / "report.json").stat().st_mode) == 0o600


def test_program_that_is_started_through_the_loader_keeps_its_name(report_of):
    loader = re.search(r"interpreter: (.*)\]", run(["readelf", "-l", PROGRAM]).stdout)[1]
    report = report_of("small_leak", prefix=[loader])
    assert report["executable"] == str(PROGRAM)
    expect_small_leak(report)


def test_every_entry_point_is_sampled(report_of):
    report = report_of("every_entry_point")
    sizes = {"by_malloc": 100, "by_calloc": 200, "by_realloc": 300, "by_memalign": 512,
             "by_new": 500, "by_medium": 20_000, "by_large": 3 * MIB, "by_resizing": MIB}
    assert {site.functions[0] for site in report.sites} == set(sizes)
    for function, size in sizes.items():
        expect_lost(report, function, 10, size)


@each_mode
def test_direct_and_indirect(report_of, mode):
    report = report_of("direct_and_indirect", mode=mode)
    expect_lost(report, "make_leaf", 100, 200)
    for site in report.sites:
        kind = "indirect" if "make_leaf" in site.functions else "direct"
        assert site.lost[f"{kind}_blocks"] == site.lost["blocks"] >= 48


@each_mode
def test_estimates_are_within_a_tenth(report_of, mode):
    report = report_of("fast_leak", mode=mode, sample="512K")
    turns = 120 * MIB / (3 * 96 + 1000)
    assert report.lost("lose") == pytest.approx(turns * 3 * 96, rel=0.1)
    assert report.lost("lose_elsewhere") == pytest.approx(turns * 1000, rel=0.1)
    assert report.through("use_and_free") == []
    assert not any(site.reachable["growing"] for site in report.sites)
    history = report["history"]
    assert len(history) > 1 and history == sorted(history, key=lambda point: point["uptime_ns"])
    assert history[-1]["lost_bytes"] == report["totals"]["lost_bytes"] > 120 * MIB
    assert all(point["resident_bytes"] > MIB for point in history)


def test_threads_under_constant_cycles(report_of, barrier):
    report = report_of("many_threads", stress=1, barrier=barrier, mode="reclaim", verify=1)
    assert report.through("use_and_free") == []
    assert report.lost("lose", "blocks") == pytest.approx(40_000, abs=20)


@each_mode
def test_no_leak_reports_nothing(report_of, mode):
    report = report_of("no_leak", mode=mode)
    assert (report["sites"], report["misuse"], report["totals"]["lost_bytes"]) == ([], [], 0)


@pytest.mark.parametrize("sample", ["512K", "16K"])
def test_steady_working_set_is_not_growth(report_of, sample):
    assert report_of("steady_working_set", sample=sample)["sites"] == []


def test_reachable_growth_is_not_lost(report_of):
    [site] = report_of("reachable_growth", sample="16K").sites
    assert site.functions[:2] == ["xmalloc", "hoard"]
    assert site.lost["bytes"] == 0 and site.reachable["growing"]
    assert site.reachable["bytes"] == pytest.approx(32_000_000, rel=0.15)
    assert 0 < site.reachable["grown_bytes"] <= site.reachable["bytes"]


def test_growth_is_found_with_no_cycle_before_exit(report_of):
    report = report_of("grows_until_exit", sample="64K", percent="off")
    [site] = report.sites
    assert report["totals"]["cycles"] == 1
    assert site.functions[:2] == ["xmalloc", "hoard"] and site.reachable["growing"]
    assert site.reachable["grown_bytes"] == pytest.approx(60_000_000, rel=0.15)


def test_batch_that_grew_by_less_than_min_growth_reports_nothing(report_of):
    assert report_of("little_growth_until_exit", sample="16K")["sites"] == []


@pytest.mark.parametrize("sample", ["512K", "16K"])
@pytest.mark.parametrize("case", ["table_then_idle", "table_then_busy"])
def test_table_built_at_start_is_not_growth(report_of, case, sample):
    assert report_of(case, sample=sample)["sites"] == []


@pytest.mark.parametrize("mode", ["park", "report"])
def test_blocks_freed_after_all_leave_the_report(report_of, tmp_path, mode):
    assert report_of("hidden_then_freed", mode=mode)["sites"] == []
    checked = run([COMMAND, "report", "--fail-on", "lost", tmp_path / "report.json"])
    assert "once found lost was freed or reached later" in checked.stdout
    report = report_of("hidden_then_half_freed", mode=mode)
    expect_lost(report, "hide", 100, 3000)
    assert report.lost("hide", "doubtful_bytes") == report.lost("hide")
    assert report.lost("lose", "doubtful_bytes") == 0


def test_blocks_linked_by_offsets_are_doubtful(report_of):
    report = report_of("linked_by_offsets")
    expect_lost(report, "link_by_offset", 20, 500)
    assert report.lost("link_by_offset", "doubtful_bytes") == report.lost("link_by_offset")
    assert report.lost("lose", "doubtful_bytes") == 0


def test_unloaded_libraries_keep_their_names(report_of):
    report = report_of("unloaded_plugins")
    expect_lost(report, "leak_in_first", 10, 1000)
    expect_lost(report, "leak_in_other", 10, 1000)


def test_report_survives_sigkill(start, tmp_path):
    assert start("killed", check=False).status == -signal.SIGKILL
    report = Report(tmp_path / "report.json")
    assert not report["final"]
    expect_small_leak(report)


def test_small_leak_is_confirmed_for_a_report(report_of):
    report = report_of("small_leak_in_growing_heap", min_growth="1M")
    expect_lost(report, "lose", 100, 40)


def test_a_leak_starts_sampling_by_itself(start):
    [line] = start("asked_afterwards", report="off", sample="64K").stdout.splitlines()
    stack, size = line.rsplit(" ", 1)
    assert stack.endswith(";lose;xmalloc")
    # The first of five rounds is what started it.
    assert int(size) == pytest.approx(4 * 8_000_000, rel=0.15)


def test_each_process_has_its_own_report(start, tmp_path):
    start("forking_server", report="%p.json")
    reports = [Report(path) for path in tmp_path.iterdir()]
    assert {f"{report['pid']}.json" for report in reports} == set(os.listdir(tmp_path))
    assert sorted([site.functions[1] for site in report.sites] for report in reports) == [
        [], ["lose"], ["lose_elsewhere"]]


def test_children_leave_the_first_report_alone(report_of, tmp_path):
    assert [site.functions[1] for site in report_of("forking_server").sites] == ["lose"]
    [path] = tmp_path.glob("report.json.*")
    child = Report(path)
    assert path.name == f"report.json.{child['pid']}"
    expect_lost(child, "lose_elsewhere", 10, 200)


def test_late_descendant_leaves_the_first_report_alone(start, tmp_path):
    # cat ends when the last process that holds the pipe has.
    wait = ["env", "-u", "LD_PRELOAD", "sh", "-c", f'LD_PRELOAD={LIBRARY} "$@" | cat', "sh"]
    run([*wait, PROGRAM, "descendant_outlives"],
        {"GLEANER_REPORT": "report.json", "GLEANER_SAMPLE": "all"}, cwd=tmp_path)
    expect_lost(Report(tmp_path / "report.json"), "lose", 10, 777)
    [path] = tmp_path.glob("report.json.*")
    expect_small_leak(Report(path))


def test_program_started_by_exec_keeps_the_name(report_of):
    expect_small_leak(report_of("wrapper_execs"))


@pytest.mark.parametrize("case", [
    "changes_directory",
    pytest.param("jails_itself", marks=pytest.mark.skipif(os.geteuid() != 0, reason="needs root")),
])
def test_daemon_still_reports(report_of, case):
    report = report_of(case)
    assert report["final"]
    expect_lost(report, "lose", 10, 100)


@pytest.mark.parametrize("path, reason", [
    ("missing/report.json", "no such file or directory"), ("folder", "is a directory"),
    ("pipe", "not a regular file"), ("link", "not a regular file"),
])
def test_unusable_path_gets_one_warning(start, tmp_path, path, reason):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("elsewhere")
    warning = f"gleaner: GLEANER_REPORT: cannot write {tmp_path / path} ({reason})\n"
    assert start("no_leak", report=path).stderr == warning
    assert sorted(os.listdir(tmp_path)) == ["folder", "link", "pipe"]
    assert (tmp_path / "pipe").is_fifo() and (tmp_path / "link").is_symlink()


def test_file_size_limit_keeps_the_last_whole_report(start, tmp_path):
    assert "file size limit" in start("limits_file_size", mode="off").stderr
    assert not Report(tmp_path / "report.json")["final"]


def test_any_bytes_in_a_path_give_valid_json(start, tmp_path):
    name = b'"quote\\ \n\t\x7f \xff\xc3 \xed\xa0\x80 \xc3\xa9'
    program = shutil.copy(PROGRAM, tmp_path / os.fsdecode(name))
    start("small_leak", program=program)
    report = Report(tmp_path / "report.json")
    assert bytes.fromhex(report["executable_hex"]) == os.fsencode(program)
    assert report["executable"].endswith(name.decode(errors="replace"))


def test_block_held_by_its_end_is_not_lost(report_of):
    report = report_of("keep_by_the_end", sample="512K")
    assert (report["totals"]["lost_bytes"], report["sites"]) == (0, [])


def test_sampling_can_be_off(report_of):
    report = report_of("small_leak", sample="off")
    assert (report["sample_interval"], report["sites"]) == (0, [])
    assert report["totals"]["lost_bytes"] > 0


def test_without_libunwind_says_so_once_and_names_the_caller(tmp_path):
    copies = {path.resolve() for folder in ("/usr/lib", "/usr/lib64", "/usr/local/lib")
              for pattern in (UNWINDER, f"*/{UNWINDER}") for path in Path(folder).glob(pattern)}
    hide = "".join(f"mount --bind /dev/null {path} && " for path in copies)
    without = ["unshare", "-rm", "sh", "-c", f'{hide}exec env "$@"', "sh"]
    if run([*without, "true"], check=False).status != 0:
        pytest.skip("needs a mount namespace")
    environment = settings(LIBRARY, report="report.json", sample="all")
    words = [f"{name}={value}" for name, value in environment.items()]
    result = run([*without, *words, PROGRAM, "small_leak"], cwd=tmp_path)
    assert result.stderr.count("\n") == 1 and "libunwind cannot be loaded" in result.stderr
    report = Report(tmp_path / "report.json")
    assert "libunwind" in report["stack_problem"]
    assert report.sites[0].functions == ["xmalloc"]


def test_sampling_leaves_no_trace(report_of):
    expect_lost(report_of("leaves_no_trace"), "lose", 100, 100)


def test_no_deadlock_with_the_loader_exceptions_or_fork(report_of):
    report = report_of("loader_exceptions_and_forks")
    expect_lost(report, "lose", 30, 100)
    assert all("main" in site.functions for site in report.through("lose"))


def test_one_kibibyte_of_stack_is_enough(report_of):
    expect_lost(report_of("tiny_stack"), "on_tiny_stack", 10, 100)


def test_stacks_pass_through_signal_frames(report_of):
    report = report_of("signal_handlers")
    assert {site.functions[1] for site in report.sites} == {"lose", "lose_elsewhere"}
    assert report.through("be_interrupted") == report.through("main") == report.sites


def test_bad_unwind_information_only_ends_the_stack(report_of):
    report = report_of("bad_unwind_information")
    expect_lost(report, "lose", 70, 100)
    assert len({site.functions[2] for site in report.sites}) == 7


def test_unusual_frames(report_of):
    report = report_of("unusual_frames")
    [aligned] = report.through("with_aligned_frame")
    assert aligned.functions[3] == "call_aligned_frame" and "main" in aligned.functions
    [deep] = report.through("recurse")
    assert deep.functions[2:] == ["recurse"] * 62


def test_seccomp_filter_is_obeyed(start):
    assert start("sandboxed", report="off", sample="512K").stderr == ""
    assert start("sandboxed", sample="512K").stderr.count("\n") <= 1


@pytest.mark.parametrize("case", ["exits_while_allocating", "exits_while_unsharing"])
def test_exit_from_a_handler_inside_gleaner(start, tmp_path, case):
    for _ in range(30):
        start(case, sample="1G")
        assert Report(tmp_path / "report.json")["pid"] > 0
