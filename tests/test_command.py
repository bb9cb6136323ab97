"""`gleaner run`, `trace` and `doctor`."""
# needs: gcc

import gzip
import json
import os
import re
import shutil
import signal
import sys

import pytest

from harness import (BUILD, COMMAND, LIBRARY, MIB, PRELOAD, SCENARIOS, START_LINE, TESTS,
                     read_trace, run)

TRACES = TESTS / "traces"
HOUR = 3600 * 10**9
LEAKER = [SCENARIOS, "leak_and_ask", 0, 4, 0]


def gleaner(*words, environment=None, check=True):
    return run([COMMAND, *words], environment, check=check)


def complaint(*words, status=2):
    result = gleaner(*words, check=False)
    assert (result.status, result.stdout) == (status, "")
    return result.stderr


def test_version_is_the_librarys():
    version = gleaner("--version").stdout.split()[1]
    assert f"version {version}," in gleaner("run", "--trace", "/bin/true").stderr


@pytest.mark.parametrize("words, message", [
    (["reprot", "leaks.json"], '"reprot" is not a command'), (["./server"], "gleaner run --"),
    (["trace", "log", "--\x1b[2J"], r"--\x1b[2J; see `gleaner trace --help`"),
    (["trace", "-f", "xml", "log"], "--format takes text|json"),
    (["report", "--top", "9" * 30, "leaks.json"], "--top takes a whole number"),
])
def test_mistake_in_the_arguments_gets_one_line(words, message):
    [line] = complaint(*words).splitlines()
    assert line.startswith("gleaner: ") and message in line


# gleaner run


@pytest.mark.parametrize("options", [
    ["--trace", "--mode", "report", "--"], ["--mode=Report", "--trace"],
    ["--trace", "on", "--mode", "park", "--mode", "report"],
])
def test_run_passes_its_options_to_the_library(options):
    result = gleaner("run", *options, SCENARIOS, "leak_and_ask", 0, 4, 1)
    (cycle,), others = read_trace(result.stderr)
    assert others == [] and START_LINE.match(result.stderr)["mode"] == "report"
    assert float(cycle["leaked"]) > 3 and float(cycle["parked"]) == 0


def test_run_has_a_flag_for_every_variable():
    names = re.findall(r"(?m)^\| `GLEANER_(\w+)`", run([BUILD / "tools/option-table"]).stdout)
    flags = re.findall(r"(?m)^  --([\w-]+)", gleaner("run", "--help").stdout)
    assert names and {name.lower().replace("_", "-") for name in names} <= set(flags)


@pytest.mark.parametrize("options, message", [
    (["--mode", "prak"], "park, reclaim"), (["--period=5"], "its unit"),
    (["--mdoe", "off"], "mdoe"), (["--trace", "jsn"], "json"), (["--log", ""], "--log"),
    (["--pause"], "--pause"),
])
def test_run_checks_options_before_the_program_starts(options, message):
    assert message in complaint("run", *options, "--", "echo", "started", status=125)


def test_run_leaves_the_programs_arguments_alone():
    words = ["--help", "--", "", "[a,b]", "++", "{}", "stats", "--mode", "a b"]
    assert gleaner("run", "printf", "%s\n", *words).stdout.splitlines() == words


def test_run_becomes_the_program():
    script = f"echo $$; exec {COMMAND} run sh -c 'echo $$; ls /proc/$$/fd; exit 7'"
    result = run(["sh", "-c", script], check=False)
    outer, inner, *descriptors = result.stdout.split()
    assert (result.status, inner, descriptors) == (7, outer, ["0", "1", "2"])
    assert gleaner("run", "sh", "-c", "kill $$", check=False).status == -signal.SIGTERM


def test_run_keeps_other_preloads_and_comes_first_once():
    others = {"LD_PRELOAD": f"libm.so.6 {LIBRARY}:libz.so.1"}
    seen = gleaner("run", "printenv", "LD_PRELOAD", environment=others).stdout
    assert seen == f"{LIBRARY.resolve()}:libm.so.6:libz.so.1\n"


