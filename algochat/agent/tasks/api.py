"""An Agent's methods for granting, asking and serving."""

import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from algochat.address import parse_address
from algochat.agent.front import Front
from algochat.agent.mail.message import Receipt
from algochat.agent.tasks import asking
from algochat.agent.tasks.desk import Declared
from algochat.agent.tasks.task import Task
from algochat.delegation.grant import Grant
from algochat.delegation.issue import draft_grant, read_grant
from algochat.delegation.revocation import Revocation
from algochat.delegation.scope import parse_scopes
from algochat.wire.places import bulletin

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


class Delegating(Front):
    def __init__(self) -> None:
        super().__init__()
        self._declared = Declared()

    def trust_root(self, address: str, scopes: Iterable[str] | None = None) -> None:
        """Let this address's grants count here, for everything or only within `scopes`."""
        root = parse_address(address), None if scopes is None else parse_scopes(scopes)
        self._now_or_on_entry(lambda parts: parts.desk.authority.trust_root(*root))

    def task(self, *, scope: str | Iterable[str], name: str | None = None) -> Callable[[F], F]:
        """Declare `async def name(args: Model, call: Call)` as a task that needs these scopes."""

        def declare(function: F) -> F:
            self._declared.tasks[name or function.__name__] = Task.declare(function, scope)
            if self._running:
                self._running.session.notify()
            return function

        return declare

    def grant(
        self,
        holder: str,
        scopes: Iterable[str],
        *,
        parent: Grant | str | None = None,
        expires: str | timedelta | None = None,
        hops: int | None = None,
        uses: int | None = None,
        audience: str | None = None,
    ) -> Grant:
        """Sign a grant, or pass on part of `parent`. Nothing is sent. Raises BadInput."""
        resolve = self._parts.contacts.resolve
        return draft_grant(
            self.address,
            resolve(holder),
            scopes,
            genesis_hash=self._parts.session.genesis_hash,
            now=time.time(),
            parent=parent,
            expires=expires,
            hops=hops,
            uses=uses,
            audience=None if audience is None else resolve(audience),
        ).sign(self.identity)

    async def ask(
        self,
        to: str,
        task: str,
        arguments: asking.Arguments | None = None,
        *,
        grant: Grant | str | None = None,
        timeout: float = 60,
    ) -> Any:
        """Have a task run, and return its result as JSON. Raises Refused, TaskFailed or Timeout."""
        parts = self._parts
        address = parts.contacts.resolve(to)
        return await asking.ask(
            parts.session, parts.courier, address, task, arguments or {}, grant, timeout
        )

    async def revoke(self, grant: Grant | str) -> Receipt:
        """End a grant, and every grant made from it. No budget stands in the way of this."""
        parts = self._parts
        note = Revocation.sign(
            self.identity, read_grant(grant, parts.session.genesis_hash)
        ).encode()
        params = await parts.session.chain.follower.params()
        return await parts.outbox.post([(bulletin(self.address), note)], params, budgeted=False)
