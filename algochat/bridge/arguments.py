"""Reads a task's arguments from what follows `!run TASK`. It does no I/O."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from algochat import BadInput, File, TaskInfo
from algochat.attachment import MARK
from algochat.wire.room_bot import split_arguments


def usage(task: TaskInfo) -> str:
    holes = (
        f"<attach {name}>" if _is_file(about) else f"<{name}>"
        for name, about in _required(task).items()
    )
    return " ".join(["!run", task.name, *holes])


def read_arguments(task: TaskInfo, text: str, files: Sequence[File]) -> dict[str, Any]:
    """The required ones in order, or any as a JSON object. Attachments are its files, in order."""
    required = _required(task)
    for_files = [name for name, about in required.items() if _is_file(about)]
    names = [name for name in required if name not in for_files]
    given = None
    if text.startswith("{"):
        with suppress(ValueError):
            given = from_json(text, allow_inf_nan=False)
    elif (words := split_arguments(text, len(names))) is not None:
        given = {name: _read(word, required[name]) for name, word in zip(names, words, strict=True)}
    if given is None or len(files) != len(for_files):
        fix = f"Write `{usage(task)}`, or give the arguments as a JSON object"
        raise BadInput("bad_arguments", "Those are not the task's arguments", fix)
    return {**given, **dict(zip(for_files, files, strict=True))}


def _required(task: TaskInfo) -> dict[str, Any]:
    match task.arguments:  # which is the peer's word, and may have any shape
        case {"properties": dict(properties), "required": list(required)}:
            return {name: about for name, about in properties.items() if name in required}
    return {}


def _is_file(about: object) -> bool:
    return f'"{MARK}"' in json.dumps(about)


def _read(word: str, about: object) -> object:
    match about:
        case {"type": "integer" | "number" | "boolean" | "array" | "object"}:
            with suppress(ValueError):
                return from_json(word, allow_inf_nan=False)
    return word
