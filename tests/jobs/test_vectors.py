"""Known answers for version 2 of the task formats, which must never change."""

import json
from pathlib import Path

import msgpack
import pytest

from algochat.errors import BadData
from algochat.wire.request import Answer, Ask, Notice

RECORDS = {"ask": Ask, "answer": Answer, "notice": Notice}
CASES = json.loads((Path(__file__).parents[1] / "vectors/jobs.json").read_text())


def plain(value):
    """What MessagePack holds, with bytes in hex."""
    return json.loads(json.dumps(value, default=bytes.hex))


@pytest.mark.parametrize("name", CASES)
def test_known_answers(name):
    case = CASES[name]
    data = bytes.fromhex(case["record"])
    record = RECORDS[case["kind"]].decode(data)
    assert record.encode() == data
    assert plain(record.model_dump(exclude_defaults=True)) == case["fields"]
    assert plain(msgpack.unpackb(data)) == case["fields"]


@pytest.mark.parametrize(
    "fields",
    [
        {"status": {"text": "é" * 101}},
        {"status": {"permille": 1001}},
        {"status": {"question": {"id": bytes(7), "text": ""}}},
        {"reply": {"question": bytes(8), "text": "x" * 4001}},
        {"withdrawn": bytes(33)},
    ],
)
def test_what_is_past_a_limit_is_refused(fields):
    with pytest.raises(BadData):
        Notice.decode(msgpack.packb(fields))
