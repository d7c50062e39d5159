"""The front door: one agent, on one network."""

import os
from collections.abc import AsyncIterator, Iterable, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import ClassVar, Self

from algochat.agent import settings
from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.mail.api import Messaging
from algochat.agent.memory.api import Remembering
from algochat.agent.outbox.budget import Limits
from algochat.agent.parts import Parts
from algochat.agent.peers.api import Finding
from algochat.agent.rooms.api import Gathering
from algochat.agent.tasks.api import Delegating
from algochat.chain.connection import Chain, connect
from algochat.chain.dispenser import top_up
from algochat.chain.network import NetworkLike, is_local
from algochat.errors import BadInput
from algochat.events import Event
from algochat.identity import Identity
from algochat.store.database import Database
from algochat.store.keystore import Keystore, parse_name
from algochat.store.notebook import Notebook
from algochat.units import parse_amount
from algochat.wire.card import parse_description, parse_skills


class Agent(Finding, Messaging, Gathering, Delegating, Remembering):
    """An identity that sends, receives, grants and serves tasks while it is in `async with`.

    Entering catches up on mail, takes money from the dispenser on a localnet, and with `publish`
    posts the agent's card if it is new or has changed. Without `skills` or `description`, what is
    published stays. What else is left out comes from ALGOCHAT_* variables.
    """

    _phrase_users: ClassVar[dict[str, str]] = {}  # running agents that took the environment's key

    def __init__(
        self,
        name: str,
        *,
        network: str | NetworkLike | None = None,
        identity: Identity | None = None,
        home: str | os.PathLike[str] | None = None,
        skills: Iterable[str] = (),
        description: str | None = None,
        budget: str | None = None,
        contact_budget: str | None = None,
        max_replies: int = 50,
        publish: bool = True,
    ) -> None:
        super().__init__()
        self.name = parse_name(name)
        self._network = network
        self._home = home
        self._keystore = Keystore(settings.find_home(home))
        self._given = identity or settings.identity_from_environment()
        self._from_phrase = identity is None and self._given is not None
        self._skills = parse_skills(skills) or None
        self._description = None if description is None else parse_description(description)
        self._limits = Limits.of(
            _amount(budget, "BUDGET"), _amount(contact_budget, "CONTACT_BUDGET")
        )
        self._max_replies = max_replies
        self._publish = publish
        self._stack = AsyncExitStack()

    @cached_property
    def identity(self) -> Identity:
        return self._given or settings.stored_identity(self._keystore, self.name)

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def derive(self, name: str, label: str | None = None, *, publish: bool = False) -> "Agent":
        """An agent whose key comes from this one's, with the same network, home and limits."""
        identity = self.identity.derive(label or name)
        agent = Agent(
            name, network=self._network, identity=identity, home=self._home, publish=publish
        )
        agent._limits, agent._max_replies = self._limits, self._max_replies
        return agent

    async def __aenter__(self) -> Self:
        self._own_code.mark()
        async with AsyncExitStack() as stack:
            parts = await self._assemble(stack)
            parts.desk.limit_strangers()
            await parts.catch_up()
            await top_up(parts.runtime.chain, self.address)
            await parts.outbox.resume()
            if self._publish:
                await parts.desk.publish(self.name, self._description, self._skills)
            parts.start(announcer=self._publish)
            self._running, self._stack = parts, stack.pop_all()
        return self

    @asynccontextmanager
    async def offline(self) -> AsyncIterator[Self]:
        """Open the store and do nothing unasked: no catching up, funding, sending or serving."""
        async with AsyncExitStack() as stack:
            self._running = await self._assemble(stack)
            stack.callback(setattr, self, "_running", None)
            yield self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stack.aclose()
        finally:
            self._running = None

    async def run(self) -> None:
        """Handle messages, one at a time, and serve tasks until cancelled. Enters if need be."""
        async with AsyncExitStack() as stack:
            if not self._running:
                await stack.enter_async_context(self)
            if self._handler:
                await self._parts.inbox.serve(self._handler)
            await self._parts.runtime.until(self._parts.homes.insist_on_serving)

    async def idle(self) -> None:
        """Catch up, and wait until no handler, task or send is at work."""
        parts = self._parts
        await parts.catch_up()
        await parts.runtime.until(lambda: not parts.busy or None)

    def events(self, *, after: int | None = None) -> AsyncIterator[Event]:
        """Each event from now on, or from `after` that number, whichever process caused it."""
        return self._parts.events.follow(after)

    def notebook(self, name: str) -> MutableMapping[str, bytes]:
        """Sealed, durable storage for a program built on this agent. No model reads it."""
        return Notebook(self._parts.runtime.db, name)

    async def _assemble(self, stack: AsyncExitStack) -> Parts:
        if self._running:
            message = f"{self.name} is already running"
            raise BadInput("already_running", message, "Enter it only once")
        self._claim_phrase(stack)
        chain = await stack.enter_async_context(connect(settings.find_network(self._network)))
        runtime = await self._open(chain, stack)
        parts = Parts(runtime, self._declared, self._limits, self._max_replies)
        while self._deferred:  # once each, or a restart would undo a later change
            self._deferred.pop(0)(parts)
        return parts

    def _claim_phrase(self, stack: AsyncExitStack) -> None:
        """Two names on the environment's one key would take each other's mail."""
        if not self._from_phrase:
            return
        if (other := self._phrase_users.setdefault(self.address, self.name)) != self.name:
            message = f"{self.name} and {other} would share the key in the environment"
            raise BadInput(
                "shared_identity", message, "Give each its own: identity=root.derive(name)"
            )
        stack.callback(self._phrase_users.pop, self.address, None)

    async def _open(self, chain: Chain, stack: AsyncExitStack) -> Runtime:
        if not self._given and not is_local(chain.genesis):
            settings.insist_on_protection(self._keystore, self.name, chain.genesis.id)
        directory = (
            settings.chosen_home(self._home) or chain.network.state_dir or settings.find_home(None)
        )
        db = await Database.open(directory, self.identity, chain.genesis.hash)
        stack.callback(db.close)
        runtime = Runtime(self.identity, chain, db)
        runtime.cursors = Cursors(runtime)
        stack.callback(runtime.cursors.save)
        stack.push_async_callback(runtime.close)
        return runtime


def _amount(given: str | None, variable: str) -> int | None:
    text = settings.variable(variable) if given is None else given
    try:
        return None if text is None else parse_amount(text)
    except BadInput as error:
        source = f"ALGOCHAT_{variable}" if given is None else variable.lower()
        raise BadInput(error.code, f"{source}: {error.message}", error.fix) from None
