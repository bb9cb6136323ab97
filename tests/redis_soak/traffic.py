"""The commands that every server gets. The same seed gives the same ones, and the same data."""

import random
from collections.abc import Iterator

Command = tuple[str | bytes | int, ...]

KEYS = 4000  # Of each type. The data set stops growing, so that only the leak does.
MEMBER = "m" * 60

# Redis 7.0 leaks a copy of MEMBER in each of these, as in tests/leaks/redis-zdiff.sh.
LEAK: Command = ("ZDIFF", 8, "a", "b", "n1", "n2", "n3", "n4", "n5", "n6")


def value(dice: random.Random) -> bytes:
    """Half are the size of the leaked block, and so share its size class."""
    return dice.randbytes(len(MEMBER) if dice.random() < 0.5 else dice.randrange(1, 1000))


def first_data(dice: random.Random) -> Iterator[Command]:
    yield "ZADD", "a", 1, MEMBER
    yield "ZADD", "b", 1, MEMBER
    for key in range(KEYS):
        yield "SET", f"string:{key}", value(dice)
        yield "RPUSH", f"list:{key}", *(value(dice) for _ in range(4))
        yield "HSET", f"hash:{key}", *(part for n in range(4) for part in (n, value(dice)))
        yield "ZADD", f"rank:{key % 16}", dice.randrange(10**6), key


def mixed(dice: random.Random) -> list[Command]:
    """A few related writes and reads."""
    key, field = dice.randrange(KEYS), dice.randrange(4)
    string, queue, table, rank = f"string:{key}", f"list:{key}", f"hash:{key}", f"rank:{key % 16}"
    choices: list[list[Command]] = [
        [("GET", string), ("SET", string, value(dice))],
        [("UNLINK", string), ("APPEND", string, value(dice))],
        [("RPUSH", queue, value(dice)), ("LPOP", queue)],
        [("HGET", table, field), ("HSET", table, field, value(dice))],
        [("ZADD", rank, dice.randrange(10**6), key), ("ZRANGE", rank, 0, 9)],
        [("INCR", f"count:{key % 100}"), ("LRANGE", queue, 0, -1)],
    ]
    return dice.choice(choices)
