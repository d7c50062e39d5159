"""Something that a caller wants done here, and what has been found out about its right to it."""

import json
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Protocol

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from algochat.agent.core.runtime import Topic
from algochat.agent.grants.control import Control
from algochat.attachment import File
from algochat.delegation.grant import Grant
from algochat.wire.request import Notice, Waiting

LOCAL_PREFIX = "local-"  # of the id of an action that did not come over the chain


def topic_of(action: str) -> Topic:
    return Topic(f"Something has happened to the job or action {action}")


class Listener(Protocol):
    """Is told how an action and its reviews go, so that its job and its caller can follow."""

    def opened(self, waiting: Waiting) -> None:
        """Called in the transaction that opens the review, or takes it up after a restart."""

    async def announce(self, notice: Notice) -> None:
        """Tell the caller whom the action waits for."""

    async def decided(self, *, approved: bool) -> None: ...

    def progress(self, text: str, permille: int | None) -> None: ...

    async def question(self, text: str, seconds: float) -> str:
        """Put a question to the caller, and wait for the reply. Raises TaskFailed."""


@dataclass
class Action:
    """A job, or a call of `Agent.perform` or `Agent.authorize`, as the checks see it."""

    id: str
    caller: str
    task: str
    arguments: bytes  # JSON, as it came
    grant: Grant | None = None
    passed_on: Grant | None = None  # the part of it that the caller passed on to this agent
    deputy: bool = False  # the caller acts for someone else, so being a root does not count
    round: int = 0  # that confirmed it, if it came over the chain
    is_rerun: bool = False  # it started before a crash, and was charged to its grant then
    reads_packed: bool = True  # whether its caller takes a result's files as bytes
    listener: Listener | None = None
    control: Control = field(default_factory=Control)

    # Filled in by the checks.
    verified: bool = False  # whether `grant` has passed a check, which an open task does not need
    parsed: object = None  # a model, or for a JSON Schema a dict
    scopes: tuple[str, ...] = ()
    amount: int | None = None
    approved: set[str] = field(default_factory=set)  # scopes that people have approved for it

    def shown_arguments(self) -> str:
        """The arguments with their defaults, in ASCII, where no character can hide or mislead."""
        with suppress(ValueError):  # a model may read what it cannot write
            if self.parsed is not None:
                return json.dumps(to_jsonable_python(_values(self.parsed), fallback=repr))
        return json.dumps(json.loads(self.arguments))


def _values(value: object) -> object:
    """The values that the task will read. A model's own dump may omit or rewrite fields."""
    if isinstance(value, File):  # The hash ties an approval to the bytes.
        about = {"name": value.name, "media_type": value.media_type}
        return about | {"size_bytes": len(value.data), "sha256": value.sha256}
    if isinstance(value, RootModel):
        return _values(value.root)
    if isinstance(value, BaseModel):
        declared = type(value).model_fields.items()
        named = {info.alias or name: getattr(value, name) for name, info in declared}
        return _values((value.model_extra or {}) | named)
    if is_dataclass(value):
        return {each.name: _values(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _values(item) for key, item in value.items()}
    if isinstance(value, Set):  # in one order, so that a restart finds the same review
        return sorted(map(_values, value), key=repr)
    return list(map(_values, value)) if isinstance(value, list | tuple) else value
