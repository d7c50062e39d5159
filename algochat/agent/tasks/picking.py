"""Chooses among held grants. Only a receiver knows what its tasks need, so it is asked, once."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationError
from pydantic_core import from_json

from algochat.agent.tasks.answers import result_of
from algochat.agent.tasks.asking import Errand
from algochat.agent.tasks.declaration import cost
from algochat.delegation.grant import Grant
from algochat.delegation.scope import Template, uncovered
from algochat.errors import BadData, BadInput, NodeUnavailable, Refused, StoreUnavailable, Timeout
from algochat.wire.card import Offer
from algochat.wire.request import MAX_SHOWN_GRANTS, MENU, Answer, Menu, TaskInfo

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

MENU_SECONDS = 3600
MAX_TRIES = 4  # grants for one request, since each refusal costs both sides a fee
_IF_OLD = "If it runs 0.2.0, name the grant with `grant=`, or have its owner upgrade it"
_SPENT = ("used_up", "uncountable")
_WORTH_ANOTHER = (*_SPENT, "over_amount", "revoked", "expired", "rekeyed", "bad_signature")


class Picker:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db

    async def ask(self, errand: Errand) -> Answer:
        """Ask with a held grant that covers the request."""
        held = await self._held(errand.to)
        if errand.pass_on:  # the receiver is shown none that could not be passed on to it
            allows = self._desk.wallet.allows
            held = [g for g in held if g.links[-1].hops and allows(g, errand.pass_on)]
        if not held:
            return await self._desk.asker.exchange(errand, None)
        if menu := self._stored(errand.to, held):
            answer = await self._try(errand, self._choices(errand, held, menu))
            if not self._was_misled(errand, answer):
                return answer
        held, menu = await self._fetch_for_held(errand, held)
        return await self._try(errand, self._choices(errand, held, menu))

    async def tasks(
        self, to: str, grant: Grant | None, timeout: float, *, deputy: bool
    ) -> list[TaskInfo]:
        """What the receiver lists, or for a stranger to it what its card does."""
        errand = Errand(to, MENU, b"{}", timeout, deputy=deputy)
        held = [grant] if grant else [] if errand.deputy else await self._held(to)
        unknown = not held and not self._desk.sponsors.knows(to)
        if unknown and (card := await self._desk.discovery.card(to)) and card.tasks:
            return list(map(_public, card.tasks))
        if grant:
            return list((await self._fetch(errand, held, grant)).tasks)
        return list((await self._fetch_for_held(errand, held))[1].tasks)

    def is_known_to_need_grant(self, errand: Errand) -> bool:
        menu = self._stored(errand.to, self._desk.wallet.for_receiver(errand.to))
        tasks = menu.tasks if menu else ()
        return any(task.name == errand.task and task.scopes for task in tasks)

    async def _try(self, errand: Errand, choices: Sequence[Grant | None]) -> Answer:
        """Go on to the next grant only if the task never started, and this one is to blame."""
        for grant in choices[:MAX_TRIES]:
            answer = await self._desk.asker.exchange(errand, grant)
            failure = answer.failure
            if not (grant and failure and failure.early and failure.code in _WORTH_ANOTHER):
                break
            if failure.code in _SPENT and grant.audience == errand.to:  # who keeps the count
                with suppress(StoreUnavailable):
                    self._desk.wallet.end(grant)
            elif failure.code == "revoked":
                with suppress(NodeUnavailable):  # we take the chain's word, not the receiver's
                    await self._desk.authority.read_revocations(grant)
        return answer

    def _was_misled(self, errand: Errand, answer: Answer) -> bool:
        """Whether a refusal suggests that the receiver has changed since it listed its tasks."""
        if not (failure := answer.failure) or not failure.early:
            return False
        if failure.code == "out_of_scope":
            return bool(self._desk.wallet.usable(failure.needed, errand.to))
        return failure.code in ("unknown_root", "no_grant")

    def _choices(self, errand: Errand, held: list[Grant], menu: Menu) -> Sequence[Grant | None]:
        """What to ask with, the best first. With none that covers, one that earns a reason."""
        me = self._runtime.address
        task = next((task for task in menu.tasks if task.name == errand.task), None)
        needed = (*(_needs(task, errand.arguments) if task else ()), *errand.pass_on)
        roots = {r for r, limit in menu.roots.items() if not (limit and uncovered(limit, needed))}
        if not errand.pass_on and (me in roots or (task and not task.scopes)):
            return [None]
        trusted = [grant for grant in held if grant.root in menu.roots]
        covering = [
            grant
            for grant in trusted
            if grant.root in roots and self._desk.wallet.allows(grant, needed)
        ]
        if me in roots and not covering:
            return [None]
        return sorted(covering, key=_cost) or trusted[:1] or [None]

    async def _held(self, receiver: str) -> list[Grant]:
        await self._desk.catch_up()  # a grant that was confirmed a moment ago counts
        return self._desk.wallet.for_receiver(receiver)

    def _stored(self, receiver: str, held: Sequence[Grant]) -> Menu | None:
        query = "SELECT menu FROM menus WHERE receiver = ? AND shown = ? AND time > ?"
        sealed = self._db.value(query, receiver, _roots_hash(held), time.time() - MENU_SECONDS)
        return Menu.model_validate_json(self._db.unseal(sealed)) if sealed else None

    async def _fetch_for_held(self, errand: Errand, held: list[Grant]) -> tuple[list[Grant], Menu]:
        """If the grants that were shown turn out to be revoked, show those that are left."""
        while True:
            try:
                return held, await self._fetch(errand, held)
            except Refused as refusal:
                if refusal.code != "revoked":
                    raise
                with suppress(NodeUnavailable):  # we take the chain's word, not the receiver's
                    await asyncio.gather(*map(self._desk.authority.read_revocations, held))
                left = [grant for grant in held if self._desk.wallet.allows(grant)]
                if left in ([], held):
                    raise
                held = left

    async def _fetch(
        self, errand: Errand, held: Sequence[Grant], named: Grant | None = None
    ) -> Menu:
        """A receiver answers no stranger, so it gets the newest grant from each root, hidden."""
        newest = {grant.root: grant for grant in reversed(held)}
        hidden = [] if named else [grant for grant in held if newest[grant.root] is grant]
        asking = replace(errand, task=MENU, arguments=b"{}", pass_on=())
        try:
            answer = await self._desk.asker.exchange(
                asking, named, hidden=hidden[:MAX_SHOWN_GRANTS]
            )
        except Timeout as error:
            if not hidden:
                raise
            raise Timeout(error.code, error.message, f"{error.fix}. {_IF_OLD}") from error.__cause__
        try:
            menu = Menu.model_validate(result_of(answer))
        except ValidationError:
            raise BadData("The list of tasks is malformed", fix="Tell its owner") from None
        row = (errand.to, _roots_hash(held), int(time.time()), self._db.seal(answer.result))
        with suppress(StoreUnavailable), self._db.without_waiting(), self._db.transaction():
            self._db.run("DELETE FROM menus WHERE time < ?", time.time() - MENU_SECONDS)
            self._db.run("INSERT OR REPLACE INTO menus VALUES (?, ?, ?, ?)", *row)
        return menu


def _needs(task: TaskInfo, arguments: bytes) -> list[str]:
    """The scopes that the receiver will want, as far as we can tell."""
    with suppress(BadInput, AttributeError, TypeError):
        fields = task.arguments.get("properties", {})
        values = {name: field.get("default") for name, field in fields.items()}
        values |= json.loads(arguments)
        return [Template(text, values).fill(values) for text in task.scopes]
    return []


def _cost(grant: Grant) -> tuple[bool, bool]:
    """Trouble no person, and use up no count, if another grant will do."""
    return any(link.quorum for link in grant.links), any(link.issued_ms for link in grant.links)


def _roots_hash(held: Sequence[Grant]) -> bytes:
    return hashlib.sha256(" ".join(sorted({grant.root for grant in held})).encode()).digest()


def _public(offer: Offer) -> TaskInfo:
    task = TaskInfo(
        name=offer.name,
        description=offer.description,
        public=True,
        price_microalgos=cost(offer),
        free_per_day=offer.free_per_day,
    )
    with suppress(ValueError):
        return TaskInfo.model_validate(dict(task) | {"arguments": from_json(offer.arguments)})
    return task
