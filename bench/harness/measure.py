"""One run of one workload on one peer, with proof of which allocator served it."""

import mmap
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from peers import GLEANER, Failure, Peer, build

TIMEOUT_SECONDS = 1800
PEAK_RSS = "peak RSS, MiB"


@dataclass(frozen=True)
class Outcome:
    output: str
    seconds: float  # Summed over the commands that ran on the allocator.
    peak_mib: float  # Of the largest process among them.


class Launcher:
    """Keeps its files in `stage`, where a server that drops its privileges can read them, and
    where a build that goes on meanwhile does not change them."""

    def __init__(self, stage: Path, gleaner: Path | None) -> None:
        stage.chmod(0o755)
        self.stage = stage
        self.record = stage / "record"
        self.record.touch()
        self.record.chmod(0o666)
        files = {"launch": build("bench/launch"), "witness.so": build("bench/libwitness.so")}
        for name, source in (files | ({GLEANER: gleaner} if gleaner else {})).items():
            shutil.copy(source, stage / name)
            (stage / name).chmod(0o755)

    def run(self, peer: Peer, command: Callable[[list[str]], list[str]], cap_mib: int) -> Outcome:
        """`command` is given the words that must precede the program under test."""
        library = self.stage / GLEANER if peer.library == GLEANER else peer.library
        preload = f"{self.stage}/witness.so:{library}" if library else ""
        prefix = [str(self.stage / "launch"), str(self.record), str(cap_mib), preload]
        self.record.write_text("")
        output = execute(command(prefix), peer.environment)

        lines = [line.split(" ", 1) for line in self.record.read_text().splitlines()]
        usages = [rest.split() for kind, rest in lines if kind == "usage"]
        providers = [Path(rest).name for kind, rest in lines if kind == "malloc"]
        if library and (set(providers) != {peer.library} or len(providers) < len(usages)):
            raise Failure(f"malloc came from {sorted(set(providers))}, not always {peer.library}")
        return Outcome(output, sum(float(seconds) for seconds, _ in usages),
                       max(int(kib) for _, kib in usages) / 1024)


def execute(command: list[str], environment: dict[str, str]) -> str:
    with subprocess.Popen(command, env=os.environ | environment, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, errors="replace", process_group=0) as process:
        try:
            output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"still running after {TIMEOUT_SECONDS} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise Failure(f"exit status {process.returncode}")
    return output


def warm_memory(mib: float) -> None:
    """A virtual machine gives idle memory back to its host, and the next run to touch it pays."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    size = int(mib + 1) << 20
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as huge:
        huge.madvise(mmap.MADV_HUGEPAGE)
        huge[::mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)
    # Small pages come from the kernel's scraps first.
    mmap.mmap(-1, size, flags=flags).close()
