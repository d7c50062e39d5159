"""Reads what a client's message asks for. It does no I/O.

Whatever is sent costs money. So a message that could mean two things, or that has a part which
would be left out, is refused.
"""

import re
from dataclasses import dataclass
from typing import Any

from a2a.types import Message
from pydantic_core import from_json

from algochat import BadInput, File
from algochat.a2a.parts import Content, read_parts

MAX_PARTS = 101  # a call and its files
FORM = '{"task": "NAME", "arguments": {...}}'

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)  # which models put around JSON
_TASK_KEY = re.compile(r"""["']task["']\s*:""")


@dataclass(frozen=True)
class Call:
    """One of the peer's tasks, with its arguments."""

    task: str
    arguments: dict[str, Any]


def read_request(message: Message) -> Call | str:
    """The call that a first message makes, or else its text. Raises BadInput or BadData."""
    content = _content(message)
    texts = [text for text in content.texts if not _is_call(text)]
    calls = [*content.data, *map(_parse, filter(_is_call, content.texts))]
    if not calls:
        return _only_text(content)
    match calls:
        case [{"task": str(task), **rest}] if rest.keys() <= {"arguments"}:
            arguments = rest.get("arguments")
        case _:
            raise _malformed("The message's JSON is not one call of a task")
    if not isinstance(arguments, dict | None):
        raise _malformed("The arguments are not a JSON object")
    if any(map(str.strip, texts)):
        raise _malformed("The message has text beside its call, which the task would not get")
    return Call(task, _with_files(arguments or {}, content.files))


def read_answer(message: Message) -> tuple[str, str | None]:
    """An answer's text, and the id of its question if the client gave that. Raises BadInput."""
    content = _content(message)
    if content.data or content.files:
        raise BadInput("bad_content", "An answer is only text", "Send it as a text part")
    question = message.metadata.fields.get("question")
    return "\n".join(content.texts), (question.string_value if question else None)


def _content(message: Message) -> Content:
    if len(message.parts) > MAX_PARTS:
        raise BadInput("too_large", f"A message has up to {MAX_PARTS} parts", "Send an archive")
    if not all(part.WhichOneof("content") for part in message.parts):
        raise BadInput("usage", "A part is empty", "Give it `text`, `data` or `raw`")
    content = read_parts(message.parts)
    if content.links:
        fix = "Send the file's bytes in a `raw` part"
        raise BadInput("bad_content", "A part gives a URL, and the gateway fetches none", fix)
    return content


def _only_text(content: Content) -> str:
    if content.files:
        fix = f"Name a task with {FORM}, and give the file as an argument"
        raise BadInput("bad_content", "A message with no task is only text", fix)
    if not (text := "\n".join(content.texts)).strip():
        raise BadInput("usage", "The message has no text", "Write something, or name a task")
    return text


def _unfenced(text: str) -> str:
    fenced = _FENCE.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced else text


def _is_call(text: str) -> bool:
    """Whether it is meant as one. A broken call must not go out as a message."""
    return _unfenced(text).startswith("{") and bool(_TASK_KEY.search(text))


def _parse(text: str) -> Any:
    try:
        return from_json(_unfenced(text), allow_inf_nan=False)
    except ValueError as error:
        raise _malformed(f"The text starts like a call, and is not JSON: {error}") from None


def _with_files(arguments: dict[str, Any], files: list[File]) -> dict[str, Any]:
    """Put each file where an argument has `{"file": its name}`."""
    named = {file.name: file for file in files}
    if len(named) < len(files):
        raise BadInput("usage", "Two files have the same name", "Give each its own `filename`")
    unused = set(named)

    def fill(value: Any) -> Any:
        match value:
            case {"file": str(name)} if len(value) == 1 and (safe := File(name, b"").name) in named:
                unused.discard(safe)
                return named[safe]
            case dict():
                return {key: fill(item) for key, item in value.items()}
            case list():
                return list(map(fill, value))
        return value

    filled = {name: fill(value) for name, value in arguments.items()} if files else arguments
    if unused:
        fix = f'Give an argument the value {{"file": "{min(unused)}"}}'
        raise BadInput("usage", f"No argument names the file {min(unused)}", fix)
    return filled


def _malformed(message: str) -> BadInput:
    return BadInput("usage", message, f"Send only {FORM}, and any files that it names")
