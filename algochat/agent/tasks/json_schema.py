"""A task's arguments as a JSON Schema describes them. Import this late: its library is slow to.

Nothing is ever fetched. The registry of other documents is empty, and has no way to retrieve one.
"""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic_core import from_json
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from algochat.agent.tasks.arguments import bad_argument, bad_task

_NO_DOCUMENTS = Registry[Any]()
_LONGEST_PROBLEM = 150  # characters. The library's words begin with the whole of the value.


class SchemaArguments:
    """Arguments that reach their task as a dict, with the defaults of the top-level properties."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        try:
            self.schema: dict[str, Any] = json.loads(json.dumps(dict(schema), allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise bad_task(f"The schema is not JSON: {error}", "Use only JSON's types") from None
        draft = _draft_of(self.schema)
        if self.schema.get("type", "object") != "object":
            fix = 'Write {"type": "object", "properties": {...}}'
            raise bad_task("A task's schema describes an object", fix)
        _check_references(self.schema, specification_with(draft.ID_OF(draft.META_SCHEMA)))
        self._check = validators.extend(draft, {"uniqueItems": _unique_items})(
            # A `$ref` to a schema that names its draft would go back to the library's own class.
            {key: value for key, value in self.schema.items() if key != "$schema"},
            registry=_NO_DOCUMENTS,
        )
        self.names = self.schema.get("properties", {})
        self._defaults = {
            name: about["default"]
            for name, about in self.names.items()
            if isinstance(about, dict) and "default" in about
        }

    def require(self, name: str) -> None:
        if name not in self._defaults and name not in self.schema.get("required", ()):
            message = f"The argument {name!r} decides what a caller needs, and may be left out"
            raise bad_task(message, "List it under `required`, or give it a `default`")

    def peek(self, data: bytes, texts: frozenset[str], amount: str | None) -> Mapping[str, object]:
        values = self._defaults | _read(data)
        if missing := {*texts, *filter(None, [amount])} - values.keys():
            raise bad_argument([min(missing)], "Field required")
        return values

    def parse(self, data: bytes) -> tuple[dict[str, Any], Mapping[str, object]]:
        sent = _read(data)
        try:
            problem = next(self._check.iter_errors(sent), None)
        except (RecursionError, OverflowError):
            raise bad_argument((), "They are too deep or too large to check") from None
        if problem:
            is_short = len(problem.message) <= _LONGEST_PROBLEM
            rule = f"It does not meet {problem.validator}: {problem.validator_value!r}"
            raise bad_argument(problem.absolute_path, problem.message if is_short else rule)
        values = deepcopy(self._defaults) | sent
        return values, values


def _read(data: bytes) -> dict[str, Any]:
    try:
        sent = from_json(data, allow_inf_nan=False)
    except ValueError:
        sent = None
    if not isinstance(sent, dict):
        raise bad_argument((), "They are not a JSON object")
    return sent


def _draft_of(schema: dict[str, Any]) -> Any:
    """The library's class for the schema's draft, once the schema has passed that draft's rules."""
    draft = Draft202012Validator
    if "$schema" in schema:
        is_text = isinstance(schema["$schema"], str)
        if not (draft := is_text and validators.validator_for(schema, default=None)):
            message = f"The schema's draft, {schema['$schema']!r}, is not known"
            raise bad_task(message, "Leave out `$schema` to use draft 2020-12")
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        message = f"The schema is wrong at {error.json_path}: {error.message[:200]}"
        raise bad_task(message, "Correct it there") from None
    return draft


def _check_references(schema: dict[str, Any], draft: Specification[Any]) -> None:
    """Raises BadInput unless each reference leads to a part of the schema itself."""
    waiting = [(schema, _NO_DOCUMENTS.resolver_with_root(draft.create_resource(schema)))]
    seen = set()
    while waiting:
        part, resolver = waiting.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for each in draft.create_resource(part).subresources():
            waiting.append((each.contents, resolver.in_subresource(each)))
        for reference in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            try:
                found = resolver.lookup(str(reference))
            except (Unresolvable, ValueError):
                message = f"The schema refers to {reference!r}, which is not a part of it"
                fix = 'Nothing is fetched, so put that under `$defs` and write "#/$defs/name"'
                raise bad_task(message, fix) from None
            waiting.append((found.contents, found.resolver))


def _unique_items(_: object, wanted: bool, items: object, __: object) -> Iterator[ValidationError]:
    """The library compares each pair of objects, so one long list would hold up the agent."""
    if wanted and isinstance(items, list) and len(set(map(_canonical, items))) < len(items):
        yield ValidationError("It has the same item twice")


def _canonical(value: object) -> str:
    """Text that is the same just when JSON Schema calls two values equal, as it does 1 and 1.0."""
    whole = json.loads(json.dumps(value), parse_float=_whole_if_possible)
    return json.dumps(whole, sort_keys=True)


def _whole_if_possible(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number
