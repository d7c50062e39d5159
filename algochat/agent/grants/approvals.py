"""Asks people to approve an action, and keeps what this agent has been asked to approve."""

import asyncio
import secrets
import time
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

from algochat.agent.core.event_log import publish
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, Topic, log
from algochat.agent.discovery.cards import Cards
from algochat.agent.grants.action import LOCAL_PREFIX, Action
from algochat.agent.grants.audit import AuditLog
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.control import Halted
from algochat.agent.grants.eviction import evict
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.peers.contacts import CONTACTS_AND_ROOTS
from algochat.agent.peers.signers import Signers
from algochat.agent.sending.sender import Options, Sender
from algochat.delegation.approval import TEXT_PREFIX, Approval, Quorum, Review
from algochat.delegation.grant import is_id
from algochat.errors import AlgoChatError, BadData, BadInput, NodeUnavailable, Timeout
from algochat.events import ReviewDecided, ReviewOpened, ReviewWithdrawn
from algochat.text import printable
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import JOBS_PROTOCOL, MAX_TASK_NAME, Notice, Waiting

WAITING_FOR_PEOPLE = Topic("An action has nothing left to do but wait for people")
_ANSWERED = Topic("Someone has answered one of this agent's reviews")

MAX_KEPT = 1000  # from each contact or root
MAX_KEPT_OF_STRANGERS = 1000  # in all, since a person seldom has each worker as a contact
_UNRELEASED_SECONDS = (
    90 * 24 * 3600
)  # after its deadline, a review goes even if it was not released
_LOOK_SECONDS = 2  # between looks at the wall clock, which goes on while a machine sleeps
# With fewer, a caller could replace the review that a person has read by another with that start.
_LEAST_ID_DIGITS = 8
_IS_OPEN = "NOT closed AND NOT withdrawn"
_OUTCOMES: dict[bool | None, Literal["approved", "denied", "expired"]] = {
    True: "approved",
    False: "denied",
    None: "expired",
}


class Verdict(NamedTuple):
    """How a review ended, with the answers that decided it."""

    approved: bool | None  # None if the deadline passed undecided
    review: Review
    approvals: tuple[Approval, ...]


def latest_deadline(action: str) -> str:
    """SQL for the last deadline of an action's reviews, or 0, given the SQL for its id."""
    return f"(SELECT coalesce(max(reviews.deadline), 0) FROM reviews WHERE request = {action})"


