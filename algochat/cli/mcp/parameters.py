"""A tool's parameters in the forms that hosts accept, and its arguments as hosts send them.

Hosts hand a tool's schema to a model's provider, and each provider knows a different part of JSON
Schema. All of them know a parameter with one type, so that is the only form that is given out.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]

_KNOWN_EVERYWHERE = ("type", "description", "enum", "required", "minimum", "maximum")
_MAX_DEPTH = 8  # A type that contains itself has to end somewhere.


def plain(schema: Schema, definitions: Schema | None = None, depth: int = 0) -> Schema:
    """The schema with one type for each value, and with no reference, union, format or null."""
    definitions = schema.get("$defs", {}) if definitions is None else definitions
    if depth > _MAX_DEPTH:
        return {"type": "object"}
    rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "oneOf")}
    if reference := schema.get("$ref"):
        return plain(definitions[reference.rpartition("/")[2]] | rest, definitions, depth + 1)
    if arms := schema.get("anyOf") or schema.get("oneOf"):
        first = next(arm for arm in arms if arm.get("type") != "null")
        return plain(first | rest, definitions, depth)
    result = {"type": "string"} | {key: schema[key] for key in _KNOWN_EVERYWHERE if key in schema}
    if schema.get("default") not in (None, "", []):
        result["default"] = schema["default"]
    inner: Schema = {}
    if result["type"] == "array":
        inner["items"] = plain(schema.get("items", {}), definitions, depth + 1)
    if "properties" in schema:
        fields = schema["properties"].items()
        inner["properties"] = {name: plain(each, definitions, depth + 1) for name, each in fields}
    return result | inner


def as_meant(
    arguments: dict[str, Any], schema: Schema, verbatim: Collection[str]
) -> dict[str, Any]:
    """Undo what hosts and models do to arguments. `schema` is a `plain` one.

    They fill in a parameter that they mean to leave out, and write values of any type as text.
    Text is never parsed where text is wanted, and a `verbatim` parameter may even be empty.
    """
    if not (parameters := schema["properties"]):
        return {}  # Some hosts make up a parameter for a tool that has none.
    may_be_empty, meant = (*schema.get("required", ()), *verbatim), {}
    for name, given in arguments.items():
        kind, value = parameters.get(name, {}).get("type", "string"), given
        if isinstance(given, str) and kind != "string":
            value = _from_text(given, kind)
        if value is not None and (value != "" or name in may_be_empty):
            meant[name] = value
    return meant


def _from_text(text: str, kind: str) -> object:
    if text.strip() in ("", "null"):
        return None
    if kind == "array" and not text.lstrip().startswith("["):
        return [text]
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text  # for the check of its type to refuse