def test_installed_command_finds_its_library_after_a_move(tmp_path):
    run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path])
    (command,) = tmp_path.glob("**/bin/gleaner")
    (library,) = tmp_path.glob("**/libgleaner.so")
    assert run([command, "run", "printenv", "LD_PRELOAD"]).stdout == f"{library}\n"
    library.unlink()
    for words, status in [(["run", "true"], 125), (["doctor"], 2)]:
        result = run([command, *words], check=False)
        assert result.status == status and "cannot find libgleaner.so" in result.stderr


@pytest.mark.parametrize("name", ["my tools", "a:b", "$LIB"])
def test_run_works_from_a_folder_that_the_loader_cannot_name(tmp_path, name):
    (tmp_path / name).mkdir()
    shutil.copy(LIBRARY, tmp_path / name)
    command = [shutil.copy(COMMAND, tmp_path / name), "run", *LEAKER]
    cache = tmp_path / "cache"
    result = run(command, {"XDG_CACHE_HOME": str(cache)})
    assert result.stderr == "" and result.reports()[-1]["parked"] > 0
    next(cache.iterdir()).chmod(0o777)
    assert "XDG_CACHE_HOME" in run(command, {"XDG_CACHE_HOME": str(cache)}, check=False).stderr


def compile_program(folder, *flags):
    (folder / "main.c").write_text('int puts(); char* getenv();\nint main() { return puts('
                                   'getenv("LD_PRELOAD") ? "preloaded" : "bare") < 0; }\n')
    run(["gcc", "-w", "-o", folder / "program", folder / "main.c", *flags])
    return folder / "program"


def write_script(path, text):
    path.write_bytes(text.encode())
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("flag", ["--report", "--log"])
def test_run_writes_over_no_program_when_a_file_name_is_forgotten(tmp_path, flag):
    wrapper = write_script(tmp_path / "wrapper", '#!/bin/sh\nexec "$@"\n')
    assert "is a program" in complaint("run", "--trace", flag, wrapper, "true", status=125)
    assert wrapper.read_text() == '#!/bin/sh\nexec "$@"\n'


def test_run_explains_a_static_program_also_behind_scripts(tmp_path):
    program = compile_program(tmp_path, "-static")
    result = gleaner("run", program)
    assert "statically linked" in result.stderr and result.stdout == "preloaded\n"
    inner = write_script(tmp_path / "inner", "#!/usr/bin/env -S A=1 program -x\n")
    outer = write_script(tmp_path / "outer", f"#! {inner}\n")
    result = gleaner("run", "--strict", "outer", environment={"PATH": str(tmp_path)}, check=False)
    assert result.status == 125 and f"{program}, which runs {outer}, is static" in result.stderr


def test_run_keeps_the_library_out_of_a_program_for_musl(tmp_path):
    loader = tmp_path / "ld-musl-x86_64.so.1"
    loader.symlink_to("/lib64/ld-linux-x86-64.so.2")
    program = compile_program(tmp_path, f"-Wl,--dynamic-linker={loader}")
    result = gleaner("run", program)
    assert "musl" in result.stderr and result.stdout == "bare\n"
    loader.unlink()
    assert f"{loader} is missing" in complaint("run", program, status=127)


def test_run_explains_a_32_bit_program(tmp_path):
    (tmp_path / "start.c").write_text("void _start(void) {}\n")
    run(["gcc", "-m32", "-nostdlib", "-o", tmp_path / "program", tmp_path / "start.c"])
    assert "32-bit" in complaint("run", "--strict", tmp_path / "program", status=125)


def test_run_explains_a_program_with_its_own_malloc():
    assert "own malloc" in complaint("run", "--strict", PRELOAD / "own_malloc", status=125)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_run_explains_set_user_id_only_where_it_changes_the_user(tmp_path):
    program = compile_program(tmp_path)
    program.chmod(0o4755)
    assert gleaner("run", "--strict", program).stdout == "preloaded\n"
    os.chown(program, 61001, 0)
    program.chmod(0o4755)
    result = gleaner("run", program)
    assert ("set-user-id" in result.stderr) == (result.stdout == "bare\n")


def test_run_tells_why_a_program_does_not_start(tmp_path):
    assert "name a program" in complaint("run", "--trace", status=125)
    assert "No such file" in complaint("run", "no-such-program", status=127)
    assert "Permission denied" in complaint("run", tmp_path, status=126)
    script = write_script(tmp_path / "script", "#!/bin/sh\r\n")
    assert "Windows line ends" in complaint("run", script, status=127)


