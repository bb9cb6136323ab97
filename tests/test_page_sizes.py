"""On pages of more than 4 KiB only the allocator runs. docs/testing.md says how to get them."""

import os

import pytest

from harness import run_scenario


@pytest.mark.parametrize("free", ["now", "quarantine"])
def test_allocator_suits_the_kernels_pages(free):
    result = run_scenario("allocator_suits_the_kernels_pages", free=free)
    [report] = result.reports()
    if os.sysconf("SC_PAGESIZE") == 4096:
        assert result.stderr == "" and report["cycles"] > 0
    else:
        [warning] = result.stderr.splitlines()
        assert "only allocating" in warning and report["cycles"] == 0
