"""No value holds up an agent through its task's JSON Schema, or slips past a pattern."""

import json

import pytest

from algochat import BadInput, Refused
from algochat.agent.tasks.json_schema import SchemaArguments
from tests.support import raises

WORDS = r"^(\w+\s?)*$"  # Backtracking would take years over ALMOST_WORDS.
ALMOST_WORDS = "a" * 60 + "!"
BY_KEY = {
    "properties": {"!": {}},
    "patternProperties": {WORDS: {"type": "integer"}},
    "additionalProperties": False,
}


def parse(schema, value):
    arguments = SchemaArguments({"properties": {"it": schema}})
    return arguments.parse(json.dumps({"it": value}).encode())[0]["it"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": "^[a-z]+$"}, "main", "main\n"),
        ({"pattern": r"^[\d.]+$"}, "1.2", "\u0663"),
        ({"pattern": r"^\w{1,255}\\d$"}, "a_1\\d", "é\\d"),
        ({"pattern": WORDS}, 1, ALMOST_WORDS),
        ({"pattern": "[a-z]+@"}, "to a@b", "a" * 1_000_000),
        (BY_KEY, {"a b": 1, "!": ""}, {ALMOST_WORDS: 1}),
        (BY_KEY, "no object", {"a b": "text"}),
        (
            {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            {"a": 1},
            {"b": 1},
        ),
    ],
    ids=range(8),
)
def test_a_pattern_means_what_json_schema_says_and_never_backtracks(schema, good, bad):
    assert parse(schema, good) == good
    with raises(Refused, "bad_arguments"):
        parse(schema, bad)


def test_a_tree_whose_check_doubles_at_each_level_is_refused():
    def tree(depth):
        return {"op": "not", "of": tree(depth - 1)} if depth else {"op": "neg"}

    below = {"$ref": "#/properties/it"}
    schema = {
        "oneOf": [{"properties": {"op": {"const": op}, "of": below}} for op in ("neg", "not")]
    }
    with raises(Refused, "bad_arguments", "too deep or too large"):
        parse(schema, tree(40))
    assert parse(schema, tree(3)) == tree(3)


def test_a_number_is_finite():
    with raises(Refused, "bad_arguments", "not a JSON object"):
        SchemaArguments({}).parse(b'{"it": [1e999]}')


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"pattern": "^(?!-)"}, "look-ahead"),
        ({"patternProperties": {r"(a)\1": {}}}, "back-reference"),
        ({"$schema": "http://json-schema.org/draft-07/schema#"}, "only at the top"),
        ({"unevaluatedItems": {"type": "string"}}, "unevaluatedItems"),
        ({"allOf": [BY_KEY], "unevaluatedProperties": False}, "unevaluatedProperties"),
    ],
)
def test_what_has_no_bound_on_its_cost_is_refused_when_it_is_declared(schema, words):
    with raises(BadInput, "bad_task", words):
        SchemaArguments({"properties": {"it": schema}})
