"""The soak of scripts/soak-redis.

Three servers get the same mixed traffic and background saves. Two also get the leak, one on
jemalloc and one on gleaner. The third, the reference, says what the data should be.
"""

import argparse
import json
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import redis

import plot
import traffic
from limit import MIB, Limit, Watch, try_cgroup
from server import TIMEOUT, Sample, Server

TICKS_PER_SECOND = 5
LEAKS_PER_TICK = 6000  # 1.8 MiB/s, which fills the limit within the shortest run.
MIXED_PER_TICK = 30
SECONDS_PER_SAVE = 20
FEWEST_MINUTES = 3


def drive(reference: Server, jemalloc: Server, gleaner: Server, minutes: int) -> None:
    dice = random.Random(0)
    running = [reference, jemalloc, gleaner]
    data = list(traffic.first_data(dice))
    for server in running:
        server.send(data)
    start, tick = time.monotonic(), 0
    while (now := time.monotonic() - start) < minutes * 60:
        commands = [command for _ in range(MIXED_PER_TICK) for command in traffic.mixed(dice)]
        answers = {}
        for server in list(running):
            try:
                answers[server] = server.send(commands)
                if server is not reference:
                    server.leak(LEAKS_PER_TICK)
                if tick % (SECONDS_PER_SAVE * TICKS_PER_SECOND) == 0 and not server.is_saving():
                    server.client.bgsave()
                if tick % TICKS_PER_SECOND == 0:
                    server.sample(now)
            except (OSError, redis.RedisError):
                if server is not jemalloc or not server.limit.has_killed():
                    raise
                server.stop()
                running.remove(server)
        if answers[gleaner] != answers[reference]:
            sys.exit(f"FAILED: an answer on gleaner differs after {now:.0f} s")
        if tick % (30 * TICKS_PER_SECOND) == 0:
            other = f"{jemalloc.samples[-1].resident // MIB} MiB" if jemalloc in running else "dead"
            _, resident, mappings, descriptors = gleaner.samples[-1]
            print(f"{now:5.0f} s  jemalloc {other:>7}  gleaner {resident // MIB:3} MiB, "
                  f"{mappings} mappings, {descriptors} descriptors", flush=True)
        tick += 1
        time.sleep(max(0, start + tick / TICKS_PER_SECOND - time.monotonic()))


def saved_digest(source: Server, reader: Server) -> str:
    """Has one server save in the background, and the other load the file."""
    def settle(server: Server) -> None:
        deadline = time.monotonic() + TIMEOUT
        while server.is_saving():
            if time.monotonic() > deadline:
                sys.exit("FAILED: a background save does not end")
            time.sleep(0.1)

    settle(reader)
    settle(source)
    source.client.bgsave()
    settle(source)
    shutil.copy(source.folder / "dump.rdb", reader.folder)
    reader.client.execute_command("DEBUG", "RELOAD", "NOSAVE")
    return reader.digest()


def level(samples: list[Sample], field: str, unit: int, slack: float) -> tuple[bool, str]:
    """Compares medians, since each figure rises and falls with cycles and saves."""
    values = [getattr(sample, field) / unit for sample in samples]
    third = len(values) // 3
    middle, last = statistics.median(values[third:-third]), statistics.median(values[-third:])
    return last <= middle * (1 + slack), (
        f"{field}: {middle:.0f} in the middle third, {last:.0f} in the last, "
        f"at most {max(values):.0f}")


def judge(reference: Server, jemalloc: Server, gleaner: Server, stats: dict[str, int]) -> bool:
    digest, expected = gleaner.digest(), reference.digest()
    saves = gleaner.client.info("persistence")["rdb_saves"]
    verdicts = [
        (jemalloc.process.returncode is not None, "jemalloc's server was killed by the limit"),
        (not gleaner.limit.has_killed(), "nothing of gleaner's server was"),
        (stats["cycles"] > 0 and stats["parked_bytes"] > 0,
         f"{stats['cycles']} cycles parked {stats['parked_bytes'] // MIB} MiB"),
        level(gleaner.samples, "resident", MIB, 0.15),
        level(gleaner.samples, "mappings", 1, 0.10),
        level(gleaner.samples, "descriptors", 1, 0),
        (digest == expected, f"the data's digest is {digest}, the reference's {expected}"),
        (saved_digest(gleaner, reference) == expected, f"so is that of save {saves + 1}"),
    ]
    for holds, claim in verdicts:
        print("ok    " if holds else "FAILED", claim)
    return all(holds for holds, _ in verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak-redis")
    parser.add_argument("minutes", type=int, nargs="?", default=30)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--plot", type=Path, help="default: redis-soak.svg in the build directory")
    parser.add_argument("--watch", action="store_true", help="make no cgroup")
    arguments = parser.parse_args()
    if arguments.minutes < FEWEST_MINUTES:
        parser.error(f"the leak takes {FEWEST_MINUTES} minutes to reach the limit")
    command = str(arguments.build.resolve() / "gleaner")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))

        def start(name: str, library: str, prefix: list[str]) -> Server:
            limit: Limit = (None if arguments.watch else try_cgroup(name)) or Watch()
            cleanup.callback(limit.remove)
            server = Server(folder / name, limit, prefix)
            cleanup.callback(server.stop)
            server.connect()
            if library not in server.maps():
                sys.exit(f"FAILED: the {name} server has not loaded {library}")
            return server

        reference = start("reference", "libjemalloc", [])
        jemalloc = start("jemalloc", "libjemalloc", [])
        gleaner = start("gleaner", "libgleaner", [command, "run", "--strict", "--"])
        print(f"{arguments.minutes} minutes under {gleaner.limit.description}")
        drive(reference, jemalloc, gleaner, arguments.minutes)
        stats = json.loads(subprocess.check_output(
            [command, "stats", "--format", "json", str(gleaner.process.pid)], timeout=TIMEOUT))
        picture = arguments.plot or arguments.build / "redis-soak.svg"
        if jemalloc.process.returncode is not None:
            picture.write_text(plot.draw(jemalloc.samples, gleaner.samples, arguments.minutes,
                                         gleaner.limit.description, stats["parked_bytes"]))
            print(f"The plot is {picture}")
        return 0 if judge(reference, jemalloc, gleaner, stats) else 1


if __name__ == "__main__":
    sys.exit(main())
