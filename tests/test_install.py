"""What `meson install` and scripts/package deliver, and the oldest glibc that will do."""
# needs: bash-completion groff-base
# soak needs: git dpkg-dev
# The soaks on glibc 2.17 and on other versions of libunwind also need micromamba, which Debian
# does not have.

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import BUILD, COMMAND, LIBRARY, MIB, ROOT, TESTS, read_trace, run, settings
from leak_report import Report

LEAKER = TESTS / "install/leaker.c"
COMPILE = ["gcc", "-g", "-O1", LEAKER, "-pthread", "-ldl", "-lrt"]
BUILDING = {"timeout": 3600, "memory_cap": 16384 * MIB}


@dataclass
class Installed:
    root: Path

    def __getitem__(self, name):
        [path] = [path for path in self.root.rglob(name) if path.is_file()]
        return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Moved after it was installed, so that no path of the build or of the prefix can work."""
    folder = tmp_path_factory.mktemp("installed")
    run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder / "staged"])
    prefix = Installed(folder / "staged")["bin/gleaner"].parents[1]
    return Installed(prefix.rename(folder / "moved"))


@pytest.fixture(scope="module")
def leaker(tmp_path_factory):
    program = tmp_path_factory.mktemp("leaker") / "leaker"
    run([*COMPILE, "-o", program])
    return program


def check_leaks_left(result):
    cycles, warnings = read_trace(result.stderr)
    assert warnings == []
    assert sum(float(cycle["parked"]) for cycle in cycles) > 200
    assert result.reports()[-1]["resident"] < 48 * MIB


def check_command_runs(installed, leaker):
    command = [installed["bin/gleaner"], "run", "--strict"]
    assert str(installed["libgleaner.so"]) in run([*command, "cat", "/proc/self/maps"]).stdout
    check_leaks_left(run([*command, "--trace", "1", "--", leaker]))


def test_installed_command_runs_a_program_on_the_installed_library(installed, leaker):
    check_command_runs(installed, leaker)


def test_program_links_with_the_flags_of_pkg_config(installed, tmp_path):
    flags = run(["pkg-config", f"--define-variable=prefix={installed.root}", "--cflags", "--libs",
                 installed["gleaner.pc"]]).stdout.split()
    found = {"LD_LIBRARY_PATH": str(installed["libgleaner.so"].parent), "GLEANER_TRACE": "1"}
    run([*COMPILE, "-DLINKED", *flags, "-o", tmp_path / "leaker"])
    check_leaks_left(run([tmp_path / "leaker"], found))

    (tmp_path / "idle.c").write_text("int main(void) { return 0; }\n")
    run(["gcc", "idle.c", "-Wl,--as-needed", *flags], cwd=tmp_path)
    assert "gleaner: active in process" in run([tmp_path / "a.out"], found).stderr


def render(page):
    result = run(["groff", "-ww", "-man", "-Tascii", "-P-cbou", page])
    assert result.stderr == ""
    return result.stdout


def test_manual_pages_hold_every_flag_and_variable(installed):
    names = re.findall(r"(?m)^  ([a-z]+) ", run([COMMAND, "--help"]).stdout)
    assert "report" in names
    page = render(installed["man1/gleaner.1"])
    for name in names:
        assert f"gleaner {name}" in page
        flags = set(re.findall(r"--[a-z-]+", run([COMMAND, name, "--help"]).stdout)) - {"--help"}
        assert [flag for flag in flags if flag not in page] == []

    variables = re.findall(r"GLEANER_\w+", run([BUILD / "tools/option-table"]).stdout)
    page = render(installed["man8/libgleaner.8"])
    assert set(re.findall(r"(?m)^ +(GLEANER_\w+)$", page)) == set(variables) != set()


@pytest.mark.parametrize("typed, offered", [
    ("t", "top trace"),
    ("run --spill", "--spill-dir --spill-limit"),
    ("run --mode re", "reclaim report"),
    ("run --strict pkg-conf", "pkg-config"),
    ("stats -f ", "json prometheus text"),
    ("report --fail-on ", "growing lost misuse"),
    ("report --top ", ""),
    ("report lea", "leaks.json"),
    ("trace --perfetto lea", "leaks.json"),
])
def test_bash_completes(installed, tmp_path, typed, offered):
    (tmp_path / "leaks.json").touch()
    result = run(["bash", TESTS / "install/complete.bash", installed["completions/gleaner"],
                  installed["bin/gleaner"], *typed.split(" ")], cwd=tmp_path)
    assert set(result.stdout.split()) == set(offered.split())


def test_library_asks_for_nothing_newer_than_glibc_2_17():
    headers = run(["readelf", "--dynamic", "--version-info", LIBRARY]).stdout
    versions = re.findall(r"Name: GLIBC_(\S+)", headers)
    assert versions and all(re.fullmatch(r"[\d.]+", version) for version in versions), versions
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 17), versions
    # The libpthread of packaging/glibc is for the linker alone.
    assert "[libpthread.so.0]" in headers and not re.search(r"\((RPATH|RUNPATH)\)", headers)


def from_conda_forge(folder, *words):
    run(["micromamba", "create", "--yes", "--prefix", folder / "prefix", "--override-channels",
         "--channel", "conda-forge", *words], **BUILDING)
    return folder / "prefix"


@pytest.mark.soak
@pytest.mark.parametrize("version", ["1.2.1", "1.3.1", "1.8.3"])
def test_other_versions_of_libunwind_give_whole_stacks(version, tmp_path):
    folder = from_conda_forge(tmp_path, "--no-deps", f"libunwind={version}") / "lib"
    report = tmp_path / "report.json"
    environment = settings(shutil.copy(LIBRARY, folder), report=report, sample="all")
    maps = run(["cat", "/proc/self/maps"], environment).stdout
    # The system's is mapped only if this one will not do.
    assert {Path(path).parent for path in re.findall(r"/\S*libunwind-\S*", maps)} == {folder}
    run([BUILD / "tests/leak_sites/leak-sites", "signal_handlers"], environment)
    found = Report(report)
    assert found.through("be_interrupted") == found.through("main") == found.sites != []


@pytest.fixture(scope="module")
def old_system(tmp_path_factory):
    prefix = from_conda_forge(tmp_path_factory.mktemp("glibc"), "sysroot_linux-64=2.17")
    return prefix / "x86_64-conda-linux-gnu/sysroot"


def old_loader(system):
    return [system / "lib64/ld-linux-x86-64.so.2", "--library-path", system / "lib64"]


@pytest.mark.soak
def test_leaks_leave_and_are_reported_on_glibc_2_17(old_system, barrier, tmp_path):
    program, report = tmp_path / "leaker", tmp_path / "report.json"
    libraries = old_system / "lib64"
    run([*COMPILE, f"--sysroot={old_system}", f"-B{old_system}/usr/lib64", "-o", program,
         f"-Wl,--dynamic-linker={old_loader(old_system)[0]}"])
    result = run([program], settings(LIBRARY, trace=1, barrier=barrier, report=report)
                 | {"LD_LIBRARY_PATH": str(libraries)})
    assert result.stdout.startswith("glibc 2.17\n")
    check_leaks_left(result)
    assert {cycle["barrier"] for cycle in read_trace(result.stderr)[0]} == {barrier}
    assert re.search(r"lose_memory .*\n +main .*\n +__libc_start_main ",
                     run([COMMAND, "report", report]).stdout)


@pytest.mark.soak
def test_program_without_libpthread_runs_on_glibc_2_17(old_system):
    command = [*old_loader(old_system), old_system / "usr/bin/getconf", "GNU_LIBC_VERSION"]
    result = run(command, settings(LIBRARY, trace=1, stress=1))
    assert result.stdout == "glibc 2.17\n"
    assert "gleaner: active in process" in result.stderr


@pytest.mark.soak
def test_package_from_a_clone_works_without_the_clone(leaker, tmp_path):
    clone, unpacked = tmp_path / "clone", tmp_path / "unpacked"
    run(["git", "clone", ROOT.as_uri(), clone])
    built = run([clone / "scripts/package", "-Dwerror=true"], **BUILDING).stdout.strip()
    package = shutil.copy(built, tmp_path)
    shutil.rmtree(clone)

    depends = run(["dpkg-deb", "--field", package, "Depends"]).stdout
    assert {"libc6", "libdw1", "libstdc++6", "libunwind8"} <= set(depends.replace(",", "").split())
    run(["dpkg-deb", "--extract", package, unpacked])
    installed = Installed(unpacked)
    check_command_runs(installed, leaker)
    folder = "/" + str(installed["libgleaner.so"].parent.relative_to(unpacked))
    assert f"{folder} (system search path)" in run(["ld.so", "--help"]).stdout
