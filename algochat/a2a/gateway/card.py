"""The gateway's A2A card.

Without the token, it says only what the peer's card on the chain tells everyone. With the token, it
has the tasks that the peer lists for this agent. Asking for that list costs a fee and needs the
peer online, so the last one is kept in the home.
"""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from pydantic import TypeAdapter
from pydantic_core import from_json

from algochat import Agent, AlgoChatError, Found, Grant, TaskInfo, format_amount
from algochat.a2a.gateway.log import log
from algochat.a2a.gateway.messages import FORM
from algochat.attachment import MARK
from algochat.wire.card import Offer

FRESH_SECONDS = 300  # between two requests for the list, and how long each waits for the peer
WAIT_SECONDS = 3  # for news, before the card goes without. Clients often give up after five.
_EXAMPLE_VALUES = 50  # A peer's schema may refer to itself.
_MODES = ("text/plain", "application/json", "*/*")
_ONLY_PUBLIC = (
    "Any private tasks can be called too. To have them listed, make it a contact of the gateway's"
    " agent."
)
_STORED = TypeAdapter(list[TaskInfo])
_SIMPLEST = {"integer": 1, "number": 1, "boolean": True, "null": None}
_MESSAGE = AgentSkill(
    id="algochat:message",
    name="Message",
    description="Send plain text as a private message. The agent's reply is the answer.",
    tags=["message"],
    examples=["What can you do?"],
)


class Cards:
    """Makes the card for each request, from what is known of the peer."""

    def __init__(self, agent: Agent, peer: str, grant: Grant | str | None, url: str) -> None:
        self._agent = agent
        self._peer = peer
        self._grant = grant
        self._url = url
        self._lists = agent.notebook("a2a/skills/1")
        self._key = f"{peer} {grant.id if isinstance(grant, Grant) else grant or ''}"
        self._found: Found | None = None
        self._asking: asyncio.Task[None] | None = None
        self._asked = -float("inf")

    async def public(self) -> AgentCard:
        """This spends nothing."""
        await self._read_card()
        note = "Ask for this card with the token to see any private tasks."
        return self._card(self._offered(), note)

    async def private(self) -> AgentCard:
        asking = self.ask_for_list()
        await self._read_card()
        await asyncio.wait([asking], timeout=self._asked + WAIT_SECONDS - time.monotonic())
        if stored := self._lists.get(self._key):
            tasks = _STORED.validate_json(stored)
            is_whole = self._peer in self._agent.contacts() or not all(t.public for t in tasks)
            return self._card(tasks, "" if is_whole else _ONLY_PUBLIC)
        return self._card(self._offered(), "It has not listed its tasks, and may have others.")

    def ask_for_list(self) -> asyncio.Task[None]:
        """Ask the peer in the background, unless that was done lately."""
        if not self._asking or (
            self._asking.done() and time.monotonic() - self._asked >= FRESH_SECONDS
        ):
            self._asking, self._asked = asyncio.create_task(self._ask()), time.monotonic()
        return self._asking

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])

    async def _ask(self) -> None:
        try:
            tasks = await self._agent.tasks(self._peer, grant=self._grant, timeout=FRESH_SECONDS)
            self._lists[self._key] = _STORED.dump_json(tasks)
        except AlgoChatError as error:
            log.info("The agent has not listed its tasks. %s", error)

    async def _read_card(self) -> None:
        with suppress(AlgoChatError, TimeoutError):  # the last one will do
            async with asyncio.timeout(WAIT_SECONDS):
                self._found = await self._agent.card(self._peer)

    def _offered(self) -> list[TaskInfo]:
        return list(map(_task_of, self._found.tasks if self._found else ()))

    def _card(self, tasks: Sequence[TaskInfo], note: str) -> AgentCard:
        found = self._found
        about = (
            found.description if found else "",
            f"This is the AlgoChat agent {self._peer}. Plain text is a message to it.",
            f"To run one of its tasks, send only {FORM}, as a data part or as text.",
            note,
        )
        bearer = HTTPAuthSecurityScheme(scheme="Bearer", description="The gateway's token")
        return AgentCard(
            name=(found and found.name) or self._peer,
            description="\n".join(filter(None, about)),
            version=version("algochat"),
            supported_interfaces=[
                AgentInterface(url=self._url, protocol_binding=binding, protocol_version=protocol)
                for protocol in ("1.0", "0.3")
                for binding in ("JSONRPC", "HTTP+JSON")
            ],
            capabilities=AgentCapabilities(
                streaming=True, push_notifications=False, extended_agent_card=True
            ),
            security_schemes={"bearer": SecurityScheme(http_auth_security_scheme=bearer)},
            security_requirements=[SecurityRequirement(schemes={"bearer": StringList()})],
            default_input_modes=_MODES,
            default_output_modes=_MODES,
            skills=[*map(_skill_of, tasks), _MESSAGE],
        )


def _task_of(offer: Offer) -> TaskInfo:
    schema = None
    with suppress(ValueError):
        schema = from_json(offer.arguments)
    return TaskInfo(
        name=offer.name,
        description=offer.description,
        public=True,
        price_microalgos=offer.price_microalgos + offer.reply_fee_microalgos,
        free_per_day=offer.free_per_day,
        arguments=schema if isinstance(schema, dict) else {},
    )


def _skill_of(task: TaskInfo) -> AgentSkill:
    """A2A's skills have no field for a schema or a price, so those are lines of the description."""
    schema = json.dumps(task.arguments)
    lines = [task.description]
    if task.price_microalgos:
        free = f", or one of its {task.free_per_day} free calls a day" if task.free_per_day else ""
        lines.append(f"Price: {format_amount(task.price_microalgos)}{free}")
    if task.scopes:
        lines.append(f"Needs a grant for: {', '.join(task.scopes)}")
    if MARK in schema:
        lines.append('Send a file as a raw part, and give its argument {"file": "ITS NAME"}.')
    lines.append(f"Arguments, as JSON Schema: {schema}")
    example = _example(task.arguments, task.arguments, iter(range(_EXAMPLE_VALUES)))
    call = {"task": task.name, "arguments": example if isinstance(example, dict) else {}}
    return AgentSkill(
        id=task.name,
        name=task.name,
        description="\n".join(filter(None, lines)),
        tags=["task", "public" if task.public else "private"],
        examples=[json.dumps(call)],
    )


def _example(schema: Any, root: dict[str, Any], budget: Iterator[int]) -> Any:
    """A value in the shape of a schema, with only its required fields."""
    match schema if next(budget, None) is not None else None:
        case {"const": value} | {"examples": [value, *_]} | {"enum": [value, *_]}:
            return value
        case {"$ref": str(path)} if isinstance(known := root.get("$defs"), dict):
            return _example(known.get(path.removeprefix("#/$defs/")), root, budget)
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _example(first, root, budget)
        case {"properties": dict(fields)} if MARK in fields:
            return {"file": "notes.txt"}
        case {"properties": dict(fields), "required": list(required)}:
            names = (name for name in required if isinstance(name, str))
            return {name: _example(fields.get(name), root, budget) for name in names}
        case {"type": "object"}:
            return {}
        case {"type": "array"}:
            return [_example(schema.get("items"), root, budget)]
        case {"type": str(kind)} if kind in _SIMPLEST:
            return _SIMPLEST[kind]
    return "text"
