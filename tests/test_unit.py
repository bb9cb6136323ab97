"""The doctest cases of unit/, each in a process of its own."""

import re

import pytest

from harness import BUILD, run

UNIT_TESTS = BUILD / "tests/unit/unit-tests"
LISTING = run([UNIT_TESTS, "--list-test-cases", "--no-colors"]).stdout
CASES = re.split(r"(?m)^=+\n", LISTING)[1].splitlines()


@pytest.mark.parametrize("number", range(1, len(CASES) + 1), ids=CASES)
def test_unit(number):
    result = run([UNIT_TESTS, f"--first={number}", f"--last={number}", "--no-colors"], timeout=120)
    assert re.search(r"test cases: +1 \| +1 passed", result.stdout)
