"""Real Debian programs give the same output on gleaner as without it."""

import pytest

from harness import MODES, TESTS

PROGRAMS = sorted((TESTS / "programs").glob("*.sh"))
# No scan can follow a link that is an offset, as in fontconfig, so these are for park alone.
LINKED_BY_OFFSETS = {"berkeley-db", "graphviz", "qt"}

# Only scripts/soak installs the packages of a script that names them after `# soak needs:`.
each_program = pytest.mark.parametrize("program", [
    pytest.param(program, id=program.stem,
                 marks=[pytest.mark.soak] if "\n# soak needs: " in program.read_text() else [])
    for program in PROGRAMS
])


def run_and_compare(scripts, program, **options):
    plain = scripts.plain(program)
    assert plain.stdout
    result = scripts.on_gleaner(program, **options)
    assert (result.stdout, result.stderr) == (plain.stdout, plain.stderr)
    return result


def run_under_stress(scripts, program, barrier, **options):
    result = run_and_compare(scripts, program, stress=1, barrier=barrier, **options)
    confirmed = [cycle for cycle in result.cycles if not cycle["survey"]]
    assert confirmed, result.log
    # A burst of new processes can spoil mprotect until a cycle does without it.
    others = [cycle["barrier"] for cycle in confirmed if cycle["barrier"] != barrier]
    assert others in ([], ["none"] * (barrier == "mprotect")), others
    assert len(confirmed) > len(others)
    assert result.warnings == []


@each_program
def test_program_with_default_settings(scripts, program):
    assert run_and_compare(scripts, program).warnings == []


@each_program
def test_program_under_stress(scripts, program):
    run_under_stress(scripts, program, "mprotect")


@pytest.mark.parametrize("name", ["tbb", "prolog", "shapely", "luajit"])
def test_program_that_encodes_pointers_in_reclaim(scripts, name):
    run_under_stress(scripts, TESTS / f"programs/{name}.sh", "mprotect", mode="reclaim", poison=1)


@pytest.mark.soak
@pytest.mark.parametrize("program, mode", [
    pytest.param(program, mode, id=f"{program.stem}-{mode}")
    for program in PROGRAMS for mode in MODES
    if mode == "park" or program.stem not in LINKED_BY_OFFSETS
])
def test_program_again_and_again(scripts, program, mode, barrier, repeats):
    for _ in range(repeats):
        run_under_stress(scripts, program, barrier, **MODES[mode])


@pytest.mark.soak
@each_program
def test_program_under_quarantine(scripts, program, barrier):
    run_under_stress(scripts, program, barrier, free="quarantine")
