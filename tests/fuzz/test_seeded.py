import random
import re

import pytest

from tests.fuzz.targets import TARGETS

JSON_VALUE = re.compile(rb'(?<=: )("[^"\\]*"|\d+|null|\[[^\[\]]*\]|\{[^{}]*\})')
OTHER_VALUES = [
    b"null",
    b"1",
    b"-1",
    b"true",
    b'""',
    b'"x"',
    b"[]",
    b"[1]",
    b"[[]]",
    b"{}",
    b"[{}]",
    b'{"a": 1}',
]


def mutations(seeds, count):
    """Swap a JSON value for one of another type, or splice two seeds."""
    rng = random.Random(1)
    for _ in range(count):
        one, other = rng.choice(seeds), rng.choice(seeds)
        if (values := list(JSON_VALUE.finditer(one))) and rng.random() < 0.8:
            value = rng.choice(values)
            yield one[: value.start()] + rng.choice(OTHER_VALUES) + one[value.end() :]
        else:
            yield one[: rng.randrange(len(one) + 1)] + other[rng.randrange(len(other) + 1) :]


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_mutations(name):
    target, seeds = TARGETS[name]
    for data in mutations(seeds, 2500):
        try:
            target(data)
        except Exception as error:
            pytest.fail(f"{error!r} for {data!r}")
