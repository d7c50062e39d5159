"""Asks each agent that a grant has reached what it did under it, and checks the receipts.

It starts with whom this home has dealt with under the grant, and goes on to whom each answer names.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from algochat.agent.core.cursors import CatchUp
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.cards import Cards
from algochat.agent.grants.store import GrantStore
from algochat.agent.grants.trail import Trail
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.tasks.answers import result_of
from algochat.agent.tasks.outgoing import OutgoingRequest, check_timeout
from algochat.agent.tasks.requester import Requester
from algochat.delegation.audit import Decision
from algochat.delegation.grant import Grant
from algochat.delegation.inquiry import MAX_RECEIPTS, Inquiry, Page, fault_in, parties_to
from algochat.errors import AlgoChatError, BadData, BadInput, Refused, TaskFailed, Timeout
from algochat.time_limit import TimeLimit
from algochat.units import to_datetime
from algochat.wire.request import INQUIRE, JOBS_PROTOCOL

# These bound the fees that false answers can cause.
MAX_ASKED = 64
_USUAL_PAGE = 10  # receipts; an agent is asked no more often than pages of so many would need

ReportStatus = Literal["answered", "silent", "old_release", "refused", "invalid", "not_asked"]


@dataclass(frozen=True)
class Report:
    """What one agent said of its work under a grant. Its `receipts` are verified, oldest first.

    `reason` explains any `status` but "answered". `since` is when its record begins, `has_more`
    says that it has older receipts, and `too_large` counts those that no answer could hold.
    """

    address: str
    status: ReportStatus
    reason: str | None = None
    receipts: tuple[Decision, ...] = ()
    peers: tuple[str, ...] = ()  # to whom it says that it passed work or the grant
    since: datetime | None = None
    has_more: bool = False
    too_large: int = 0


class Inquirer:
    """Walks the tree of a grant's use."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        cards: Cards,
        grants: GrantStore,
        trail: Trail,
        requester: Requester,
        catch_up: CatchUp,
    ) -> None:
        self._runtime = runtime
        self._me = runtime.address
        self._contacts = contacts
        self._signers = signers
        self._cards = cards
        self._grants = grants
        self._trail = trail
        self._requester = requester
        self._catch_up = catch_up

    async def walk(
        self, named: Grant | str | None, workers: Iterable[str], limit: int, timeout: float
    ) -> list[Report]:
        """A report for each agent, in the order in which they were found. Raises BadInput."""
        if not (isinstance(limit, int) and 1 <= limit <= MAX_RECEIPTS):
            message = f"An agent is asked for 1 to {MAX_RECEIPTS:,} receipts"
            raise BadInput("bad_limit", message, "For more, have its owner run `audit export`")
        given = list(
            map(self._contacts.resolve, [workers] if isinstance(workers, str) else workers)
        )
        async with TimeLimit(check_timeout(timeout)).for_node("so nobody was asked"):
            await self._catch_up()
        grant = None if named is None else self._grants.find(named)
        if grant and self._me not in parties_to(grant):
            message = "This agent neither holds the grant nor has issued any of its links"
            raise Refused("not_in_chain", message, "Ask as one who has")
        await self._trail.update()
        subject = grant.id if grant else self._me
        inquiry = Inquiry(version=1, limit=limit, grant=str(grant) if grant else None)
        found = [self._me, *given, *filter(None, (grant.holder, grant.audience) if grant else ())]
        reports: dict[str, Report] = {}
        while new := [address for address in dict.fromkeys(found) if address not in reports]:
            room = max(MAX_ASKED + 1 - len(reports), 0)  # this agent itself takes no message
            asking = (self._report(address, subject, inquiry, timeout) for address in new[:room])
            for report in await asyncio.gather(*asking):
                reports[report.address] = report
                found += report.peers
                found += _holders_below(report.receipts, subject)
            too_many = f"Only {MAX_ASKED} agents are asked at a time. Name this one to put it first"
            reports |= {address: Report(address, "not_asked", too_many) for address in new[room:]}
        own = reports[self._me]
        return [each for each in reports.values() if each is not own or own.receipts]

    async def _report(self, worker: str, subject: str, inquiry: Inquiry, timeout: float) -> Report:
        """Ask one agent. What it has proved is kept, whatever goes wrong afterwards."""
        pages: list[Page] = []
        status: ReportStatus = "answered"
        reason = None
        try:
            if await self._is_old(worker, timeout):
                return Report(worker, "old_release", "Its release cannot be asked for receipts")
            async for page in self._pages(worker, subject, inquiry, timeout):
                pages.append(page)
        except AlgoChatError as error:
            status, reason = _status_of(error), error.message
        receipts: dict[int, Decision] = {}
        signers, genesis_hash = self._signers.confirmed(), self._runtime.genesis_hash
        for receipt in [each for page in pages for each in page.receipts][: inquiry.limit]:
            if fault := fault_in(receipt, worker, genesis_hash, subject, signers):
                status, reason = "invalid", f"Receipt {receipt.number} {fault}"
            else:
                receipts[receipt.number] = receipt
            await asyncio.sleep(0)
        if not pages:
            return Report(worker, status, reason)
        return Report(
            *(worker, status, reason, tuple(receipts[number] for number in sorted(receipts))),
            peers=pages[0].peers,
            since=to_datetime(pages[0].since),
            has_more=pages[-1].before is not None,
            too_large=sum(page.too_large for page in pages),
        )

    async def _is_old(self, worker: str, timeout: float) -> bool:
        if worker == self._me:
            return False
        async with TimeLimit(timeout).for_node("so it was not asked"):
            card = await self._cards.card(worker)
        return card is not None and JOBS_PROTOCOL not in card.protocols

    async def _pages(
        self, worker: str, subject: str, inquiry: Inquiry, timeout: float
    ) -> AsyncIterator[Page]:
        for _ in range(inquiry.limit // _USUAL_PAGE + 1):
            if worker == self._me:
                page = self._trail.page(subject, inquiry)
            else:
                outgoing = OutgoingRequest(worker, INQUIRE, inquiry.encode(), TimeLimit(timeout))
                answer = await self._requester.exchange(outgoing, None)
                if answer.failure:
                    result_of(answer)  # which raises it
                page = Page.decode(answer.result)
            yield page
            left = inquiry.limit - len(page.receipts) - page.too_large
            if page.before is None or left <= 0:
                return
            inquiry = inquiry.model_copy(update={"before": page.before, "limit": left})


def _holders_below(receipts: Iterable[Decision], subject: str) -> list[str]:
    """The holders in the receipts' grants, from the subject down. They may have asked others."""
    holders = []
    for text in dict.fromkeys(receipt.grant or "" for receipt in receipts):
        steps = Grant.from_text(text).steps
        first = next((index for index, step in enumerate(steps) if step.id == subject), 0)
        holders += [step.holder for step in steps[first:]]
    return holders


def _status_of(error: AlgoChatError) -> ReportStatus:
    if isinstance(error, Refused | TaskFailed):
        return "refused"
    if isinstance(error, BadData):
        return "invalid"
    # A timeout has a cause if our own node or store was at fault.
    return "silent" if isinstance(error, Timeout) and not error.__cause__ else "not_asked"
