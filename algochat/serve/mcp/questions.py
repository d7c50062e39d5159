"""Puts an MCP server's form to a job's caller, one field to a question."""

from typing import Any

from mcp import types
from pydantic import TypeAdapter

from algochat import AlgoChatError, Call
from algochat.agent.tasks.answers import cut
from algochat.wire.request import MAX_QUESTION_BYTES

DECLINED = types.ElicitResult(action="decline")

_MAX_FIELDS = 8  # since each question costs both sides a fee
_TRIES = 3  # at an answer that fits its field
_TYPES = {"boolean": bool, "integer": int, "number": float}
_HINTS = {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}


async def ask_caller(call: Call, form: Any) -> types.ElicitResult:
    """Ask for the required fields, or for all if none is. A form with no field asks for a yes."""
    try:
        fields = form.requested_schema.get("properties", {})
        names = form.requested_schema.get("required") or list(fields)
        if not names:
            agreed = await _ask(call, form.message, {"type": "boolean"})
            return types.ElicitResult(action="accept", content={}) if agreed else DECLINED
        if len(names) > _MAX_FIELDS:
            return DECLINED
        content = {}
        for name in names:
            label = fields[name].get("description") or fields[name].get("title") or name
            content[name] = await _ask(call, f"{form.message}\n{label}", fields[name])
        return types.ElicitResult(action="accept", content=content)
    except (AlgoChatError, AttributeError, LookupError, TypeError, ValueError):
        return DECLINED  # There is no usable answer, or the form is malformed.


async def _ask(call: Call, text: str, field: dict[str, Any]) -> Any:
    """Raises ValueError if no answer fits."""
    kind, choices = field.get("type", ""), _choices(field.get("items", field))
    hint = _HINTS.get(kind, "")
    if choices:
        hint = f"{'any, with commas,' if kind == 'array' else 'one'} of: {', '.join(choices)}"
    text = cut(text, MAX_QUESTION_BYTES // 2) + (cut(f" ({hint})", 1000) if hint else "")
    for attempt in range(_TRIES):
        answer = await call.question(f"That does not fit. {text}" if attempt else text)
        words = [word.strip() for word in (answer.split(",") if kind == "array" else [answer])]
        if choices and not set(words) <= set(choices):
            continue
        if kind not in _TYPES:
            return words if kind == "array" else words[0]
        try:
            return TypeAdapter(_TYPES[kind], config={"allow_inf_nan": False}).validate_python(
                *words
            )
        except ValueError:
            continue
    raise ValueError("No answer fits")


def _choices(field: dict[str, Any]) -> list[str]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return list(map(str, field.get("enum") or (one["const"] for one in titled if "const" in one)))
