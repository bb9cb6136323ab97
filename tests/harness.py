"""Runs a program, with or without gleaner, under a time limit and a memory cap."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
BUILD = ROOT / os.environ.get("BUILD_DIR", "build")
LIBRARY = BUILD / "libgleaner.so"
COMMAND = BUILD / "gleaner"
PRELOAD = BUILD / "tests/preload"
SCENARIOS = PRELOAD / "scenarios"
MIB = 1 << 20
# Time limits only end a run that hangs. On an emulated CPU they are this many times longer.
SLOWDOWN = int(os.environ.get("SLOWDOWN", 1))

# In reclaim a block that was wrongly taken for a leak must show.
MODES = {"park": {"mode": "park"}, "reclaim": {"mode": "reclaim", "poison": 1, "verify": 1}}

NUMBER = r"\d+(?:\.\d+)?"
TRACE_LINE = re.compile(
    rf"gc (?P<number>\d+) @(?P<start>\d+\.\d{{3}})s \d+%: "
    rf"(?P<clock>{NUMBER}\+{NUMBER}\+{NUMBER}) ms clock, "
    rf"{NUMBER}\+{NUMBER}/{NUMBER}/{NUMBER}\+{NUMBER} ms cpu, "
    r"(?P<heap>\d+)->\d+->(?P<live>\d+) MB, \d+ MB goal, \d+ MB stacks, \d+ MB globals, \d+ P"
    r"(?P<forced> \(forced\))?"
    rf", (?P<leaked>{NUMBER}) MB leaked, (?P<parked>{NUMBER}) MB parked, \d+ dirty pages, "
    rf"barrier (?P<barrier>\w+), {NUMBER} ms longest stop, (?P<sweep>{NUMBER}) ms sweep"
    r"(?:, \d+ blocks returned)?(?P<survey>, survey only)?(?:, over pause target)?"
)

START_LINE = re.compile(
    r"gleaner: active in process (?P<pid>\d+), version \S+, mode (?P<mode>\w+), "
    r"barrier (?P<barrier>\w+), program (?P<program>.*)"
)


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    def reports(self):
        """The lines of `name=number` pairs that the workloads in preload/growth.cpp print."""
        return [
            {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}
            for line in self.stdout.splitlines()
        ]


def read_trace(text):
    """Splits gleaner's output into cycles, as matches, and all other lines but start-up lines."""
    lines = [(TRACE_LINE.fullmatch(line), line) for line in text.splitlines()
             if not START_LINE.fullmatch(line)]
    return [match for match, _ in lines if match], [line for match, line in lines if not match]


def settings(library, **options):
    return {"LD_PRELOAD": str(library)} | {
        f"GLEANER_{name.upper()}": str(value) for name, value in options.items()
    }


def resident_bytes(pid):
    """Of a process and all its descendants. A limit set with ulimit would change the test."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGESIZE") + sum(map(resident_bytes, children))


def whereabouts(pid):
    """What each thread of a stalled process is doing, as far as we may ask."""
    lines = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        for name in ("comm", "syscall", "stack"):
            with contextlib.suppress(OSError):
                lines.append((task / name).read_text())
    return "".join(lines)


def supervise(process, timeout, memory_cap):
    """Waits for the process to end, and says what limit it broke if it does not."""
    deadline = time.monotonic() + timeout
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.monotonic() > deadline:
            return f"still running after {timeout} s\n{whereabouts(process.pid)}"
        if resident_bytes(process.pid) > memory_cap:
            return f"over the cap of {memory_cap // MIB} MiB"
        time.sleep(0.01)
    return None


def environment_with(variables):
    return {
        name: value for name, value in os.environ.items()
        if not name.startswith("GLEANER_") and name not in ("LD_PRELOAD", "WRAP")
    } | variables


def run(command, environment=None, *, cwd=None, check=True, timeout=40, memory_cap=1024 * MIB):
    """Runs in an empty directory and a process group of its own, and leaves neither behind."""
    __tracebackhide__ = True
    command = [str(word) for word in command]
    environment = environment or {}
    with (
        tempfile.TemporaryDirectory() as empty,
        tempfile.TemporaryFile("a+", errors="replace") as stdout,
        tempfile.TemporaryFile("a+", errors="replace") as stderr,
    ):
        process = subprocess.Popen(
            command, env=environment_with(environment), cwd=cwd or empty,
            stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True,
        )
        try:
            problem = supervise(process, timeout * SLOWDOWN, memory_cap)
        finally:
            # The leader is not reaped yet, so its id cannot have passed to another process.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        result = Result(process.returncode, stdout.read(), stderr.read())
    if not problem and check and result.status != 0:
        status = result.status
        problem = f"exit status {status}" if status > 0 else signal.strsignal(-status)
    if problem:
        words = [f"{name}='{value}'" for name, value in environment.items()] + command
        output = f"{result.stdout[-2000:]}{result.stderr[-2000:]}"
        pytest.fail(f"{problem}\n{output}\n{' '.join(words)}", pytrace=False)
    return result


def run_scenario(name, *arguments, check=True, cwd=None, timeout=40, memory_cap=1024 * MIB,
                 **options):
    """Runs a program of preload/ on gleaner. The other keywords are GLEANER_ options."""
    __tracebackhide__ = True
    return run([SCENARIOS, name, *arguments], settings(LIBRARY, **options), check=check, cwd=cwd,
               timeout=timeout, memory_cap=memory_cap)
