"""One Redis server on a loopback port, and what is measured of it."""

import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import redis

from limit import Limit
from traffic import LEAK, Command

TIMEOUT = 60


class Sample(NamedTuple):
    seconds: float
    resident: int
    mappings: int
    descriptors: int


class Server:
    def __init__(self, folder: Path, limit: Limit, prefix: list[str]) -> None:
        self.folder, self.limit = folder, limit
        self.samples: list[Sample] = []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = probe.getsockname()
        self.password = secrets.token_hex()
        folder.mkdir()
        (folder / "conf").write_text(
            f"bind 127.0.0.1\nport {self.address[1]}\nrequirepass {self.password}\n"
            'save ""\nlogfile log\nenable-debug-command local\n')
        defaults = {name: value for name, value in os.environ.items()
                    if not name.startswith("GLEANER_") and name != "LD_PRELOAD"}
        self.process = subprocess.Popen([*prefix, "redis-server", "./conf"], cwd=folder,
                                        env=defaults, preexec_fn=limit.enter, process_group=0)
        self.proc = Path(f"/proc/{self.process.pid}")
        self.client = redis.Redis(*self.address, password=self.password, socket_timeout=TIMEOUT)

    def connect(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                self.leaker = socket.create_connection(self.address, TIMEOUT)
                break
            except ConnectionRefusedError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        self._repeat(("AUTH", self.password), 1, b"+OK\r\n")

    def send(self, commands: list[Command]) -> list[Any]:
        pipeline = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute())

    def leak(self, count: int) -> None:
        self._repeat(LEAK, count, b"*0\r\n")

    def _repeat(self, command: Command, count: int, reply: bytes) -> None:
        """Not through the client, which would take more time than the server."""
        self.leaker.sendall(b"".join(redis.Connection().pack_command(*command)) * count)
        with self.leaker.makefile("rb") as replies:
            if replies.read(len(reply) * count) != reply * count:
                raise ConnectionError(f"no answer, or a wrong one, to {command[0]!r}")

    def is_saving(self) -> bool:
        state = self.client.info("persistence")
        if state["rdb_last_bgsave_status"] != "ok":
            raise ChildProcessError("a background save failed")
        return bool(state["rdb_bgsave_in_progress"])

    def digest(self) -> str:
        return str(self.client.execute_command("DEBUG", "DIGEST").decode())

    def sample(self, seconds: float) -> None:
        resident = int((self.proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        if resident == 0:
            return  # It has just been killed.
        # gleaner's threads have descriptor tables of their own.
        descriptors = set()
        for task in (self.proc / "task").iterdir():
            with suppress(FileNotFoundError):
                for link in (task / "fd").iterdir():
                    with suppress(FileNotFoundError):
                        descriptors.add((link.name, link.readlink()))
        self.samples.append(Sample(seconds, resident, self.maps().count("\n"), len(descriptors)))
        if self.limit.must_kill(resident):
            self.process.kill()

    def maps(self) -> str:
        return (self.proc / "maps").read_text()

    def stop(self) -> None:
        """Ends a save in progress too, and waits until the cgroup is empty."""
        if self.process.returncode is not None:
            return
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        with suppress(ProcessLookupError):
            for _ in range(100):
                os.killpg(self.process.pid, 0)
                time.sleep(0.05)
