"""What a mind is given to answer a message, outside any council."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from pydantic import BaseModel, ValidationError

from algochat.attachment import File
from algochat.errors import BadInput

# A tool's arguments. With a JSON Schema, its function gets them as a dict, and checks them itself.
Form = type[BaseModel] | Mapping[str, Any]


class Line(NamedTuple):
    """One earlier message of a conversation."""

    ours: bool  # the agent said it, and not its contact
    text: str


@dataclass(frozen=True)
class Tool:
    """Something that a mind may do for the contact. Awaiting it gives JSON, or an AlgoChatError."""

    description: str
    arguments: Form
    run: Callable[[Any], Awaitable[object]]

    @property
    def schema(self) -> dict[str, Any]:
        form = self.arguments
        return dict(form) if isinstance(form, Mapping) else form.model_json_schema()

    async def __call__(self, /, **arguments: object) -> object:
        if isinstance(self.arguments, Mapping):
            return await self.run(arguments)
        try:
            parsed = self.arguments.model_validate(arguments)
        except ValidationError as error:
            raise BadInput("bad_arguments", first_problem(error), "Correct it") from None
        return await self.run(parsed)


@dataclass(frozen=True)
class Conversation:
    """One contact's newest message, and what was said before it."""

    question: str
    sender: str  # an address
    history: tuple[Line, ...] = ()  # oldest first
    tools: Mapping[str, Tool] = field(default_factory=dict)
    room: str | None = None  # for a post, the room's id. Every member reads the answer.
    files: list[File] | None = None  # A mind adds those that are to follow its reply, if any can.


@runtime_checkable
class Talker(Protocol):
    """A mind that can also answer messages, as all those in `council.minds` can."""

    async def reply(self, conversation: Conversation) -> str:
        """An empty answer is not sent."""


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"`{'.'.join(map(str, problem['loc']))[:80]}`: {problem['msg'][:200]}"
