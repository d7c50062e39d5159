"""Chooses what to ask for a task with: a payment, a grant that is held, or nothing.

Only a receiver knows what its tasks need, so it is asked for its list of tasks, which is kept.
"""

import asyncio
import hashlib
import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError
from pydantic_core import from_json

from algochat.agent.core.cursors import CatchUp
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.discovery.cards import Cards
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.store import GrantStore
from algochat.agent.outbox.budget import Budget
from algochat.agent.peers.contacts import Contacts
from algochat.agent.tasks.answers import result_of
from algochat.agent.tasks.declaration import cost
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.agent.tasks.job_mail import JobMail
from algochat.agent.tasks.outgoing import OutgoingRequest, check_timeout
from algochat.agent.tasks.requester import Requester
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.waiter import Waiter
from algochat.delegation.grant import Grant
from algochat.delegation.scope import Template, uncovered
from algochat.errors import (
    BadData,
    BadInput,
    NodeUnavailable,
    Refused,
    StoreUnavailable,
    Timeout,
)
from algochat.time_limit import TimeLimit
from algochat.units import format_amount
from algochat.wire.card import Card, Offer
from algochat.wire.request import LIST_TASKS, MAX_SHOWN_GRANTS, Answer, TaskInfo, TaskList

TASK_LIST_SECONDS = 3600
_KEPT_SECONDS = 30 * 24 * 3600  # for a list, which shows that its receiver answers this agent
MAX_TRIES = 4  # grants for one request, since each refusal costs both sides a fee
_IF_OLD = "If it runs 0.2.0, name the grant with `grant=`, or have its owner upgrade it"
_SPENT = ("used_up", "uncountable")
_WORTH_ANOTHER = (*_SPENT, "over_amount", "revoked", "expired", "rekeyed", "bad_signature")
_MISLED = ("unknown_root", "no_grant")  # refusals which suggest that a list of tasks is out of date
_RECENT_JOBS = 50  # whose refusals `start` learns from


