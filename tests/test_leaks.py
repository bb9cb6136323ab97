"""Under real leaks, and under a very fast one, resident memory levels off."""

from statistics import median

import pytest

from harness import LIBRARY, MIB, SCENARIOS, TESTS, read_trace, run, run_scenario

LEAKS = TESTS / "leaks"
DEFAULT_ITERATIONS = {
    "bash-readfile": 300_000,
    "jq-ltrimstr": 1_000_000,
    "python-ssl-session": 10_000,
    "redis-zdiff": 4_000_000,
}
each_mode = pytest.mark.parametrize("mode", [{}, {"mode": "reclaim"}], ids=["default", "reclaim"])


def expect_levelling_off(scripts, name, iterations, allowance, **options):
    script = LEAKS / f"{name}.sh"
    plain = scripts.plain(script, iterations)
    plain_growth = plain.peak_rss - scripts.plain(script, 100).peak_rss
    if plain_growth <= allowance:
        pytest.skip(f"{name} grew by only {plain_growth // MIB} MiB: has Debian fixed the leak?")
    brief = scripts.on_gleaner(script, 100, **options)
    result = scripts.on_gleaner(script, iterations, **options)
    assert (result.stdout, result.stderr) == (plain.stdout, plain.stderr)
    assert result.warnings == []
    assert any(float(cycle["leaked"]) > 0 for cycle in result.cycles)
    assert result.peak_rss - brief.peak_rss <= allowance


@each_mode
@pytest.mark.parametrize("name, iterations", [
    ("jq-ltrimstr", 1_500_000), ("python-ssl-session", 40_000), ("redis-zdiff", 4_000_000),
])
def test_real_leak(scripts, name, iterations, mode):
    expect_levelling_off(scripts, name, iterations, 64 * MIB, **mode)


@each_mode
def test_slow_real_leak_in_miniature(scripts, mode):
    """bash takes too long to leak 64 MiB, so the trigger and the allowance are scaled down."""
    expect_levelling_off(scripts, "bash-readfile", 300_000, 8 * MIB, min_growth="2M", **mode)


@pytest.mark.soak
@each_mode
@pytest.mark.parametrize("name", DEFAULT_ITERATIONS)
def test_real_leak_at_ten_times_the_iterations(scripts, name, mode):
    expect_levelling_off(scripts, name, 10 * DEFAULT_ITERATIONS[name], 64 * MIB, **mode)


@each_mode
def test_reachable_growth_is_no_leak(scripts, mode):
    script = LEAKS / "reachable-perl-cycle.sh"
    result = scripts.on_gleaner(script, **mode)
    assert result.stdout == scripts.plain(script).stdout
    assert result.cycles
    assert sum(float(cycle["leaked"]) for cycle in result.cycles) < 1


def leak_steadily(gibibytes, **options):
    result = run_scenario("leak_steadily", gibibytes, trace=1, timeout=30 * gibibytes, **options)
    cycles, warnings = read_trace(result.stderr)
    reports = result.reports()
    assert warnings == []
    assert reports[-1]["peak"] < 200 * MIB
    return reports, cycles


@each_mode
def test_fast_leak_stays_under_200_mib(mode):
    reports, _ = leak_steadily(2, **mode)
    assert reports[-1]["leaked"] > 1800 * MIB


def test_leaks_leave_where_proc_has_no_thread_self(tmp_path):
    """As before Linux 3.17."""
    script = """
        mount --rbind /proc . && mount -t tmpfs tmpfs /proc && ln -s "$PWD/self" "$PWD/sys" /proc &&
            echo mounted && exec env "$@"
    """
    program = [f"LD_PRELOAD={LIBRARY}", SCENARIOS, "leaks_leave"]
    result = run(["unshare", "--mount", "sh", "-c", script, "sh", *program], cwd=tmp_path,
                 check=False)
    if "mounted" not in result.stdout:
        pytest.skip(f"cannot replace /proc here: {result.stderr}")
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.soak
def test_memory_and_cycle_time_do_not_grow_with_the_leak():
    reports, cycles = leak_steadily(20)
    # RSS is a sawtooth, so the peaks of the first and the last gibibyte are compared.
    assert reports[-1]["recent_peak"] - reports[0]["recent_peak"] <= 20 * MIB
    times = [sum(map(float, cycle["clock"].split("+"))) + float(cycle["sweep"]) for cycle in cycles]
    early, late = times[:reports[0]["cycles"]], times[reports[-2]["cycles"]:]
    # A cost that followed the leak would be twenty times as high; the rest is the disk's noise.
    assert median(late) <= 1.5 * median(early)


def test_limit_that_is_lowered_on_a_running_process_brings_the_cycle_forward():
    # The workload writes only to `fake`, which no real hierarchy has.
    script = """
        mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && ln -s . memory && ln -s . fake &&
        echo mounted && exec env "$@"
    """
    program = [f"LD_PRELOAD={LIBRARY}", SCENARIOS, "grow_and_lower_the_cgroups_limit"]
    result = run(["unshare", "--mount", "sh", "-c", script, "sh", *program], check=False)
    if "mounted" not in result.stdout:
        pytest.skip(f"cannot mount that here: {result.stderr}")
    assert (result.status, result.stderr) == (0, "")