# gleaner trace


def summary(*paths):
    result = gleaner("trace", "--format", "json", *paths)
    assert result.stderr == ""
    return json.loads(result.stdout)


def without_sources(found):
    return [{key: value for key, value in process.items() if key != "source"}
            for process in found["processes"]], found["warnings"]


def text_cycle(number, leaked=10, stop="0.50", live=64, start=None):
    return (f"gc {number} @{start or number * 60}.000s 1%: 0+40+0.10 ms clock, 0+0/600/0+0.20 ms "
            f"cpu, 130->134->{live} MB, 132 MB goal, 1 MB stacks, 2 MB globals, 2 P, {leaked}.0 MB "
            f"leaked, {leaked}.0 MB parked, 1 dirty pages, barrier uffd, {stop} ms longest stop, "
            "35 ms sweep\n")


def json_cycle(number, **changes):
    return json.dumps({
        "gleaner_trace": 1, "event": "cycle", "pid": 7, "time_us": 10**15 + number * 60 * 10**6,
        "number": number, "trigger": "growth", "barrier": "uffd", "start_ns": number * HOUR // 60,
        "longest_stop_ns": 1000, "cpu_ns": 10**6, "live": 64 * MIB, "leaked": 10 * MIB,
        "parked": 10 * MIB, "disk": number * 10 * MIB, "disk_limit": 1 << 40,
    } | changes) + "\n"


@pytest.fixture
def save(tmp_path):
    def save(content, name="log"):
        content = content if isinstance(content, bytes) else "".join(content).encode()
        (tmp_path / name).write_bytes(content)
        return tmp_path / name
    return save


def test_trace_reads_the_released_text_format():
    found = summary(TRACES / "text-0.1.log")
    (process,) = found["processes"]
    assert (process["cycles"], process["surveys"], process["over_pause_target"]) == (6, 1, 4)
    assert process["leaked_bytes"] == pytest.approx(108.2 * MIB)
    assert (process["stop_p50_ns"], process["longest_stop_ns"]) == (2_400_000, 4_900_000)
    assert process["triggers"] == {"forced": 1} and "double free" in str(found["warnings"])


def test_trace_reads_version_1_of_json():
    lines = (TRACES / "json-1.log").read_text().splitlines()
    cycles = [json.loads(line) for line in lines if '"cycle"' in line]
    (process,) = summary(TRACES / "json-1.log")["processes"]
    assert (process["pid"], process["program"], process["cycles"]) == (4999, "python3", 6)
    assert process["leaked_bytes"] == sum(cycle["leaked"] for cycle in cycles)
    assert process["cpu_ns"] == sum(cycle["cpu_ns"] for cycle in cycles)
    assert (process["disk_bytes"], process["disk_limit_bytes"]) == (cycles[-1]["disk"], 10 << 30)


def test_trace_reads_all_the_text_that_release_0_2_wrote():
    cycles, others = read_trace((TRACES / "text-0.2.log").read_text())
    found = summary(TRACES / "text-0.2.log")
    (process,) = found["processes"]
    assert (process["program"], process["mode"]) == ("shop", "park")
    assert process["cycles"] == len(cycles) > 5
    for figure in ("leaked", "parked"):
        assert process[f"{figure}_bytes"] == pytest.approx(
            sum(float(cycle[figure]) for cycle in cycles) * MIB)
    assert [f"gleaner: {warning}" for warning in found["warnings"]] == [others[1]]


def test_trace_reads_all_the_json_that_release_0_2_wrote():
    lines = (TRACES / "json-0.2.log").read_text().splitlines()
    events = [json.loads(line) for line in lines if line.startswith("{")]
    found = summary(TRACES / "json-0.2.log")
    assert (found["starts"], len(found["warnings"]), len(found["processes"])) == (1, 1, 2)
    for process in found["processes"]:
        cycles = [event for event in events
                  if (event["event"], event["pid"]) == ("cycle", process["pid"])]
        assert process["cycles"] == len(cycles) > 0 and process["released_bytes"] == 0
        for total, field in {"leaked_bytes": "leaked", "parked_bytes": "parked", "cpu_ns": "cpu_ns",
                             "stopped_ns": "stopped_ns", "held_back_ns": "held_ns"}.items():
            assert process[total] == sum(cycle[field] for cycle in cycles)


