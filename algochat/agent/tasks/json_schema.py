"""A task's arguments as a JSON Schema describes them. Import this late: its library is slow to.

Nothing is ever fetched. The registry of other documents is empty, and has no way to retrieve one.

A check runs on the agent's loop, for a value that anyone may have chosen. So patterns are matched
by pydantic's engine, which never backtracks, and the whole check has a time limit.
"""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any

import pydantic_core
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic_core import SchemaValidator, core_schema, from_json
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from algochat.agent.tasks.arguments import bad_argument, bad_task

_NO_DOCUMENTS = Registry[Any]()
_LONGEST_PROBLEM = 150  # characters. The library's words begin with the whole of the value.
_MAX_CHECK_SECONDS = 1  # of processor time. With `oneOf`, each level of a tree can double the work.
# In JSON Schema these are ASCII, and in the engine they would be all of Unicode.
_ASCII = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": "[0-9A-Za-z_]", r"\W": "[^0-9A-Za-z_]"}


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
        _check_cost(list(_parts(self.schema, specification_with(draft.ID_OF(draft.META_SCHEMA)))))
        self._deadline = 0.0
        rules = {
            keyword: partial(self._in_time, rule)
            for keyword, rule in (draft.VALIDATORS | _OWN_RULES).items()
        }
        self._check = validators.extend(draft, rules)(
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
        self._deadline = time.thread_time() + _MAX_CHECK_SECONDS
        try:
            problem = next(self._check.iter_errors(sent), None)
        except (RecursionError, OverflowError, TimeoutError):
            raise bad_argument((), "They are too deep or too large to check") from None
        if problem:
            is_short = len(problem.message) <= _LONGEST_PROBLEM
            rule = f"It does not meet {problem.validator}: {problem.validator_value!r}"
            raise bad_argument(problem.absolute_path, problem.message if is_short else rule)
        values = deepcopy(self._defaults) | sent
        return values, values

    def _in_time(self, rule: Callable[..., object], *about: object) -> object:
        if time.thread_time() > self._deadline:
            raise TimeoutError
        return rule(*about)


def _read(data: bytes) -> dict[str, Any]:
    try:
        sent = from_json(data, allow_inf_nan=False)
        json.dumps(sent, allow_nan=False)  # 1e999 is read as infinity all the same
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


def _parts(schema: dict[str, Any], draft: Specification[Any]) -> Iterator[dict[str, Any]]:
    """The schema, and then each one in it. Raises BadInput if a reference leads anywhere else."""
    waiting = [(schema, _NO_DOCUMENTS.resolver_with_root(draft.create_resource(schema)))]
    seen = set()
    while waiting:
        part, resolver = waiting.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        yield part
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


def _check_cost(parts: list[dict[str, Any]]) -> None:
    """Raises BadInput for what the library would check its own way, with no bound on the time."""
    if any("$schema" in part for part in parts[1:]):
        raise bad_task("A task's schema has `$schema` only at the top", "Remove the inner one")
    key_patterns = [pattern for part in parts for pattern in part.get("patternProperties", ())]
    for pattern in key_patterns + [part["pattern"] for part in parts if "pattern" in part]:
        _matcher(pattern)
    for part in parts:
        if part.get("unevaluatedItems", False) is not False:
            raise bad_task("`unevaluatedItems` can only be false", "Use `items`")
        others = part.get("unevaluatedProperties")
        if others is not None and (others is not False or key_patterns):
            message = "`unevaluatedProperties` can only be false, and not with `patternProperties`"
            raise bad_task(message, "Use `additionalProperties`")


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    """Says whether the pattern is found in a text. Raises BadInput."""
    plain = re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), pattern)
    try:
        return SchemaValidator(core_schema.str_schema(pattern=plain)).isinstance_python
    except pydantic_core.SchemaError:
        message = f"The pattern {pattern[:80]!r} cannot be matched in a bounded time"
        fix = "Use no look-ahead, look-behind or back-reference, and escape a literal { or ["
        raise bad_task(message, fix) from None


def _pattern(_: object, pattern: str, text: object, __: object) -> Iterator[ValidationError]:
    if isinstance(text, str) and not _matcher(pattern)(text):
        yield ValidationError(f"It does not match {pattern!r}")


def _pattern_properties(check: Any, parts: Any, value: object, _: object) -> Iterator[object]:
    if isinstance(value, dict):
        for pattern, part in parts.items():
            for key in filter(_matcher(pattern), value):
                yield from check.descend(value[key], part, path=key)


def _additional_properties(check: Any, part: object, value: object, schema: Any) -> Any:
    """The library's rule, for the keys that no pattern takes."""
    if isinstance(value, dict):
        matchers = list(map(_matcher, schema.get("patternProperties", ())))
        value = {key: value[key] for key in value if not any(takes(key) for takes in matchers)}
    rule = Draft202012Validator.VALIDATORS["additionalProperties"]
    return rule(check, part, value, {"properties": schema.get("properties", {})})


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


_OWN_RULES = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "uniqueItems": _unique_items,
}
