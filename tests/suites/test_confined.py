"""The scenarios pass for an unprivileged user, and in a container."""

import pytest

from harness import MIB, TESTS, run


@pytest.mark.soak
@pytest.mark.parametrize("rights", ["user", "container"])
def test_scenarios_with_fewer_rights(rights):
    run([TESTS / "suites/confined.sh", rights, "tests/test_scenarios.py"], timeout=3600,
        memory_cap=8192 * MIB)