def test_trace_tells_what_left_the_quarantine(save):
    log = save(gleaner("run", "--trace", "json", "--free", "quarantine", SCENARIOS,
                       "churn_without_growth").stderr)
    (process,) = summary(log)["processes"]
    # It frees a gibibyte, in slots that are a little larger.
    assert process["released_bytes"] == pytest.approx(1100 * MIB, rel=0.1)
    assert "GiB released for reuse" in gleaner("trace", log).stdout


@pytest.mark.parametrize("form", ["1", "json"])
def test_trace_reads_what_the_library_writes_today(form, save):
    result = gleaner("run", "--trace", form, SCENARIOS, "collect_in_parent_and_child")
    processes = summary(save(result.stderr))["processes"]
    assert sorted(process["leaked_bytes"] for process in processes) == pytest.approx(
        sorted(report["leaked"] for report in result.reports()), abs=0.2 * MIB)


def each_line(wrap):
    return lambda text: "".join(wrap(line) + "\n" for line in text.splitlines()).encode()


def indent(line):
    return json.dumps(json.loads(line), indent=2, sort_keys=True) if line[0] == "{" else line


STAMP = "2027-01-02T12:00:00.123456789Z"
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-without-mark": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "copytruncate": lambda text: b"\0" * 300_000 + text.encode(),
    "syslog": each_line(lambda line: f"Jan  2 12:00:00 web1 app[7]: {line}"),
    "journal-json": each_line(lambda line: json.dumps({"__CURSOR": "s", "MESSAGE": line})),
    "docker": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "compose": each_line(lambda line: f"web-1  | {STAMP} {line}"),
    "kubernetes": each_line(
        lambda line: f"{STAMP} stderr P {line[:9]}\n{STAMP} stderr F {line[9:]}"),
    "unfinished-output": each_line(lambda line: f'50% {{"gc 1": {line}'),
    "trailing-spaces": each_line(lambda line: f"{line}  "),
    "jq": each_line(indent),
}


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("name", ["text-0.1.log", "json-1.log"])
def test_trace_reads_a_log_however_it_was_saved(name, how, save):
    saved = save(SAVED_AS[how]((TRACES / name).read_text()))
    assert without_sources(summary(saved)) == without_sources(summary(TRACES / name))


def test_trace_gives_rates_and_percentiles(save):
    lines = [text_cycle(n, leaked=10 if n <= 75 else 30, stop=n) for n in range(1, 101)]
    lines.append("gleaner: cycle 101 cancelled: a thread did not stop in time\n")
    (process,) = summary(save(lines))["processes"]
    assert process["leak_bytes_per_hour"] == 15 * 60 * MIB
    assert process["recent_leak_bytes_per_hour"] == 30 * 60 * MIB
    assert [process[f"stop_p{rank}_ns"] for rank in (50, 90, 99)] == [50e6, 90e6, 99e6]
    assert process["cpu_share"] == pytest.approx(0.01, rel=0.001)
    assert process["cancellations"] == {"a thread did not stop in time": 1}
    text = run(["sh", "-c", f"{COMMAND} trace - <{save(lines)}"]).stdout
    assert "900 MiB an hour" in text and "p99 99.0 ms" in text


def test_trace_that_starts_late_gives_the_same_rate_and_the_time_left(save):
    lines = [json_cycle(number, disk_limit=6600 * MIB) for number in range(41, 61)]
    (process,) = summary(save(lines))["processes"]
    assert process["leak_bytes_per_hour"] == 600 * MIB
    assert process["until_disk_limit_ns"] == pytest.approx(10 * HOUR)


@pytest.mark.parametrize("cycle", [text_cycle, json_cycle])
def test_trace_joins_rotated_logs_in_any_order(cycle, save):
    lines = [cycle(number) for number in range(1, 61)]
    pieces = [save(lines[40:], "log"), save(lines[20:40], "log.1"),
              save(gzip.compress("".join(lines[:20]).encode()), "log.2.gz")]
    assert summary(*pieces, pieces[0]) == summary(save(lines, "whole"))


