"""The live channel: `gleaner stats`, `top` and `collect` against running processes."""
# soak needs: prometheus

import contextlib
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness import COMMAND, LIBRARY, MIB, ROOT, environment_with, run, settings

FIELDS = re.findall(r"uint64_t (\w+);", (ROOT / "include/gleaner.h").read_text())
ALICE, BOB, NOBODY = 61001, 61002, 65534
STATISTICS, COLLECT, REPORT = range(3)
DONE, REFUSED, NOT_UNDERSTOOD = range(3)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be several users")

# It evaluates each line that it reads, and so grows only when told to.
PUPPET = """
import ctypes, os, socket, struct, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
libc.strdup.restype = None
kept = []

def leak(mebibytes):
    for _ in range(mebibytes * 1024):
        libc.strdup(b"x" * 999)

def own_stats(count):
    fields = (ctypes.c_uint64 * count)()
    libc.gleaner_read_stats(fields, ctypes.c_size_t(8 * count))
    return list(fields)

def punish_call(number):
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7fff0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return libc.prctl(38, 1, 0, 0, 0), libc.prctl(22, 2, program, 0, 0)

def connect(name):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.connect(name)
    return client

for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


def as_user(user):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []


class Puppet:
    def __init__(self, process):
        self.process = process
        self.pid = int(self.do("os.readlink('/proc/self')"))

    def do(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], 30)[0], f"stuck in {expression}"
        return eval(self.process.stdout.readline())

    def socket_name(self):
        listing = Path(f"/proc/{self.pid}/net/unix").read_text()
        return "\0" + re.search(rf"@(gleaner/{self.pid}/\w+)", listing)[1]

    def connect(self):
        client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        client.settimeout(30)
        client.connect(self.socket_name())
        return client


class Stage:
    """A copy of the product that every user can run, and the processes started from it."""

    def __init__(self, folder, exits):
        os.chmod(folder, 0o755)
        self.library = shutil.copy(LIBRARY, folder)
        self.command = shutil.copy(COMMAND, folder)
        self.exits = exits

    def start(self, *, user=None, wrap=(), collector=True, **options):
        variables = [f"{name}={value}" for name, value in settings(self.library, **options).items()]
        process = self.exits.enter_context(subprocess.Popen(
            [*as_user(user), *wrap, "env", *variables, sys.executable, "-S", "-c", PUPPET],
            env=environment_with({}), cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            text=True, start_new_session=True))
        self.exits.callback(self.end, process)
        puppet = Puppet(process)
        if collector:
            puppet.do("leak(2), libc.gleaner_collect()")
        return puppet

    @staticmethod
    def end(process):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)

    def ask(self, *words, user=None, check=True):
        return run([*as_user(user), self.command, *words], check=check, cwd="/")

    def stats(self, puppet, user=None):
        return json.loads(self.ask("stats", "-f", "json", puppet.pid, user=user).stdout)

    def complaint(self, *words, user=None):
        result = self.ask(*words, user=user, check=False)
        assert (result.status, result.stdout) == (2, "")
        return result.stderr


@pytest.fixture
def stage():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as exits:
        yield Stage(folder, exits)


@pytest.fixture
def namespaces():
    if run([*as_user(ALICE if os.geteuid() == 0 else None), "unshare", "-Urn", "true"],
           check=False, cwd="/").status != 0:
        pytest.skip("user namespaces are not allowed here")


def await_that(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def status_of(reply):
    return struct.unpack_from("II", reply)[1]


def test_stats_are_those_that_the_program_sees(stage):
    puppet = stage.start(spill_limit="1G")
    own = dict(zip(FIELDS, puppet.do(f"own_stats({len(FIELDS)})")))
    seen = stage.stats(puppet)
    assert (seen["pid"], seen["collector"], seen["mode"]) == (puppet.pid, True, "park")
    steady = [name for name in FIELDS if not re.match("heap|goal|resident|uptime", name)]
    assert {name: seen[name] for name in steady} == {name: own[name] for name in steady}
    assert (seen["cycles"], seen["forced_cycles"], seen["disk_limit_bytes"]) == (1, 1, 1 << 30)
    assert MIB < seen["disk_bytes"] <= seen["parked_bytes"] < 3 * MIB
    assert 0 < seen["heap_bytes"] < seen["heap_active_bytes"] <= seen["heap_mapped_bytes"]
    assert seen["goal_bytes"] > seen["live_bytes"] > 0
    assert 0 < seen["recent_median_stop_ns"] == seen["longest_stop_ns"] <= seen["total_stop_ns"]
    assert 0 < seen["last_cycle_ns"] < own["uptime_ns"] < seen["uptime_ns"]
    assert seen["collector_cpu_ns"] > 0 and own["resident_bytes"] > MIB
    manual = (ROOT / "docs/command.md").read_text()
    assert [name for name in FIELDS if f"`{name}`" not in manual] == []


def test_every_format_has_every_figure(stage):
    puppet, idle = stage.start(), stage.start(collector=False)
    puppet.do(r"libc.prctl(15, b'a\"\\\n\x1b[2J\xff')")
    assert len(stage.ask("stats", puppet.pid).stdout.splitlines()) == 1 + len(FIELDS)
    assert stage.stats(puppet)["program"] == r'a"\\x0a\x1b[2J\xff'
    metrics = stage.ask("stats", "-f", "prometheus", f"{puppet.pid},{idle.pid}").stdout
    assert metrics.count("# TYPE") == metrics.count(f'pid="{puppet.pid}"') == 1 + len(FIELDS)
    assert re.search(rf'(?m)^gleaner_cycles_total{{pid="{puppet.pid}",.*}} 1$', metrics)
    assert re.search(r"(?m)^gleaner_stop_seconds_total{.*} \d+\.\d{9}$", metrics)
    assert re.search(rf'(?m)^gleaner_collector_up{{pid="{idle.pid}",.*}} 0$', metrics)


@pytest.mark.soak
def test_promtool_accepts_the_metrics(stage):
    puppet, idle = stage.start(), stage.start(collector=False)
    puppet.do(r"libc.prctl(15, b'a\"\\\n\xff')")
    metrics = stage.ask("stats", "-f", "prometheus", puppet.pid, idle.pid).stdout
    assert "gleaner_leaked_bytes_total" in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)


def test_collect_runs_one_cycle_and_tells_its_result(stage):
    puppet = stage.start()
    puppet.do("leak(6)")
    told = re.search(r"(\S+) MiB leaked, (\S+) MiB parked", stage.ask("collect", puppet.pid).stdout)
    assert all(5 < float(figure) < 7 for figure in told.groups())
    assert stage.stats(puppet)["cycles"] == 2


def test_collect_tells_why_its_cycle_was_cancelled(stage):
    puppet = stage.start()
    puppet.do("__import__('resource').setrlimit(11, (0, 0))")  # No signal may be queued.
    result = stage.ask("collect", puppet.pid, check=False)
    assert result.status == 1 and re.search("cancelled: .*signal", result.stderr)
    assert stage.stats(puppet)["cancelled_cycles"] == 1


def test_report_is_fetched_and_starts_sampling(stage):
    puppet = stage.start(sample="16K")
    stage.ask("report", puppet.pid)
    puppet.do("leak(4)")
    assert "strdup" in stage.ask("report", puppet.pid).stdout


def test_top_prints_rows_into_a_pipe_and_a_screen_on_a_terminal(stage):
    puppet = stage.start()
    heading, *rows = stage.ask("top", "-n", 2, "-d", "1ms", puppet.pid).stdout.splitlines()
    assert "LEAK/HOUR" in heading and [row.split()[0] for row in rows] == [str(puppet.pid)] * 2
    screen = run(["script", "-qec", f"stty rows 24 cols 80; {COMMAND} top -n 1 {puppet.pid}",
                  "/dev/null"]).stdout
    assert screen.startswith("\x1b[H") and re.search(r"Leaked +[12]\.\d+ MiB", screen)


def test_top_ends_with_its_process(stage):
    puppet = stage.start()
    with subprocess.Popen([COMMAND, "top", "-d", "10ms", "-n", "3000", str(puppet.pid)],
                          stdout=subprocess.PIPE, text=True) as top:
        top.stdout.readline()
        puppet.process.kill()
        assert top.stdout.read().endswith("has ended\n") and top.wait() == 0


def test_it_answers_in_the_middle_of_a_cycle(stage):
    puppet = stage.start(stress=1)
    assert any(stage.stats(puppet)["in_cycle"] for _ in range(200))


def test_it_takes_no_descriptor_of_the_programs(stage):
    puppet = stage.start()
    with puppet.connect():
        assert stage.stats(puppet)["collector"]
        assert sorted(os.listdir(f"/proc/{puppet.pid}/fd")) == ["0", "1", "2"]


def test_forked_child_answers_for_itself(stage):
    parent = stage.start()
    child = parent.do("os.fork() or (leak(4), libc.gleaner_collect(), libc.pause())")
    await_that(lambda: '"cycles":2,' in stage.ask("stats", "-f", "json", child).stdout)
    assert stage.stats(parent)["cycles"] == 1


def test_process_whose_main_thread_has_exited_answers(stage):
    puppet = stage.start()
    print("threading.Thread(target=libc.pause).start(), libc.syscall(60, 0)",
          file=puppet.process.stdin, flush=True)
    await_that(lambda: "zombie" in Path(f"/proc/{puppet.pid}/status").read_text())
    seen = stage.stats(puppet)
    assert seen["cycles"] == 1 and seen["resident_bytes"] > MIB


def test_process_without_a_collector_tells_what_it_can(stage):
    puppet = stage.start(collector=False, min_growth="100M")
    puppet.do("leak(8)")
    seen = stage.stats(puppet)
    assert not seen["collector"] and "no collector" in seen["remark"]
    assert seen["resident_bytes"] > 8 * MIB and "leaked_bytes" not in seen
    if os.geteuid() == 0 or "right to trace" not in seen["remark"]:
        assert 7 * MIB < seen["heap_bytes"] < 12 * MIB and seen["goal_bytes"] == 100 * MIB
    assert "no collector" in stage.complaint("collect", puppet.pid)
    assert len(os.listdir(f"/proc/{puppet.pid}/task")) == 1


@needs_root
def test_process_in_mode_off_says_so(stage):
    assert "GLEANER_MODE is off" in stage.stats(stage.start(mode="off"))["remark"]


def test_channel_can_be_switched_off(stage):
    puppet = stage.start(live=0)
    assert f"@gleaner/{puppet.pid}/" not in Path("/proc/net/unix").read_text()
    assert "GLEANER_LIVE" in stage.stats(puppet)["remark"]


@pytest.mark.parametrize("call", [41, 46, 49, 288], ids=["socket", "sendmsg", "bind", "accept4"])
def test_filter_that_kills_for_sockets_costs_only_the_channel(stage, call):
    puppet = stage.start()
    assert puppet.do(f"punish_call({call})") == (0, 0)
    assert puppet.do("leak(2), libc.gleaner_collect(), own_stats(1)")[2] == [2]
    assert "sandbox" in stage.stats(puppet)["remark"]
    assert puppet.do("1") == 1


def test_each_wrong_process_gets_its_own_message(stage):
    assert "does not run on gleaner" in stage.complaint("stats", os.getpid())
    assert "is not a process id" in stage.complaint("stats", "nginx")
    puppet = stage.start()
    puppet.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, puppet.pid, os.WSTOPPED)
    assert "may be stopped" in stage.complaint("stats", puppet.pid)
    puppet.process.kill()
    os.waitid(os.P_PID, puppet.pid, os.WEXITED | os.WNOWAIT)
    assert "has ended" in stage.complaint("top", puppet.pid)
    puppet.process.wait()
    assert "there is no process" in stage.complaint("collect", puppet.pid)


def test_slow_and_garbled_clients_hold_nothing_up(stage):
    """[clients-never-block]"""
    puppet = stage.start()
    with contextlib.ExitStack() as clients:
        for message in [b"\0", b"stats\n", struct.pack("II", 1, 99), struct.pack("II", 99, 0),
                        b"\xff" * 60000]:
            client = clients.enter_context(puppet.connect())
            client.send(message)
            assert status_of(client.recv(999)) == NOT_UNDERSTOOD
        for command in [STATISTICS, COLLECT, REPORT] * 6:  # Fewer connections than its backlog.
            clients.enter_context(puppet.connect())
            with contextlib.suppress(BrokenPipeError):
                clients.enter_context(puppet.connect()).send(struct.pack("II", 1, command))
                with puppet.connect() as gone:
                    gone.send(struct.pack("II", 1, command))
        assert puppet.do("os.setuid(os.getuid()), leak(2)") == (None, None)
        assert "leaked" in stage.ask("collect", puppet.pid).stdout
        stage.ask("report", puppet.pid)


@needs_root
def test_only_root_and_the_same_user_are_served(stage):
    puppet = stage.start(user=ALICE)
    assert stage.stats(puppet)["cycles"] == stage.stats(puppet, user=ALICE)["cycles"] == 1
    for command in ("stats", "collect", "report"):
        assert "belongs to another user" in stage.complaint(command, puppet.pid, user=BOB)
    assert stage.stats(puppet)["cycles"] == 1
    idle = stage.start(user=ALICE, collector=False)
    assert "belongs to another user" in stage.complaint("stats", idle.pid, user=BOB)


@needs_root
def test_channel_follows_a_change_of_user(stage):
    puppet = stage.start()
    puppet.do(f"os.setgid({ALICE}), os.seteuid({ALICE})")
    assert "another user" in stage.complaint("stats", puppet.pid, user=ALICE)
    puppet.do(f"os.seteuid(0), os.setuid({ALICE})")
    statuses = [path.read_text() for path in Path(f"/proc/{puppet.pid}/task").glob("*/status")]
    assert any("gleaner-live" in status for status in statuses)
    assert all("Uid:" + f"\t{ALICE}" * 4 in status for status in statuses)
    assert stage.stats(puppet)["cycles"] == stage.stats(puppet, user=ALICE)["cycles"] == 1
    assert "another user" in stage.complaint("stats", puppet.pid, user=BOB)


@needs_root
@pytest.mark.parametrize("mapping", ["--map-root-user", "--map-current-user"])
def test_container_is_reached_from_outside(stage, namespaces, mapping):
    puppet = stage.start(user=ALICE, wrap=["unshare", mapping, "--net", "--ipc"])
    assert stage.stats(puppet)["cycles"] == stage.stats(puppet, user=ALICE)["cycles"] == 1
    assert "another user" in stage.complaint("stats", puppet.pid, user=BOB)


@needs_root
def test_process_with_other_ids_is_reached_from_outside(stage, namespaces):
    puppet = stage.start(wrap=["unshare", "--net", "--pid", "--fork", "--mount-proc"])
    outer = puppet.process.pid
    assert puppet.pid == 1
    puppet.pid = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
    assert "leaked" in stage.ask("collect", puppet.pid).stdout


@needs_root
def test_user_from_outside_a_namespace_does_not_pass_for_its_nobody(stage, namespaces):
    puppet = stage.start(user=ALICE, wrap=["unshare", f"--map-user={NOBODY}"])
    outsider = stage.start(user=BOB, collector=False)
    assert status_of(outsider.do(f"connect({puppet.socket_name()!r}).recv(999)")) == REFUSED


def test_socket_of_another_process_is_not_believed(stage):
    puppet = stage.start(live=0)
    puppet.do("threading.Thread(target=lambda: (libc.prctl(15, b'gleaner-live'), libc.pause()))"
              ".start()")
    names = Path(f"/proc/{puppet.pid}/task")
    await_that(lambda: any("gleaner-live" in name.read_text() for name in names.glob("*/comm")))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as namesake:
        namesake.bind(f"\0gleaner/{puppet.pid}/0")
        namesake.listen(1)
        namesake.settimeout(30)
        with subprocess.Popen([COMMAND, "stats", str(puppet.pid)]) as command:
            with namesake.accept()[0] as connection:
                request = connection.recv(999)
            command.kill()
    assert request == b""