class TaskClient:
    """Asks other agents to run tasks. It owns `task_lists`, the cache of their lists of tasks."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        cards: Cards,
        budget: Budget,
        authority: Authority,
        grants: GrantStore,
        jobs: JobTable,
        job_mail: JobMail,
        requester: Requester,
        waiter: Waiter,
        catch_up: CatchUp,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._contacts = contacts
        self._cards = cards
        self._budget = budget
        self._authority = authority
        self._grants = grants
        self._jobs = jobs
        self._job_mail = job_mail
        self._requester = requester
        self._waiter = waiter
        self._catch_up = catch_up

    async def ask(self, outgoing: OutgoingRequest, grant: Grant | None) -> Answer:
        """Pay for a public task, or else use the grant given, or else pick a held one."""
        amount = await self._payment(outgoing, grant)
        if amount is not None or grant:
            return await self._requester.exchange(outgoing, grant, amount=amount or 0)
        if outgoing.may_pick_grant:
            return await self._ask_with_held_grant(outgoing)
        return await self._ask_without_rights(outgoing)

    async def start(self, outgoing: OutgoingRequest, grant: Grant | None) -> sqlite3.Row:
        """As `ask`, but return the job once it is confirmed. So only one grant is tried."""
        amount = await self._payment(outgoing, grant)
        if amount is None and not grant:
            if outgoing.may_pick_grant:
                grant = await self._best_held_grant(outgoing)
            else:
                self._refuse_if_known_to_need_grant(outgoing)
        return await self._requester.start(outgoing, grant, amount or 0)

    async def wait(self, request: str, timeout: float) -> Answer:
        """Wait again for the answer to a request, which another home may have sent."""
        limit = TimeLimit(check_timeout(timeout))
        try:
            async with limit.for_node("so the task may have run"):
                await self._catch_up()
        except Timeout as late:
            with suppress(BadInput, Timeout):  # the store may have the answer already
                return await self._waiter.wait(request, limit)
            late.request = request.strip()
            raise
        return await self._waiter.wait(request, limit)

    async def _ask_without_rights(self, outgoing: OutgoingRequest) -> Answer:
        """Ask as a deputy, with no grant. If one is needed, the error says how to name it."""
        self._refuse_if_known_to_need_grant(outgoing)
        try:
            answer = await self._requester.exchange(outgoing, None)
        except Timeout as error:
            if error.state not in (None, "sent"):  # it was accepted, so it lacks no grant
                raise
            late = Timeout(error.code, error.message, f"{NAME_A_GRANT}. {error.fix}")
            late.request, late.state = error.request, error.state
            raise late from error.__cause__
        if (failure := answer.failure) and failure.early and failure.code == "no_grant":
            raise Refused("no_grant", f"{outgoing.task} needs a grant", NAME_A_GRANT)
        return answer

    async def _payment(self, outgoing: OutgoingRequest, grant: Grant | None) -> int | None:
        """What to pay, if the task is public. Raises BadInput if it costs too much, or Refused."""
        max_price, allowance = outgoing.max_price, outgoing.allowance
        if grant and not (max_price or allowance):
            return None
        card = await self._card(outgoing)
        offer = next((o for o in (card.tasks if card else ()) if o.name == outgoing.task), None)
        if offer is None:
            if max_price and not grant and self._cards.has_offered(outgoing.to, outgoing.task):
                message = f"The offer of {outgoing.task} was withdrawn, so nothing was sent or paid"
                fix = "Find another agent. To ask as a contact or with a grant, give no price"
                raise Refused("offer_withdrawn", message, fix)
            return None
        if allowance and offer.free_per_day and cost(offer) > self._budget.left_of(allowance):
            return 0
        if (allowance and max_price is None) or cost(offer) <= (max_price or 0):
            return cost(offer)  # The outbox holds it to the allowance, as it signs.
        if offer.free_per_day:
            return 0
        price = format_amount(cost(offer))
        message = f"{outgoing.task} costs {price} with its reply's fees, so it was not asked for"
        raise BadInput("price_too_high", message, f"To pay that, allow a maximum price of {price}")

    async def _ask_with_held_grant(self, outgoing: OutgoingRequest) -> Answer:
        """Ask with a held grant that covers the request."""
        if not (held := await self._held(outgoing)):
            return await self._requester.exchange(outgoing, None)
        if task_list := self._stored_menu(outgoing.to, held):
            answer = await self._try_grants(outgoing, self._choices(outgoing, held, task_list))
            if not self._was_misled(outgoing, answer):
                return answer
        held, task_list = await self._fetch_for_held(outgoing, held)
        return await self._try_grants(outgoing, self._choices(outgoing, held, task_list))

    async def _best_held_grant(self, outgoing: OutgoingRequest) -> Grant | None:
        """The grant that `ask` would come to. Recent refusals stand in for its further tries."""
        if not (held := await self._held(outgoing)):
            return None
        recent = [j for j in self._jobs.newest(["asked"], _RECENT_JOBS) if j["peer"] == outgoing.to]
        task_list = self._stored_menu(outgoing.to, held)
        if not task_list or (recent and recent[0]["code"] in (*_MISLED, "out_of_scope")):
            held, task_list = await self._fetch_for_held(outgoing, held)
        choices = self._choices(outgoing, held, task_list)
        if len(choices) == 1:
            return choices[0]
        grants = list(filter(None, choices))
        await self._read_revocations(outgoing, grants[:MAX_TRIES])
        refused = (job for job in recent if job["code"] in _WORTH_ANOTHER)
        failed = list(map(self._requester.grant_of, refused))
        return min(grants, key=lambda grant: (not self._grants.allows(grant), grant.id in failed))

    async def tasks(self, outgoing: OutgoingRequest, grant: Grant | None) -> list[TaskInfo]:
        """The receiver's list of tasks, or those on its card if it gives us none.

        A receiver ignores a caller that has no right there. Being its contact here, or holding a
        grant, does not show that we have one. But if it has given a list before, or the node is at
        fault, silence is a Timeout: the card would pass for a list that had lost its private tasks.
        """
        held = [grant] if grant else await self._held(outgoing) if outgoing.may_pick_grant else []
        if grant:
            return list((await self._fetch_menu(outgoing, held, grant)).tasks)
        card = await self._card(outgoing)
        public = list(map(info_of, card.tasks if card else ()))
        if public and not held and not self._contacts.is_contact_or_root(outgoing.to):
            return public
        try:
            return list((await self._fetch_for_held(outgoing, held))[1].tasks)
        except Timeout as error:
            if not public or error.__cause__ or self._has_listed(outgoing.to):
                raise
            log.warning("Only the public tasks of %s are known: %s", outgoing.to, error.message)
            return public

    def _refuse_if_known_to_need_grant(self, outgoing: OutgoingRequest) -> None:
        task_list = self._stored_menu(outgoing.to, self._grants.for_receiver(outgoing.to))
        tasks = task_list.tasks if task_list else ()
        if any(task.name == outgoing.task and task.scopes for task in tasks):
            raise Refused("no_grant", f"{outgoing.task} needs a grant", NAME_A_GRANT)

    async def _try_grants(
        self, outgoing: OutgoingRequest, choices: Sequence[Grant | None]
    ) -> Answer:
        """Try each grant in turn, for as long as the grant is why the task did not start."""
        for grant in choices[:MAX_TRIES]:
            answer = await self._requester.exchange(outgoing, grant)
            failure = answer.failure
            if not (grant and failure and failure.early and failure.code in _WORTH_ANOTHER):
                break
            if failure.stopped:  # a person has ended this very job
                break
            if failure.code in _SPENT and grant.audience == outgoing.to:  # who keeps the count
                with suppress(StoreUnavailable):
                    self._grants.end(grant)
            elif failure.code == "revoked":
                await self._read_revocations(outgoing, [grant])
        return answer

    def _was_misled(self, outgoing: OutgoingRequest, answer: Answer) -> bool:
        """Whether a refusal suggests that the receiver has changed since it listed its tasks."""
        if not (failure := answer.failure) or not failure.early:
            return False
        if failure.code == "out_of_scope":
            return bool(self._grants.usable(failure.needed, outgoing.to))
        return failure.code in _MISLED

    def _choices(
        self, outgoing: OutgoingRequest, held: list[Grant], task_list: TaskList
    ) -> Sequence[Grant | None]:
        """The grants to try, best first. If none will do, one whose refusal will say why."""
        task = next((task for task in task_list.tasks if task.name == outgoing.task), None)
        needed = (*(_needs(task, outgoing.arguments) if task else ()), *outgoing.pass_on)
        roots = {
            r for r, limit in task_list.roots.items() if not (limit and uncovered(limit, needed))
        }
        is_root = self._runtime.address in roots and not outgoing.deputy
        if not outgoing.pass_on and (is_root or (task and not task.scopes)):
            return [None]
        trusted = [grant for grant in held if grant.root in task_list.roots]
        covering = [
            grant for grant in trusted if grant.root in roots and self._grants.allows(grant, needed)
        ]
        if is_root and not covering:
            return [None]
        return sorted(covering, key=_preference) or trusted[:1] or [None]

    async def _card(self, outgoing: OutgoingRequest) -> Card | None:
        async with outgoing.preparing():
            return await self._cards.card(outgoing.to)

    async def _held(self, outgoing: OutgoingRequest) -> list[Grant]:
        async with outgoing.preparing():
            await self._catch_up()  # a grant that was confirmed a moment ago counts
        self._job_mail.file_notices()
        held = self._grants.for_receiver(outgoing.to, issuer=outgoing.on_behalf_of)
        if outgoing.pass_on:  # the receiver is shown none that could not be passed on to it
            return [
                g for g in held if g.links[-1].hops and self._grants.allows(g, outgoing.pass_on)
            ]
        return held

    async def _read_revocations(self, outgoing: OutgoingRequest, grants: Sequence[Grant]) -> None:
        """Look on the chain for a revocation, since a receiver's word for one is not enough."""
        with suppress(NodeUnavailable, Timeout):
            async with outgoing.preparing():
                await asyncio.gather(*map(self._authority.read_revocations, grants))

    def _has_listed(self, receiver: str) -> bool:
        query = "SELECT 1 FROM task_lists WHERE receiver = ? AND time > ?"
        return bool(self._db.value(query, receiver, time.time() - _KEPT_SECONDS))

    def _stored_menu(self, receiver: str, held: Sequence[Grant]) -> TaskList | None:
        query = "SELECT task_list FROM task_lists WHERE receiver = ? AND shown = ? AND time > ?"
        sealed = self._db.value(query, receiver, _roots_hash(held), time.time() - TASK_LIST_SECONDS)
        return TaskList.model_validate_json(self._db.unseal(sealed)) if sealed else None

    async def _fetch_for_held(
        self, outgoing: OutgoingRequest, held: list[Grant]
    ) -> tuple[list[Grant], TaskList]:
        """Fetch the list of tasks. If the grants shown are revoked, try again with the rest."""
        while True:
            try:
                return held, await self._fetch_menu(outgoing, held)
            except Refused as refusal:
                if refusal.code != "revoked":
                    raise
                await self._read_revocations(outgoing, held)
                left = [grant for grant in held if self._grants.allows(grant)]
                if left in ([], held):
                    raise
                held = left

    async def _fetch_menu(
        self, outgoing: OutgoingRequest, held: Sequence[Grant], named: Grant | None = None
    ) -> TaskList:
        """Ask for the receiver's list of tasks, and store it.

        A receiver answers no stranger. So unless one is `named`, it is shown the newest grant from
        each root, hidden so that it can read only those whose root it knows.
        """
        newest = {grant.root: grant for grant in reversed(held)}
        hidden = [] if named else [grant for grant in held if newest[grant.root] is grant]
        asking = replace(outgoing, task=LIST_TASKS, arguments=b"{}", pass_on=())
        try:
            answer = await self._requester.exchange(asking, named, hidden=hidden[:MAX_SHOWN_GRANTS])
        except Timeout as error:
            if not hidden:
                raise
            raise Timeout(error.code, error.message, f"{error.fix}. {_IF_OLD}") from error.__cause__
        try:
            task_list = TaskList.model_validate(result_of(answer))
        except ValidationError:
            raise BadData("The list of tasks is malformed", fix="Tell its owner") from None
        row = (outgoing.to, _roots_hash(held), int(time.time()), self._db.seal(answer.result))
        with suppress(StoreUnavailable), self._db.without_waiting(), self._db.transaction():
            self._db.run("DELETE FROM task_lists WHERE time < ?", time.time() - _KEPT_SECONDS)
            self._db.run("INSERT OR REPLACE INTO task_lists VALUES (?, ?, ?, ?)", *row)
        return task_list


def _needs(task: TaskInfo, arguments: bytes) -> list[str]:
    """The scopes that the receiver will want, as far as we can tell."""
    with suppress(BadInput, AttributeError, TypeError):
        fields = task.arguments.get("properties", {})
        values = {name: field.get("default") for name, field in fields.items()}
        values |= json.loads(arguments)
        return [Template(text, values).fill(values) for text in task.scopes]
    return []


def _preference(grant: Grant) -> tuple[bool, bool]:
    """A sort key that puts first the grants that need no review and have no count."""
    return any(link.quorum for link in grant.links), any(link.issued_ms for link in grant.links)


def _roots_hash(held: Sequence[Grant]) -> bytes:
    return hashlib.sha256(" ".join(sorted({grant.root for grant in held})).encode()).digest()


def info_of(offer: Offer) -> TaskInfo:
    """A task on a card, as a list of tasks gives it."""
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
