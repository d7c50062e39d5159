"""Given any bytes, each parser returns a value or raises our own error."""

import json
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.parsers.targets import TARGETS, feed

ODD = [None, True, -1, 0, 2**63, 2**64 - 1, 1.5, "", "é\n", "x" * 5000, [], [[]], {}, {"a": {}}]


@pytest.mark.parametrize("name", TARGETS)
def test_the_sample_is_valid(name):
    parse, sample = TARGETS[name]
    parse(sample)
    assert sample


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=40)
@given(
    patch=st.binary(max_size=40), start=st.floats(0, 1), length=st.sampled_from([0, 1, 8, 10**6])
)
def test_bytes_spliced_into_a_valid_input(name, patch, start, length):
    sample = TARGETS[name][1]
    at = int(start * len(sample))
    feed(name, sample[:at] + patch + sample[at + length :])


def altered(value, odd):
    """Copies of a value, each with one part missing or replaced."""
    yield from odd
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: changed} for changed in altered(part, odd))
    elif isinstance(value, list):
        for index, part in enumerate(value[:2]):
            yield from ([*value[:index], c, *value[index + 1 :]] for c in altered(part, odd))


def structured(sample):
    with suppress(ValueError):
        return [json.dumps(value).encode() for value in altered(json.loads(sample), ODD)]
    with suppress(ValueError):
        odd = [*ODD, b"", bytes(32), b"\xff", msgpack.ExtType(5, b""), msgpack.Timestamp(1)]
        return [msgpack.packb(value) for value in altered(msgpack.unpackb(sample), odd)]
    return []


@pytest.mark.parametrize("name", [name for name in TARGETS if name != "transcript"])
def test_odd_values_and_deep_nesting(name):
    for data in (*structured(TARGETS[name][1]), b"[" * 50_000, b"\x91" * 50_000, b'{"a":' * 9000):
        feed(name, data)