def test_trace_tells_processes_apart(save):
    def leaks(lines):
        return [process["leaked_bytes"] // MIB for process in summary(save(lines))["processes"]]

    assert leaks(json_cycle(n, pid=pid, leaked=pid * MIB) for n in (1, 2)
                 for pid in (3, 4)) == [8, 6]
    assert leaks(json_cycle(n) for n in (1, 2, 3, 1, 2)) == [30, 20]
    assert leaks(text_cycle(n + ahead, leaked=size) for n in (1, 2, 3)
                 for ahead, size in ((0, 1), (50, 2))) == [6, 3]
    assert leaks(f"{name} | {text_cycle(n, leaked=size)}" for n in (1, 2)
                 for name, size in (("web", 5), ("db", 1))) == [10, 2]


@pytest.mark.parametrize("words, changes", [
    ("GLEANER_SPILL_LIMIT", lambda n: {"disk_limit": 500 * MIB}),
    ("now that the disk limit", lambda n: {"disk": MIB, "disk_limit": MIB, "parked": 0}),
    ("gleaner doctor", lambda n: {"parked": 0, "disk": 0}),
    ("do not use GLEANER_MODE=reclaim", lambda n: {"returned_blocks": 3}),
    ("Reachable memory grows by 600 MiB", lambda n: {"live": n * 10 * MIB}),
    ("GLEANER_PERCENT", lambda n: {"cpu_ns": 20 * 10**9}),
    ("GLEANER_MEMORY_LIMIT", lambda n: {"cpu_ns": 20 * 10**9, "trigger": "memory_limit"}),
    ("unset GLEANER_BARRIER", lambda n: {"barrier": "none", "over_pause_target": True}),
    ("faster disk", lambda n: {"held_ns": 20 * 10**9}),
    ("because of a reason", lambda n: {"cancelled": "of a reason"} if n % 2 else {}),
])
def test_trace_advises_only_where_there_is_cause(words, changes, save):
    def advice(changes):
        lines = [json_cycle(number, **changes(number)) for number in range(1, 21)]
        return " ".join(summary(save(lines))["processes"][0]["advice"])

    assert words in advice(changes) and words not in advice(lambda n: {})


@pytest.mark.parametrize("content, message", [
    (b"", "is empty"), (b"hello\n", "no line of gleaner's"), (b"\x7fELF\2\1\1\0\0", "is not text"),
    (b"\xfd7zXZ\0", "xzcat"), (b"\x1f\x8b\x08" + b"\xff" * 99, "damaged gzip"),
    (json_cycle(1, gleaner_trace=2, live="changed"), "version above 1"),
    (json_cycle(1)[:90], "cut short"), (text_cycle(1)[:90], "cut short"),
    (json_cycle(1, leaked=-1), "changed"), (text_cycle(1, leaked="9" * 30), "changed"),
    (text_cycle(1).split(", 10.0")[0], "Go program"),
], ids=range(11))
def test_trace_names_what_is_wrong_with_a_file(content, message, save):
    assert message in complaint("trace", save(content))


def test_trace_names_a_missing_file_a_folder_and_a_report(tmp_path):
    assert "No such file" in complaint("trace", tmp_path / "absent")
    assert "Is a directory" in complaint("trace", tmp_path)
    gleaner("run", "--report", tmp_path / "report", *LEAKER)
    assert "gleaner report" in complaint("trace", tmp_path / "report")


def test_trace_says_what_it_left_out(save):
    lines = [json_cycle(1, added=[{}]), json_cycle(2)[:50] + "\n", json_cycle(3),
             json_cycle(4, event="novel")]
    result = gleaner("trace", save(lines))
    assert "1 line cut short or changed, from line 2" in result.stderr
    assert "1 event of a kind" in result.stderr and re.search("Missing +1 ", result.stdout)


def test_trace_without_cycles_says_why(save):
    log = save(gleaner("run", "--trace", "/bin/true").stderr)
    assert "ran no cycle" in gleaner("trace", log).stdout


def test_trace_sends_no_control_character_to_the_terminal(save):
    evil = "\x1b[2J\u202e\x9b"
    lines = [json_cycle(1, cancelled=evil, trigger=evil), json_cycle(2, barrier=evil),
             f"gleaner: {evil}\n"]
    text = gleaner("trace", save(lines)).stdout
    assert text.count(r"\x1b[2J") == 4 and text.isascii() and "\x1b" not in text


@pytest.mark.parametrize("name", ["text-0.1.log", "json-1.log"])
def test_trace_exports_nested_slices_and_counters(name, tmp_path):
    for _ in range(2):
        gleaner("trace", TRACES / name, "--perfetto", tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices if event["args"]] == ["survey"] + ["cycle"] * 5
    cycle_end = phase_end = 0
    for event in slices:
        start, end = event["ts"], event["ts"] + event["dur"]
        assert isinstance(end, int) and start <= end
        if event["args"]:
            assert cycle_end <= start
            cycle_end, phase_end = end, start
        else:
            assert phase_end <= start and end <= cycle_end
            phase_end = end
    leaked = [event["args"]["MiB"] for event in events if event["name"] == "leaked"]
    total = summary(TRACES / name)["processes"][0]["leaked_bytes"]
    assert leaked[-1] == pytest.approx(total / MIB, abs=0.01)


def test_export_replaces_no_log(save):
    log = save(text_cycle(1))
    assert "another name" in complaint("trace", "--perfetto", log, TRACES / "json-1.log")
    assert log.read_text() == text_cycle(1)


# gleaner doctor

# It runs its arguments under a filter that fails userfaultfd, as Docker's does.
WITHOUT_USERFAULTFD = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 323), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def findings(result):
    return {line[6:24].strip(): (line[:6].strip(), line[24:])
            for line in result.stdout.splitlines()[1:]}


