"""Two ways to hold a process to an amount of memory."""

import os
from pathlib import Path
from typing import Optional

MIB = 1 << 20
LIMIT = 256 * MIB


class Watch:
    """Stands in for a cgroup: whoever samples the process kills it when it is over the limit."""

    description = "a watched limit"

    def __init__(self) -> None:
        self.exceeded = False

    def enter(self) -> None:
        pass

    def must_kill(self, resident: int) -> bool:
        self.exceeded |= resident > LIMIT
        return self.exceeded

    def has_killed(self) -> bool:
        return self.exceeded

    def remove(self) -> None:
        pass


class Cgroup:
    """A memory cgroup under the caller's own. It also counts page cache and forked children."""

    description = "a memory cgroup"

    def __init__(self, name: str) -> None:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = {line.split(":")[1]: line.split(":", 2)[2] for line in lines}
        if "memory" in own:
            parent, self.events = f"/sys/fs/cgroup/memory{own['memory']}", "memory.oom_control"
            settings = {"memory.limit_in_bytes": LIMIT, "memory.swappiness": 0}
        else:
            parent, self.events = f"/sys/fs/cgroup{own['']}", "memory.events"
            settings = {"memory.max": LIMIT, "memory.swap.max": 0}
        self.folder = Path(parent, f"redis-soak-{os.getpid()}-{name}")
        self.folder.mkdir()
        try:
            for file, value in settings.items():
                with open(self.folder / file, "r+") as setting:
                    setting.write(str(value))
        except OSError:
            self.remove()
            raise

    def enter(self) -> None:
        (self.folder / "cgroup.procs").write_text(str(os.getpid()))

    def must_kill(self, resident: int) -> bool:
        return False

    def has_killed(self) -> bool:
        words = (self.folder / self.events).read_text().split()
        return int(words[words.index("oom_kill") + 1]) > 0

    def remove(self) -> None:
        self.folder.rmdir()


Limit = Watch | Cgroup


def try_cgroup(name: str) -> Optional[Cgroup]:
    try:
        return Cgroup(name)
    except OSError as error:
        print(f"No memory cgroup for {name}: {error}")
        return None
