"""gleaner beside other allocators, debuggers, core dumps and a full disk."""

# needs: libmimalloc2.0 libtcmalloc-minimal4

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from harness import (LIBRARY, MIB, MODES, PRELOAD, ROOT, SCENARIOS, read_trace, run,
                     run_scenario, settings)

each_mode = pytest.mark.parametrize("mode", MODES)
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]


def preloaded(name, **options):
    """A command line that preloads gleaner into the scenario and not into the tool before it."""
    words = [f"{key}={value}" for key, value in settings(LIBRARY, **options).items()]
    return ["/usr/bin/env", *words, SCENARIOS, name]


def test_sandbox_is_asked_about_every_call_that_gleaner_makes():
    sources = "".join(path.read_text() for folder in ("lib", "scanner", "interpose")
                      for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp"))
    made = set(re.findall(r"(?:os::|[^\w:])call\(\s*SYS_(\w+)", sources))
    listed = set(re.findall(r"(?:kOptional|kEssential), SYS_(\w+)",
                            (ROOT / "scanner/sandbox.cpp").read_text()))
    assert "getdents64" in made and made - listed <= {"munmap", "futex"}


def test_executable_with_its_own_malloc_is_told_that_gleaner_is_inactive():
    result = run([PRELOAD / "own_malloc"], settings(LIBRARY, stress=1, mode="reclaim"))
    assert result.stdout == run([PRELOAD / "own_malloc"]).stdout == "from libc aligned 1\n"
    assert re.fullmatch(r"gleaner: .*inactive.*\n", result.stderr)


@each_mode
def test_program_linked_with_jemalloc(barrier, mode):
    run([PRELOAD / "jemalloc_user"])
    result = run([PRELOAD / "jemalloc_user"],
                 settings(LIBRARY, stress=1, trace=1, barrier=barrier, **MODES[mode]))
    cycles, others = read_trace(result.stderr)
    assert others == []
    assert sum(float(cycle["leaked"]) for cycle in cycles) > 5


def test_nothrow_new_in_a_program_linked_with_jemalloc():
    command = ["/usr/bin/time", "-f", "%M", "env", f"LD_PRELOAD={LIBRARY}"]
    peak_kib = run([*command, PRELOAD / "jemalloc_new_user"]).stderr
    assert int(peak_kib) * 1024 < 16 * MIB


@pytest.mark.parametrize("allocator", ["libtcmalloc_minimal.so.4", "libmimalloc.so.2"])
def test_blocks_cross_to_and_from_another_allocator(allocator):
    for preloads in (allocator, f"{LIBRARY}:{allocator}"):
        command = ["/usr/bin/time", "-f", "%M", "env", f"LD_PRELOAD={preloads}", "GLEANER_MODE=off"]
        assert int(run([*command, PRELOAD / "mixing_user"]).stderr) * 1024 < 24 * MIB


HOSTILE_LOGS = {
    "full_pipe": """
reader, writer = os.pipe()
os.set_inheritable(reader, True)
os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
""",
    "closed_pipe": """
reader, writer = os.pipe()
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
""",
    "terminal_that_stops_background_jobs": """
master, writer = os.openpty()
fcntl.ioctl(writer, termios.TIOCSCTTY, 0)
modes = termios.tcgetattr(writer)
modes[3] |= termios.TOSTOP
termios.tcsetattr(writer, termios.TCSANOW, modes)
if os.fork() != 0:
    os._exit(os.waitpid(-1, os.WUNTRACED)[1] != 0)
os.setpgid(0, 0)
""",
}


@pytest.mark.parametrize("log", HOSTILE_LOGS)
def test_line_from_a_programs_thread_neither_holds_it_up_nor_ends_it(log):
    """The start-up line is one."""
    script = (f"import fcntl, os, signal, termios\n{HOSTILE_LOGS[log]}\nos.dup2(writer, 2)\n"
              f"os.execve('/bin/true', ['true'], {settings(LIBRARY, trace=1)})")
    run([sys.executable, "-S", "-c", script], timeout=10)


def test_trace_never_goes_to_a_socket_that_took_descriptor_two(barrier):
    result = run_scenario("descriptor_two_becomes_a_socket", stress=1, trace=1, barrier=barrier)
    cycles, _ = read_trace(result.stderr)
    assert cycles


def test_trace_goes_only_to_a_file_that_took_descriptor_two_on_purpose():
    run_scenario("descriptor_two_becomes_a_file", trace=1)


@each_mode
def test_under_strace(barrier, mode):
    command = preloaded("read_into_the_heap", stress=1, barrier=barrier, **MODES[mode])
    assert run(["strace", "-f", "-o", "/dev/null", *command]).stderr == ""


@each_mode
def test_under_gdb(barrier, mode):
    """gdb stops at each signal that it is shown, so gleaner must show it none."""
    command = preloaded("read_into_the_heap", stress=1, barrier=barrier, **MODES[mode])
    result = run([*GDB, "-ex", "run", "--args", *command])
    assert "exited normally" in result.stdout, result.stdout[-1000:] + result.stderr[-1000:]


def test_core_is_small_and_shows_the_faulting_instruction(barrier, tmp_path):
    if re.match(r"[|/@]", Path("/proc/sys/kernel/core_pattern").read_text()):
        pytest.skip("kernel.core_pattern sends cores elsewhere")
    result = run_scenario("dump_core", stress=1, barrier=barrier, cwd=tmp_path, check=False)
    assert result.status == -signal.SIGSEGV, result.stderr
    (core,) = tmp_path.iterdir()
    size = core.stat().st_size
    place = run([*GDB, "-ex", "backtrace 1", SCENARIOS, core]).stdout
    core.unlink()
    assert size < 256 * MIB
    assert re.search(r"(?m)^#0 .*crash_here", place), place


@pytest.mark.skipif(os.geteuid() != 0 or not Path("/dev/loop-control").exists(),
                    reason="needs root and loop devices")
def test_disk_that_fills_loses_nothing_and_warns_once(tmp_path):
    """The mount and its loop device go with the private namespace."""
    image = tmp_path / "image"
    run(["/usr/sbin/mkfs.ext4", "-q", "-b", 4096, "-O", "^has_journal", image, "12M"])
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "--mount", "sh", "-c", 'mount -o loop image disk && exec "$@"', "sh"]
    command = preloaded("leak_past_the_spill_limit", spill_dir=tmp_path / "disk", spill_limit="1G")
    result = run([*mounted, *command, 12 * MIB], cwd=tmp_path)
    assert re.fullmatch(r"gleaner: .*no space left.*GLEANER_SPILL_DIR.*\n", result.stderr)


HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage"
MACHINES = {
    "huge_pages_always": {f"{HUGE_PAGES}/enabled": "always"},
    "huge_pages_never": {f"{HUGE_PAGES}/enabled": "never"},
    "pages_of_16_and_64_kib": {f"{HUGE_PAGES}/hugepages-{size}kB/enabled": "always"
                               for size in (16, 64)},
    "strict_overcommit": {"/proc/sys/vm/overcommit_memory": "2"},
}


@pytest.fixture(params=MACHINES)
def machine(request):
    if request.config.getoption("markexpr") != "own_machine":
        pytest.skip("changes the whole machine, so it runs only with -m own_machine")
    wanted = {Path(path): value for path, value in MACHINES[request.param].items()}
    if not all(path.exists() for path in wanted):
        pytest.skip("this kernel has no such setting")
    # A file that lists choices has the present one in brackets.
    before = {path: re.sub(r".*\[(.*)\].*", r"\1", path.read_text()) for path in wanted}
    try:
        for path, value in wanted.items():
            path.write_text(value)
        yield
    finally:
        for path, value in before.items():
            path.write_text(value)


@pytest.mark.own_machine
@each_mode
def test_on_a_machine_with_other_settings(machine, barrier, mode):
    for name in ("leaks_of_every_size_leave", "read_into_the_heap", "children_collect_too"):
        result = run_scenario(name, stress=1, barrier=barrier, **MODES[mode])
        assert (result.stdout, result.stderr) == ("", "")