def test_doctor_names_the_barrier_that_a_program_gets(tmp_path):
    seen = findings(gleaner("doctor", "--log", tmp_path / "log", "--report", "/no/such/report"))
    assert seen["log file"][0] == "ok" and "cannot write to /no/such" in seen["report file"][1]
    (cycle,), _ = read_trace(gleaner("run", "--trace", *LEAKER).stderr)
    assert "the one in use" in seen[f"barrier {cycle['barrier']}"][1]
    assert {seen[name][0] for name in ("spill directory", "call stacks", "live channel")} == {"ok"}


def test_start_up_line_tries_no_barrier_under_a_filter():
    fatal = WITHOUT_USERFAULTFD.replace("0x50001", "0x80000000")
    result = run([sys.executable, "-c", fatal, COMMAND, "run", "--trace", "/bin/true"])
    assert START_LINE.match(result.stderr)["barrier"] == "auto"


def test_doctor_tells_why_a_barrier_does_not_work():
    command = [sys.executable, "-c", WITHOUT_USERFAULTFD, COMMAND, "doctor"]
    seen = findings(run(command))
    assert seen["barrier uffd"][0] == "note" and "refused" in seen["barrier uffd"][1]
    assert "the one in use" in seen["barrier mprotect"][1]
    assert run([*command, "--barrier", "uffd"], check=False).status == 1


@pytest.mark.parametrize("directory, why", [("/dev/shm", "memory"), ("/no/such", "no such file")])
def test_doctor_faults_a_spill_directory_only_if_it_is_needed(directory, why):
    result = gleaner("doctor", "--spill-dir", directory, check=False)
    grade, text = findings(result)["spill directory"]
    assert (result.status, grade) == (1, "FAULT") and why in text
    gleaner("doctor", "--spill-dir", directory, "--mode", "reclaim")


def test_doctor_faults_a_misspelt_setting():
    result = gleaner("doctor", environment={"GLEANER_MDOE": "off"}, check=False)
    grade, text = findings(result)["settings"]
    assert (result.status, grade) == (1, "FAULT") and "GLEANER_MODE" in text


def test_doctor_notes_that_libunwind_is_missing():
    if run(["unshare", "-rm", "true"], check=False).status != 0:
        pytest.skip("needs a mount namespace")
    hide = "for path in /usr/lib*/*/libunwind-*.so.8; do mount --bind /dev/null $path; done"
    result = run(["unshare", "-rm", "sh", "-c", f"{hide}; exec {COMMAND} doctor"])
    grade, text = findings(result)["call stacks"]
    assert grade == "note" and "libunwind" in text