class Reviews:
    """Opens reviews, and collects their answers. It owns `reviews` and `approvals`."""

    def __init__(
        self,
        runtime: Runtime,
        signers: Signers,
        cards: Cards,
        sender: Sender,
        authority: Authority,
        audit: AuditLog,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._signers = signers
        self._cards = cards
        self._sender = sender
        self._authority = authority
        self._audit = audit
        self._waiting: dict[str, Review] = {}  # by id, as `waiting` last found them
        self._judged: dict[str, int] = {}  # for each awaited review, how many answers were judged

    def is_idle(self, action: Action) -> bool:
        """Whether an action has nothing to do but wait for people."""
        reviews = action.control.reviews
        return any(self._count_answers(id_) == self._judged.get(id_) for id_ in reviews)

    async def obtain(
        self, action: Action, scopes: tuple[str, ...], quorums: tuple[Quorum, ...], seconds: int
    ) -> Verdict:
        """Wait for the people's verdict. After a restart this takes up the same review.

        Raises Halted if the action is cancelled, or its grant is revoked, before that.
        """
        control = action.control
        control.raise_if_stopped()
        review = await self._runtime.store(partial(self._open, action, scopes, quorums, seconds))
        control.reviews.add(review.id)
        try:
            with control.waiting():
                async with control.stoppable(needs_grant=True):
                    if not self._db.value("SELECT announced FROM reviews WHERE id = ?", review.id):
                        await self._announce(action, review)
                    verdict = await self._await_verdict(review, action.round)
        except Halted:
            if control.must_finish:  # any other action ends now, which withdraws its reviews
                await self.withdraw_soon(action)
            raise
        finally:
            control.reviews.discard(review.id)
            self._judged.pop(review.id, None)
        await self._runtime.store(partial(self._decide, verdict))
        if action.listener:
            await action.listener.decided(approved=bool(verdict.approved))
        return verdict

    def withdraw(self, action: str) -> None:
        """Take back an action's open reviews. Call this in a transaction, then `tell_withdrawn`."""
        self._mark_withdrawn("request = ? AND NOT closed AND deadline > ?", action, time.time())

    async def tell_withdrawn(self, action: Action) -> None:
        """Tell the approvers of the action's withdrawn reviews, if their release can read that."""
        query = "SELECT review FROM reviews WHERE request = ? AND withdrawn AND NOT closed"

        async def tell(review: Review, approver: str) -> None:
            if await self._cards.speaks(approver, JOBS_PROTOCOL):
                await self._send(action, approver, Notice(withdrawn=bytes.fromhex(review.id)))

        async def try_to_tell(review: Review, approver: str) -> None:
            try:
                await self._runtime.retry(partial(tell, review, approver), SEND_SECONDS)
            except AlgoChatError as error:
                line = "%s was not told that review %s is withdrawn: %s"
                log.warning(line, approver, review.id, error.message)

        for (sealed,) in await self._runtime.read(partial(self._db.rows, query, action.id)):
            review = self._load(sealed)
            await asyncio.gather(*(try_to_tell(review, who) for who in self._others(review)))
            await self.close(review)

    async def withdraw_soon(self, action: Action) -> None:
        """`withdraw`, and tell the approvers in the background."""
        query = "SELECT 1 FROM reviews WHERE request = ? AND NOT closed"
        with suppress(AlgoChatError):  # as when the agent has stopped
            if await self._runtime.read(partial(self._db.value, query, action.id)):
                await self._runtime.store(partial(self.withdraw, action.id), STORE_SECONDS)
                self._runtime.spawn(self.tell_withdrawn(action))

    def was_opened(self, action: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM reviews WHERE request = ?", action))

    def release(self, action: str) -> None:
        """Detach an ended job's reviews, so that they take no answers and may be deleted."""
        self._db.run("UPDATE reviews SET request = NULL WHERE request = ?", action)

    def waiting(self) -> list[Review]:
        """Each is decoded once, since strangers can send a thousand and a page asks often."""
        query = f"SELECT id FROM reviews WHERE deadline > ? AND {_IS_OPEN} ORDER BY rowid"
        known, self._waiting = self._waiting, {}
        for (id_,) in self._db.rows(query, time.time()):
            if id_ in known:
                self._waiting[id_] = known[id_]
            elif sealed := self._db.value("SELECT review FROM reviews WHERE id = ?", id_):
                self._waiting[id_] = self._load(sealed)
        return list(self._waiting.values())

    def find(self, which: Review | str) -> Review:
        """Find a review by its text or the start of its id. Raises BadInput or BadData."""
        if isinstance(which, str) and TEXT_PREFIX in which:
            which = Review.from_text(which)
        if isinstance(which, str):
            start = which.strip().lower()
            if not is_id(start) or len(start) < _LEAST_ID_DIGITS:
                message = (
                    f"A review is named by the first {_LEAST_ID_DIGITS} digits of its id, or more"
                )
                raise BadInput("no_review", message, "Copy them from `algochat approve`")
            found = [review for review in self.waiting() if review.id.startswith(start)]
            if not found:
                self._refuse_if_withdrawn(start)
            if len(found) != 1:
                message = "No one review that is still waiting has that id"
                raise BadInput("no_review", message, "Copy one from `algochat approve`")
            [which] = found
        if which.genesis_hash != self._runtime.genesis_hash:
            raise BadInput("wrong_network", "The review is for another network", "Use that one")
        if time.time() >= which.deadline:
            raise BadInput("expired", "The review's deadline has passed", "Have it asked again")
        self._refuse_if_withdrawn(which.id)
        return which

    async def deliver(self, review: Review, approval: Approval) -> None:
        """Send an answer to the review's receiver. Raises BadInput if it would not count."""
        me, signers = self._runtime.address, self._signers.confirmed()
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
        notice = Notice(approval=approval.encode())
        await self._sender.send(review.receiver, Payload(Kind.NOTICE, notice.encode()))
        is_own = approval.signer in (me, self._runtime.identity.signer.address)
        if is_own or not approval.approved:
            await self.close(review)

    async def close(self, review: Review) -> None:
        """Stop listing a review that needs nothing more from this agent."""
        update = "UPDATE reviews SET closed = 1 WHERE id = ? AND NOT closed"
        await self._runtime.store(partial(self._db.run, update, review.id))

    def is_closed(self, review: Review) -> bool:
        query = f"SELECT 1 FROM reviews WHERE id = ? AND NOT ({_IS_OPEN})"
        return bool(self._db.value(query, review.id))

    def keep(self, review: Review, sender: str) -> None:
        """Store what a receiver has sent. Call this in a transaction. Raises BadData."""
        me = self._runtime.address
        if (review.receiver, review.genesis_hash) != (sender, self._runtime.genesis_hash):
            raise BadData("The review is someone else's")
        if me not in (*review.approvers, review.caller) or time.time() >= review.deadline:
            return
        self._insert(review, sender, None)
        evict(self._db, "reviews", "source", "source = ?", MAX_KEPT, sender)
        strangers = f"source != ? AND source NOT IN {CONTACTS_AND_ROOTS}"
        evict(self._db, "reviews", "source", strangers, MAX_KEPT_OF_STRANGERS, me)

    def take_back(self, review_id: bytes, sender: str) -> None:
        """Withdraw a review, if this is the receiver that sent it. Call this in a transaction."""
        self._mark_withdrawn("id = ? AND source = ?", review_id.hex(), sender)

    def take_back_all(self, job: str, worker: str) -> None:
        """Withdraw the reviews of a job that this agent asked for. Call this in a transaction.

        A worker tells only the approvers, and a caller may carry a review to one who has no agent.
        """
        query = f"SELECT review FROM reviews WHERE source = ? AND deadline > ? AND {_IS_OPEN}"
        for (sealed,) in self._db.rows(query, worker, time.time()):
            if (review := self._load(sealed)).request == job:
                self.take_back(bytes.fromhex(review.id), worker)

    def count(self, approval: Approval) -> None:
        """Take an answer to one of this agent's own reviews. Raises BadData."""
        query = f"SELECT review FROM reviews WHERE id = ? AND request NOT NULL AND {_IS_OPEN}"
        if (sealed := self._db.value(query, approval.review)) is None:
            return  # it has been decided
        review, signers = self._load(sealed), self._signers.confirmed()
        if approval.signer not in {signers.get(who, who) for who in review.approvers}:
            raise BadData(f"{approval.signer} is not among the review's approvers")
        if not review.is_answered_by(approval):
            raise BadData("The approval is not signed for this action")
        row = (review.id, approval.signer, approval.approved, approval.encode())
        self._db.run("INSERT OR IGNORE INTO approvals VALUES (?, ?, ?, ?)", *row)
        self._runtime.notify(_ANSWERED)

    def _open(
        self, action: Action, scopes: tuple[str, ...], quorums: tuple[Quorum, ...], seconds: int
    ) -> Review:
        review = self._find_or_make(action, scopes, quorums, seconds)
        if action.listener:
            action.listener.opened(Waiting(approvers=review.approvers, deadline=review.deadline))
        return review

    def _find_or_make(
        self, action: Action, scopes: tuple[str, ...], quorums: tuple[Quorum, ...], seconds: int
    ) -> Review:
        arguments = action.shown_arguments()
        query = "SELECT review FROM reviews WHERE request = ? AND NOT withdrawn"
        for (sealed,) in self._db.rows(query, action.id):
            old = self._load(sealed)
            if (old.arguments, old.scopes, old.quorums) == (arguments, scopes, quorums):
                return old
        review = Review(
            version=1,
            genesis_hash=self._runtime.genesis_hash,
            receiver=self._runtime.address,
            request=action.id,
            caller=action.caller,
            via=action.grant.issuers if action.grant else (),
            task=action.task,
            arguments=arguments,
            scopes=scopes,
            quorums=quorums,
            deadline=int(time.time()) + seconds,
            nonce=secrets.token_hex(32),
        )
        self._insert(review, self._runtime.address, action.id)
        self._audit.record(action, "pending", scopes=scopes, review=review)
        return review

    async def _announce(self, action: Action, review: Review) -> None:
        async def reaches(approver: str) -> bool:
            try:
                send = partial(self._send, action, approver, Notice(review=review.encode()))
                await self._runtime.retry(send, SEND_SECONDS)
            except AlgoChatError as error:
                line = "%s was not sent review %s: %s. `algochat approve` here lists it."
                log.warning(line, approver, review.id, error.message)
                return False
            return True

        reached = all(await asyncio.gather(*map(reaches, self._others(review))))
        if action.listener:  # a caller can carry the review to someone who has no agent
            waiting = Waiting(approvers=review.approvers, deadline=review.deadline)
            notice = Notice(waiting=waiting, review=b"" if reached else review.encode())
            await action.listener.announce(notice)
        update = "UPDATE reviews SET announced = 1 WHERE id = ?"
        await self._runtime.store(partial(self._db.run, update, review.id))

    def _others(self, review: Review) -> list[str]:
        return [who for who in review.approvers if who != self._runtime.address]

    async def _send(self, action: Action, approver: str, notice: Notice) -> None:
        sponsor = self._authority.sponsor(action.caller, action.grant)
        options = Options(sponsor=sponsor.address if sponsor else action.caller)
        await self._sender.send(approver, Payload(Kind.NOTICE, notice.encode()), options)

    def _mark_withdrawn(self, condition: str, *values: object) -> None:
        update = f"UPDATE reviews SET withdrawn = 1 WHERE NOT withdrawn AND {condition}"
        for id_, source in self._db.rows(f"{update} RETURNING id, source", *values):
            publish(self._runtime, ReviewWithdrawn(review=id_, receiver=source))

    def _refuse_if_withdrawn(self, start: str) -> None:
        query = "SELECT 1 FROM reviews WHERE id >= ?1 AND id < ?1 || 'g' AND withdrawn"
        if self._db.value(query, start):
            message = "The review was withdrawn: its job has ended, or its grant was revoked"
            raise BadInput("withdrawn", message, "It needs no answer")

    async def _await_verdict(self, review: Review, round_: int) -> Verdict:
        approvals: tuple[Approval, ...] = ()
        self._judged[review.id] = 0
        self._runtime.notify(WAITING_FOR_PEOPLE)
        while (left := review.deadline - time.time()) > 0:
            try:
                await self._runtime.until(
                    lambda: self._count_answers(review.id) > self._judged[review.id] or None,
                    min(left, _LOOK_SECONDS),
                    on=[_ANSWERED],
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
                self._judged[review.id] = len(rows)
                self._runtime.notify(WAITING_FOR_PEOPLE)
        return Verdict(None, review, approvals)

    async def _keys(self, review: Review, round_: int) -> dict[str, str]:
        through = await self._runtime.chain.now(round_)
        keys = await self._authority.keys(review.approvers, through)
        # As with a root, only the user's word lets an approver's new signer count.
        return {who: key for who, key in keys.items() if self._signers.is_by_user(who)}

    def _decide(self, verdict: Verdict) -> None:
        review, outcome = verdict.review, _OUTCOMES[verdict.approved]
        if self._db.run("UPDATE reviews SET closed = 1 WHERE id = ? AND NOT closed", review.id):
            event = ReviewDecided(review=review.id, receiver=review.receiver, outcome=outcome)
            publish(self._runtime, event)

    def _count_answers(self, review_id: str) -> int:
        return int(self._db.value("SELECT count(*) FROM approvals WHERE review = ?", review_id))

    def _insert(self, review: Review, source: str, action: str | None) -> None:
        self._db.run(  # a job's reviews stay until it is `release`d, since a restart needs them
            "DELETE FROM reviews WHERE deadline < ?1"
            " AND (coalesce(request, ?2) GLOB ?2 || '*' OR deadline < ?1 - ?3)",
            *(time.time(), LOCAL_PREFIX, _UNRELEASED_SECONDS),
        )
        if self._db.run(
            "INSERT OR IGNORE INTO reviews (id, source, request, deadline, review)"
            " VALUES (?, ?, ?, ?, ?)",
            *(review.id, source, action, review.deadline, self._db.seal(review.encode())),
        ):
            publish(
                self._runtime,
                ReviewOpened(
                    review=review.id,
                    receiver=review.receiver,
                    caller=review.caller,
                    task=printable(review.task[:MAX_TASK_NAME]),
                ),
            )

    def _load(self, sealed: bytes) -> Review:
        return Review.decode(self._db.unseal(sealed))
