"""The other agents that a served mind may call, and which of their tasks it has for each contact.

Only a peer knows its tasks, and it shows them to those with a right there. So its list is asked for
on the contact's behalf, and is shared among the contacts whose grants have the same roots. A
peer that knows no right of ours never answers, so the tasks on its card are used until it does.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, model_validator

from algochat import Agent, AlgoChatError, BadInput, TaskInfo
from algochat.models.peer_tasks import MAX_PREFIX, PeerTask, as_prefix, describe
from algochat.models.peer_tools import public_tasks
from algochat.serve.log import Reporter
from algochat.tables import Table, Words

FRESH_SECONDS = 600  # for which a list is used, and a peer that is away may still answer with one
WAIT_SECONDS = 20.0  # for a first list. On a real network, one takes about 14.


def _peer_name(name: str) -> str:
    if as_prefix(name) != name:
        fix = f"Use up to {MAX_PREFIX} letters, digits, - and single _, starting with a letter"
        raise BadInput("bad_name", "That name cannot start a tool's name", fix)
    return name


PeerName = Annotated[str, AfterValidator(_peer_name)]


class Peer(Table):
    """An entry of `[peers]`. The file may give just the address in place of a table."""

    address: str
    tasks: Words | None = None  # all of them, by default

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: object) -> object:
        return {"address": value} if isinstance(value, str) else value


@dataclass
class _Listing:
    tasks: list[PeerTask] = field(default_factory=list)
    is_known: bool = False  # so a reply does not wait for it
    asked: float = -FRESH_SECONDS  # when, by `time.monotonic`
    asking: asyncio.Task[None] | None = field(default=None, repr=False)


class PeerTasks:
    """Keeps the peers' lists of tasks. Each peer's `address` has been resolved."""

    def __init__(
        self, agent: Agent, peers: Mapping[str, Peer], reporter: Reporter, *, can_pay: bool
    ) -> None:
        self._agent = agent
        self._peers = peers
        self._reporter = reporter
        self._can_pay = can_pay
        self._listings: dict[tuple[str, frozenset[str]], _Listing] = {}

    async def for_contact(self, contact: str) -> list[PeerTask]:
        """An old list is used while a new one is fetched. A peer that gives none has no tasks."""
        if not self._peers:
            return []
        given = [grant for grant in self._agent.grants() if grant.issuers[-1] == contact]
        listings = []
        for name, peer in self._peers.items():
            roots = frozenset(g.root for g in given if g.audience in (None, peer.address))
            listings.append(listing := self._listings.setdefault((name, roots), _Listing()))
            if time.monotonic() >= listing.asked + FRESH_SECONDS:
                listing.asked = time.monotonic()
                listing.asking = asyncio.create_task(self._fetch(listing, name, contact))
        for listing in listings:
            if not listing.is_known and listing.asking:
                left = listing.asked + WAIT_SECONDS - time.monotonic()
                _, waiting = await asyncio.wait([listing.asking], timeout=max(left, 0))
                if waiting and left > 0:
                    text = "A peer has not listed its tasks: it is away, or knows no right of ours"
                    self._reporter.note("peer", text, contact, "warning")
        return [task for listing in listings for task in listing.tasks]

    async def close(self) -> None:
        asking = [listing.asking for listing in self._listings.values() if listing.asking]
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    async def _fetch(self, listing: _Listing, name: str, contact: str) -> None:
        peer = self._peers[name]

        def warn(text: str) -> None:
            self._reporter.note("peer", text, peer.address, "warning")

        try:
            if not listing.is_known:
                await self._take(listing, name, await public_tasks(self._agent, peer.address))
            listed = await self._agent.tasks(
                peer.address, timeout=FRESH_SECONDS, on_behalf_of=contact
            )
        except AlgoChatError as error:
            listing.asked = -FRESH_SECONDS
            warn(f"The tasks of {name} are not known: {error}")
            return
        left_out = await self._take(listing, name, listed)
        listing.is_known = True
        unlisted = set(peer.tasks or ()) - {task.name for task in listed}
        left_out |= dict.fromkeys(unlisted, "the peer does not list it for this contact")
        for task, why in list(left_out.items())[:10]:
            warn(f"The task {task[:100]} of {name} has no tool: {why}")

    async def _take(self, listing: _Listing, name: str, listed: list[TaskInfo]) -> dict[str, str]:
        """Make tools of the tasks that the file allows. Returns why each other one has none."""
        peer = self._peers[name]
        chosen = [task for task in listed if peer.tasks is None or task.name in peer.tasks]
        listing.tasks, left_out = await asyncio.to_thread(
            describe, peer.address, name, chosen, can_pay=self._can_pay
        )
        return left_out
