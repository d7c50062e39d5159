"""Asks people to approve an action, and keeps what this agent has been asked to approve."""

import asyncio
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from algochat.agent.core.runtime import log
from algochat.agent.tasks.eviction import KNOWN, evict
from algochat.agent.tasks.request import Request
from algochat.delegation.approval import TEXT_PREFIX, Approval, Quorum, Review
from algochat.delegation.grant import is_id
from algochat.errors import AlgoChatError, BadData, BadInput, NodeUnavailable, Timeout
from algochat.wire.request import Notice, Waiting

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

MAX_KEPT = 1000  # from each contact or root
MAX_KEPT_OF_STRANGERS = 1000  # in all, since a person seldom has each worker as a contact
_LOOK_SECONDS = 2  # between looks at the wall clock, which goes on while a machine sleeps


class Verdict(NamedTuple):
    approved: bool | None  # None is silence
    review: Review
    approvals: tuple[Approval, ...]


class Reviews:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db
        self._waits: dict[str, int] = {}  # for each review in hand, the answers already weighed

    @property
    def idle(self) -> int:
        """How many requests are doing nothing but wait for people."""
        return sum(self._count(id_) == weighed for id_, weighed in self._waits.items())

    async def obtain(
        self, request: Request, scopes: tuple[str, ...], quorums: tuple[Quorum, ...], seconds: int
    ) -> Verdict:
        """Wait for the people's verdict. After a restart this takes up the same review."""
        review = await self._runtime.store(partial(self._open, request, scopes, quorums, seconds))
        if not self._db.value("SELECT announced FROM reviews WHERE id = ?", review.id):
            await self._announce(request, review)
        try:
            verdict = await self._await_verdict(review, request.round)
        finally:
            self._waits.pop(review.id, None)
        await self._close(review)
        return verdict

    def was_opened(self, request: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM reviews WHERE request = ?", request))

    def waiting(self) -> list[Review]:
        self._desk.notices.file()
        query = "SELECT review FROM reviews WHERE deadline > ? AND NOT closed ORDER BY rowid"
        return [self._load(sealed) for (sealed,) in self._db.rows(query, time.time())]

    def find(self, which: Review | str) -> Review:
        """A review itself, its text form, or the start of its id. Raises BadInput or BadData."""
        if isinstance(which, str) and TEXT_PREFIX in which:
            which = Review.from_text(which)
        if isinstance(which, str):
            start = which.strip().lower()
            found = [review for review in self.waiting() if review.id.startswith(start)]
            if len(found) != 1 or not is_id(start):
                message = "No one review that is still waiting has that id"
                raise BadInput("no_review", message, "Copy one from `algochat approve`")
            [which] = found
        if which.genesis_hash != self._runtime.genesis_hash:
            raise BadInput("wrong_network", "The review is for another network", "Use that one")
        if time.time() >= which.deadline:
            raise BadInput("expired", "The review's deadline has passed", "Have it asked again")
        return which

    async def deliver(self, review: Review, approval: Approval) -> None:
        """Raises BadInput for an answer that plainly would not count."""
        me, signers = self._runtime.address, self._desk.signers.confirmed()
        if not self.find(review).is_answered_by(approval):
            message = "The answer is not signed for this action"
            raise BadInput("bad_signature", message, "Sign this review's own text")
        if approval.signer not in {signers.get(who, who) for who in review.approvers}:
            message = f"{approval.signer} is not among those who are asked"
            fix = f"Answer as {' or '.join(review.approvers)}, or confirm it as their signer"
            raise BadInput("not_approver", message, fix)
        if review.receiver == me:
            await self._runtime.store(partial(self.count, approval))
            return
        await self._desk.notices.send(review.receiver, Notice(approval=approval.encode()))
        if approval.signer == me or not approval.approved:
            await self._close(review)

    def keep(self, review: Review, sender: str) -> None:
        """Store what a receiver has sent. Call this in a transaction. Raises BadData."""
        me = self._runtime.address
        if (review.receiver, review.genesis_hash) != (sender, self._runtime.genesis_hash):
            raise BadData("The review is someone else's")
        if me not in (*review.approvers, review.caller) or time.time() >= review.deadline:
            return
        self._insert(review, sender, None)
        evict(self._db, "reviews", "source", "source = ?", MAX_KEPT, sender)
        strangers = f"source != ? AND source NOT IN {KNOWN}"
        evict(self._db, "reviews", "source", strangers, MAX_KEPT_OF_STRANGERS, me)

    def count(self, approval: Approval) -> None:
        """Take an answer to one of this agent's own reviews. Raises BadData."""
        query = "SELECT review FROM reviews WHERE id = ? AND request NOT NULL AND NOT closed"
        if (sealed := self._db.value(query, approval.review)) is None:
            return  # it has been decided
        review, signers = self._load(sealed), self._desk.signers.confirmed()
        if approval.signer not in {signers.get(who, who) for who in review.approvers}:
            raise BadData(f"{approval.signer} is not among the review's approvers")
        if not review.is_answered_by(approval):
            raise BadData("The approval is not signed for this action")
        row = (review.id, approval.signer, approval.approved, approval.encode())
        self._db.run("INSERT OR IGNORE INTO approvals VALUES (?, ?, ?, ?)", *row)
        self._runtime.notify()

    def _open(
        self, request: Request, scopes: tuple[str, ...], quorums: tuple[Quorum, ...], seconds: int
    ) -> Review:
        action = request.action()
        for (sealed,) in self._db.rows("SELECT review FROM reviews WHERE request = ?", request.id):
            old = self._load(sealed)
            if (old.arguments, old.scopes, old.quorums) == (action, scopes, quorums):
                return old
        review = Review(
            version=1,
            genesis_hash=self._runtime.genesis_hash,
            receiver=self._runtime.address,
            request=request.id,
            caller=request.caller,
            via=request.grant.issuers if request.grant else (),
            task=request.task,
            arguments=action,
            scopes=scopes,
            quorums=quorums,
            deadline=int(time.time()) + seconds,
            nonce=secrets.token_hex(32),
        )
        self._insert(review, self._runtime.address, request.id)
        self._desk.journal.record(request, "pending", scopes=scopes, review=review)
        return review

    async def _announce(self, request: Request, review: Review) -> None:
        sponsor = self._desk.sponsors.find(request.caller, request.grant)
        payer = sponsor.address if sponsor else request.caller

        async def reaches(approver: str) -> bool:
            try:
                await self._desk.notices.send(approver, Notice(review=review.encode()), payer)
            except AlgoChatError as error:
                line = "%s was not sent review %s: %s. `algochat approve` here lists it."
                log.warning(line, approver, review.id, error.message)
                return False
            return True

        others = [who for who in review.approvers if who != self._runtime.address]
        reached = all(await asyncio.gather(*map(reaches, others)))
        if request.tell:  # a caller can carry the review to someone who has no agent
            waiting = Waiting(approvers=review.approvers, deadline=review.deadline)
            await request.tell(Notice(waiting=waiting, review=b"" if reached else review.encode()))
        update = "UPDATE reviews SET announced = 1 WHERE id = ?"
        await self._runtime.store(partial(self._db.run, update, review.id))

    async def _await_verdict(self, review: Review, round_: int) -> Verdict:
        approvals: tuple[Approval, ...] = ()
        self._waits[review.id] = 0
        self._runtime.notify()
        while (left := review.deadline - time.time()) > 0:
            try:
                await self._runtime.until(
                    lambda: self._count(review.id) > self._waits[review.id] or None,
                    min(left, _LOOK_SECONDS),
                )
            except Timeout:
                continue
            rows = self._db.rows("SELECT approval FROM approvals WHERE review = ?", review.id)
            # Checked again, because whoever shares the home can write to the store.
            stored = (Approval.decode(data) for (data,) in rows)
            approvals = tuple(filter(review.is_answered_by, stored))
            with suppress(NodeUnavailable):
                keys = await self._runtime.retry(partial(self._keys, review, round_), left)
                approved = review.verdict(approvals, keys)
                if approved is not None and time.time() < review.deadline:
                    return Verdict(approved, review, approvals)
                self._waits[review.id] = len(rows)
                self._runtime.notify()
        return Verdict(None, review, approvals)

    async def _keys(self, review: Review, round_: int) -> dict[str, str]:
        through = await self._runtime.chain.now(round_)
        return await self._desk.authority.keys(review.approvers, through)

    async def _close(self, review: Review) -> None:
        update = "UPDATE reviews SET closed = 1 WHERE id = ?"
        await self._runtime.store(partial(self._db.run, update, review.id))

    def _count(self, review_id: str) -> int:
        return int(self._db.value("SELECT count(*) FROM approvals WHERE review = ?", review_id))

    def _insert(self, review: Review, source: str, request: str | None) -> None:
        self._db.run(
            "DELETE FROM reviews WHERE deadline < ?"
            " AND coalesce(request, '') NOT IN (SELECT request FROM jobs)",
            time.time(),
        )
        self._db.run(
            "INSERT OR IGNORE INTO reviews (id, source, request, deadline, review)"
            " VALUES (?, ?, ?, ?, ?)",
            *(review.id, source, request, review.deadline, self._db.seal(review.encode())),
        )

    def _load(self, sealed: bytes) -> Review:
        return Review.decode(self._db.unseal(sealed))
