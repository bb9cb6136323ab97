"""Runs the commands in the manual's indented blocks, page by page, as they are written.

A command that ends in the comment `# Needs ...` is left out. So are the project's own scripts,
which install packages and take from minutes to hours: for those, what they name must exist.
"""

# needs: gdb jq pkgconf redis-server redis-tools strace

import os
import re
import shlex
import shutil

import pytest

from harness import BUILD, LIBRARY, ROOT, TESTS, run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
VARIABLES = r'(?:[A-Z_]+=(?:"[^"]*"|\S*) )*'
# How a block of commands begins. Others hold output, source code or other programs' settings.
COMMAND = re.compile(
    VARIABLES + r"((gleaner|env|cc|gdb|strace|journalctl) |(\.|build|scripts|tests)/|[a-z]+=)")
SCRIPT = re.compile(VARIABLES + r"(scripts/|tests/suites/confined\.sh)")
PROCESS_ID = re.compile(r"(?<=gleaner report )\d+")
# What the manual calls the reader's own programs.
STAND_INS = ["program", "run-tests", "server", "your-service"]

# It loses memory in a function that known-leaks.supp names, so that there is a site to show.
# Given an argument, it then says so and waits.
STAND_IN = """
#include <stdlib.h>
#include <unistd.h>
__attribute__((noinline)) void set_up(void) { void* volatile block = malloc(20 << 20); block = 0; }
int main(int count, char** words) {
  for (int turn = 0; turn < 4; ++turn) set_up();
  if (count > 1 && symlink(".", words[1]) == 0) pause();
}
"""

# A server is left running, as if in another terminal, until the page ends.
PRELUDE = """
set -eo pipefail
serving() { server=$!; until [ -e sock ]; do kill -0 $server; sleep 0.05; done; }
"""
RUNNING_SERVER = """
gleaner run --report leaks.json -- ./server sock & serving
gleaner collect $server
"""


def commands_of(page):
    """Yields each command, with the output that the page shows for it after a `$` prompt."""
    for block in re.findall(r"(?m)(?<=\n\n)    .*\n(?:\n*    .*\n)*", page.read_text()):
        text = re.sub(r"(?m)^    ", "", block).replace("\\\n", "")
        if text.startswith("$ "):
            for exchange in re.split(r"(?m)^\$ ", text)[1:]:
                command, *output = exchange.splitlines()
                yield command, output
        elif COMMAND.match(text):
            yield from ((line, []) for line in text.splitlines() if line and line[0] != "#")


def runnable(page):
    return [(command, output) for command, output in commands_of(page)
            if "# Needs " not in command and not SCRIPT.match(command)]


def shell_script(commands):
    lines, has_server = [PRELUDE], False
    for command, _ in commands:
        command = command.replace("/path/to/libgleaner.so", str(LIBRARY))
        if " -- redis-server " in command:
            command, has_server = f"{command} & serving", True
        elif not has_server and any(PROCESS_ID.search(later) for later, _ in commands):
            lines.append(RUNNING_SERVER)
            has_server = True
        lines.append(f"echo {shlex.quote(command)} >&2\n{PROCESS_ID.sub('$server', command)}")
    return "\n".join(lines)


def without_figures(line):
    return re.sub(r"\d[\d.,]*( ([KMGT]iB|B|[mµu]?s)\b|m \d+s)?", "N", line)


@pytest.fixture
def desk(tmp_path):
    """A folder with what the manual takes the reader to have."""
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "tests").symlink_to(TESTS)
    (tmp_path / "server.c").write_text(STAND_IN)
    (tmp_path / "known-leaks.supp").write_text("leak:set_up\n")
    (tmp_path / "redis.conf").write_text('port 0\nunixsocket sock\nsave ""\n')
    run(["cc", "-g", "server.c", "-o", "a.out"], cwd=tmp_path)
    for name in STAND_INS:
        shutil.copy(tmp_path / "a.out", tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda p: p.name)
def test_commands_work_as_shown(page, desk):
    commands = runnable(page)
    environment = {"PATH": f"{BUILD}:{desk}:{os.environ['PATH']}", "DEBUGINFOD_URLS": "",
                   "PKG_CONFIG_PATH": f"{BUILD}/meson-uninstalled", "LIBRARY_PATH": str(BUILD)}
    result = run(["bash", "-c", shell_script(commands)], environment, cwd=desk, timeout=180)
    # A misspelt variable only gets a warning.
    assert "is ignored" not in result.stderr
    # Frames differ with the build of the program, and with the debug files at hand.
    shown = {without_figures(line) for _, output in commands for line in output
             if not line.startswith("     ") and line != "..."}
    assert shown - set(map(without_figures, result.stdout.splitlines())) == set()


def test_scripts_and_the_tests_that_they_name_exist():
    commands = [command for page in PAGES for command, _ in commands_of(page)]
    assert len(commands) > 30
    for command in filter(SCRIPT.match, commands):
        for word in shlex.split(command, comments=True):
            assert not word.startswith(("scripts/", "tests/")) or (ROOT / word).exists(), command
