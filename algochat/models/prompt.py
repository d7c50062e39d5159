"""Puts a task into words that fit a model's window, and reads the answer. It does no I/O.

Everything that others wrote is JSON data, apart from the instructions, which hold only our own
words and the persona. The answer must fit a schema, so no verdict is ever parsed out of prose.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from algochat.attachment import File
from algochat.errors import BadInput
from algochat.models.conversation import Conversation, Line, first_problem

Cut = Callable[[str], str]

_LINE_TOKENS = 8  # what a chat template puts round each message
_MAX_FILE_TEXT = 16_384  # bytes of a file whose text a model is given
_MAX_CANDIDATES = 1000  # places in an answer where an object may start
# About one match for each token of a small vocabulary. It errs high on prose and code.
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,6}| {2,8}| ?[^ ]| ")
# Such a vocabulary spells most Asian characters with two tokens, and Hangul and emoji with three.
_SECOND, _THIRD = re.compile("[^\0-\u07ff]"), re.compile("[^\0-\uabff]")


def estimate_tokens(text: str) -> int:
    return sum(pattern.subn("", text)[1] for pattern in (_TOKEN, _SECOND, _THIRD))


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def shown(file: File) -> dict[str, object]:
    """A file without its bytes, which would only fill the model's window."""
    about = {"file": file.name, "media_type": file.media_type, "size_bytes": len(file.data)}
    with suppress(UnicodeDecodeError):
        if len(file.data) <= _MAX_FILE_TEXT and b"\0" not in file.data:
            about["text"] = file.data.decode()
    return about


def require_room(what: str, tokens: int, room: int, reader: str) -> None:
    if tokens > room:
        message = (
            f"{what} takes about {tokens:,} tokens, and {reader} has room for {max(room, 0):,}"
        )
        fix = "Send it in parts, or set `context_tokens` if the model's window is larger"
        raise BadInput("too_large", message, fix)


@dataclass(frozen=True)
class Prompt(ABC):
    """Our instructions, the form that the answer must fit, and a record of others' words."""

    instructions: str
    form: type[BaseModel]

    @property
    def schema_request(self) -> str:
        schema = to_json(self.form.model_json_schema())
        return f"Answer with one JSON object that fits this schema, and nothing else:\n{schema}"

    @abstractmethod
    def record(self, room: int, reader: str) -> str:
        """The data, in at most `room` tokens. Raises BadInput, which names the `reader`."""

    def read(self, text: str) -> dict[str, Any]:
        """The one answer in `text`, which may have prose or a fence round it. Raises ValueError."""
        answers, problem = [], "it holds no JSON object"
        for candidate in _objects(text):
            try:
                answer = self.form.model_validate(candidate).model_dump()
            except ValidationError as error:
                problem = first_problem(error)
            else:
                answers.append(answer)
        if not answers:
            raise ValueError(problem)
        if any(answer != answers[0] for answer in answers):  # one may be quoted from the material
            raise ValueError("it holds several answers")
        return answers[0]


def recent(conversation: Conversation, room: int, reader: str) -> list[Line]:
    """The newest message whole, after as many earlier ones as fit. Raises BadInput."""
    lines = [Line(False, conversation.question)]
    tokens = estimate_tokens(conversation.question) + _LINE_TOKENS
    require_room("The message", tokens, room, reader)
    for line in reversed(conversation.history):
        if (tokens := tokens + estimate_tokens(line.text) + _LINE_TOKENS) > room:
            break
        lines.append(line)
    while lines[-1].ours:  # some servers insist that the user speaks first
        lines.pop()
    return lines[::-1]


def cut_to(limit: int) -> Cut:
    return lambda text: text if len(text) <= limit else f"{text[:limit]} [cut short]"


def _objects(text: str) -> list[object]:
    """The outermost JSON objects in some text."""
    found: list[object] = []
    end = 0
    decoder, opening = json.JSONDecoder(strict=False), re.compile(r'\{\s*"')
    for _ in range(_MAX_CANDIDATES):
        if not (match := opening.search(text, end)):
            return found
        try:
            value, end = decoder.raw_decode(text, match.start())
            found.append(value)
        except (ValueError, RecursionError):
            end = match.end()
    raise ValueError("it holds too much other JSON")
