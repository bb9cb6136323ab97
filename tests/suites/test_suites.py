"""Other projects' tests end the same, case by case, on gleaner under stress as without it."""

from collections import Counter

import pytest

from harness import TESTS

pytestmark = pytest.mark.soak

CPYTHON = ["signal", "threading", "threadsignals", "subprocess", "os", "select", "poll", "epoll",
           "socket", "mmap", "ctypes", "faulthandler", "asyncio", "eintr", "fork1"]
REDIS = ["unit.type.string", "unit.type.list", "unit.type.hash", "unit.type.set", "unit.keyspace",
         "unit.dump", "unit.expire", "unit.multi", "unit.pubsub", "unit.scripting", "unit.lazyfree",
         "unit.other", "unit.shutdown", "integration.rdb", "integration.aof",
         "integration.logging", "integration.replication-2"]
STRESSORS = ["malloc", "fork", "vfork", "pthread", "signal", "sigsegv", "sigsuspend", "vm"]


def compare(scripts, suite, part, barrier):
    script = TESTS / "suites" / f"{suite}.sh"
    plain = scripts.plain(script, part)
    stressed = scripts.on_gleaner(script, part, stress=1, barrier=barrier)
    expected, found = (Counter(run.stdout.splitlines()) for run in (plain, stressed))
    outcomes = Counter(line.split()[0] for line in expected.elements())
    confirmed = [cycle["barrier"] for cycle in stressed.cycles if not cycle["survey"]]
    print(f"{suite} {part}: {dict(outcomes)}, {len(confirmed)} cycles")

    assert outcomes["passed"], plain.stderr[-4000:]
    if found != expected:
        pytest.fail(f"{stressed.stderr[-8000:]}\nonly without gleaner: {list(expected - found)}\n"
                    f"only with gleaner: {list(found - expected)}", pytrace=False)
    assert barrier in confirmed
    assert stressed.warnings == []


@pytest.mark.parametrize("module", CPYTHON)
def test_cpython(scripts, module, barrier):
    compare(scripts, "cpython", f"test_{module}", barrier)


@pytest.mark.parametrize("unit", REDIS)
def test_redis(scripts, unit, barrier):
    compare(scripts, "redis", unit, barrier)


@pytest.mark.parametrize("stressor", STRESSORS)
def test_stress_ng(scripts, stressor, barrier):
    compare(scripts, "stress-ng", stressor, barrier)
