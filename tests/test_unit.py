"""The doctest cases of unit/, each in a process of its own."""

import re

import pytest

from harness import BUILD, run

UNIT_TESTS = BUILD / "tests/unit/unit-tests"
LISTING = run([UNIT_TESTS, "--list-test-cases", "--no-colors"]).stdout
CASES = re.split(r"(?m)^=+\n", LISTING)[1].splitlines()


@pytest.mark.parametrize("number", range(1, len(CASES) + 1), ids=CASES)
def test_unit(number):
    only_this = [f"--first={number}", f"--last={number}"]
    output = run([UNIT_TESTS, *only_this, "--duration", "--no-colors"], timeout=120).stdout
    # The summary counts every case, so the timing line is what shows which one ran.
    assert f" s: {CASES[number - 1]}\n" in output
    assert re.search(r"assertions: +[1-9]", output)
