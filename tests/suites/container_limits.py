"""A pytest plug-in for confined.sh. A container refuses io_uring, namespaces and locking all
memory to any program, so a scenario that fails there without gleaner has nothing to show."""

import functools

import pytest


@functools.cache
def fails_on_glibc(name):
    from harness import MIB, SCENARIOS, run  # Its folder joins the path after plug-ins load.
    return run([SCENARIOS, "--plain", name], check=False, memory_cap=4096 * MIB).status != 0


def pytest_runtest_setup(item):
    scenario = getattr(item, "callspec", None) and item.callspec.params.get("scenario")
    if scenario and fails_on_glibc(scenario.name):
        pytest.skip(f"{scenario.name} fails here without gleaner too")
