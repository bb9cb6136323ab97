"""Options and fixtures that the tests share."""

import fcntl
import itertools
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import LIBRARY, MIB, read_trace, run, settings


def pytest_addoption(parser):
    parser.addoption("--barriers", default="mprotect,uffd,none", help="the barriers to test")
    parser.addoption("--repeats", type=int, default=20, help="runs of each soak test")


def pytest_generate_tests(metafunc):
    if "barrier" in metafunc.fixturenames:
        metafunc.parametrize("barrier", metafunc.config.getoption("barriers").split(","))


@pytest.fixture
def repeats(request):
    return request.config.getoption("repeats")


@dataclass
class ScriptRun:
    stdout: str
    stderr: str
    peak_rss: int  # Of the largest process that ran through WRAP.
    log: str = ""

    @property
    def cycles(self):
        return read_trace(self.log)[0]

    @property
    def warnings(self):
        """The trace also tells of a cycle that gave way, to setuid for one, which is no fault."""
        lines = read_trace(self.log)[1]
        return [line for line in lines if not re.match(r"gleaner: cycle \d+ cancelled: ", line)]


class Scripts:
    """Runs the scripts of programs/ and leaks/."""

    def __init__(self, public, cache):
        self.public = public
        self.cache = cache
        self.numbers = itertools.count()

    def plain(self, script, *arguments):
        """A run without gleaner, made once for all tests and workers."""
        name = "-".join([script.name, *map(str, arguments)])
        with open(self.cache / name, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if saved := file.read():
                return ScriptRun(**json.loads(saved))
            result = self._run(script, arguments, self._folder(), {})
            json.dump(vars(result), file)
            return result

    def on_gleaner(self, script, *arguments, **options):
        folder = self._folder()
        library = shutil.copy(LIBRARY, folder)
        environment = settings(library, trace=1, log=folder / "%p.log", **options)
        return self._run(script, arguments, folder, environment)

    def _folder(self):
        # Some servers become another user, who must read the library and write the log.
        folder = self.public / str(next(self.numbers))
        folder.mkdir()
        folder.chmod(0o1777)
        return folder

    def _run(self, script, arguments, folder, environment):
        peaks = folder / "peaks"
        peaks.touch()
        peaks.chmod(0o666)
        wrap = f"/usr/bin/time -q -a -o {peaks} -f %M env"
        wrap += "".join(f" {name}={value}" for name, value in environment.items())
        # The scripts' own files go with the folder, even if a script has to be killed.
        result = run([script, *arguments], {"WRAP": wrap, "TMPDIR": str(folder)},
                     timeout=600 if arguments else 120, memory_cap=4096 * MIB)
        peak = max(map(int, peaks.read_text().split())) * 1024
        log = "".join(path.read_text() for path in folder.glob("*.log"))
        return ScriptRun(result.stdout, result.stderr, peak, log)


@pytest.fixture
def scripts(tmp_path_factory):
    cache = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        cache = cache.parent
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        yield Scripts(Path(public), cache)
