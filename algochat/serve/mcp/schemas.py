"""Turns a tool's JSON Schema into its task's. It does no I/O.

A scope bounds only the arguments that it names. So the task takes no argument that the tool does
not list, and none that seems to name a second place.
"""

import json
import re
from collections.abc import Collection
from string import Formatter
from typing import Any

from algochat import BadInput
from algochat.agent.tasks.json_schema import SchemaArguments
from algochat.cli import suggest

MAX_SCHEMA_BYTES = 64 * 1024  # Every caller is sent it, at the agent's expense.
_PLACE = re.compile(
    r"(path|(?<!pro)file|file_?name|dir|directory|directorie|folder|root|cwd|url|uri"
    r"|source|src|destination|dest|dst|target|output)s?$|^(to|from)$",
    re.IGNORECASE,
)
_MORE_ARGUMENTS = {"additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf"}
_VALUES = ("const", "default", "enum", "examples")  # keywords that hold no schema


def holes_of(scopes: Collection[str]) -> list[str]:
    """The arguments that the scopes name. A malformed scope is reported when it is declared."""
    try:
        return [name for scope in scopes for _, name, _, _ in Formatter().parse(scope) if name]
    except ValueError:
        return []


def task_schema(
    given: dict[str, Any], holes: Collection[str], unscoped: Collection[str]
) -> dict[str, Any]:
    """Raises BadInput."""
    if len(json.dumps(given)) > MAX_SCHEMA_BYTES:
        message = f"The tool's schema is over {MAX_SCHEMA_BYTES:,} bytes"
        raise BadInput("bad_task", message, "Leave the tool out")
    schema: dict[str, Any] = _without_slow_patterns(given)
    SchemaArguments(schema)  # so that what follows reads a schema that is well formed
    listed = schema.setdefault("properties", {})
    for name in (name for name in (*holes, *unscoped) if name not in listed):
        raise BadInput("bad_scope", f"The tool has no argument `{name}`", suggest(name, listed))
    if holes:
        for name in [name for name in listed if name not in (*holes, *unscoped)]:
            if _names_a_place(name, listed[name]):
                _withhold(schema, name)
    if holes or not _MORE_ARGUMENTS & schema.keys():
        schema.pop("patternProperties", None)
        schema["additionalProperties"] = False
    return schema


def _names_a_place(name: str, about: Any) -> bool:
    about = about if isinstance(about, dict) else {}
    is_bounded = "enum" in about or about.get("type") in ("boolean", "integer", "number")
    return bool(_PLACE.search(name)) and not is_bounded


def _withhold(schema: dict[str, Any], name: str) -> None:
    if name in schema.get("required", ()):
        message = f"The argument `{name}` seems to name a place, and the scope does not bound it"
        fix = f'Add a scope with {{{name}}}, or write `unscoped = ["{name}"]` to allow any value'
        raise BadInput("bad_scope", message, fix)
    del schema["properties"][name]


def _without_slow_patterns(part: Any) -> Any:
    """Leave to the server each pattern that the agent cannot match in a bounded time."""
    if isinstance(part, list):
        return list(map(_without_slow_patterns, part))
    if not isinstance(part, dict):
        return part
    return {
        key: value if key in _VALUES else _without_slow_patterns(value)
        for key, value in part.items()
        if not (key == "pattern" and isinstance(value, str) and _is_slow(value))
    }


def _is_slow(pattern: str) -> bool:
    try:
        SchemaArguments({"pattern": pattern})
    except BadInput:
        return True
    return False
