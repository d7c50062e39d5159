"""Acts on requests, answers and notices: makes jobs, moves them on, and files what notices carry.

A notice carries a grant, a review, an approval or news of a job. Checking those takes time that the
sender chooses. So a read of the chain files only a few, and the rest follow in the background.
"""

import asyncio
import sqlite3
from typing import NoReturn

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import WORK_DONE, Runtime, log
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.store import GrantStore
from algochat.agent.messages.stored import State, report_kept
from algochat.agent.messages.table import UNFILED_MAIL, MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.tasks.job import read_ask
from algochat.agent.tasks.lifecycle import Step
from algochat.agent.tasks.quota import RequestQuota
from algochat.agent.tasks.table import JobTable
from algochat.chain.fees import MIN_FEE
from algochat.delegation.approval import Approval, Review
from algochat.delegation.grant import Grant
from algochat.errors import BadData
from algochat.wire.payload import Kind
from algochat.wire.request import BUILT_IN, MAX_TIMEOUT_SECONDS, Answer, Ask, Notice

MAX_STRANGERS_REVIEW_BYTES = 64 << 10
BATCH = 50  # messages in one transaction
_MAX_AWAITED = {Kind.ANSWER: 1, Kind.NOTICE: 16}  # about one request, that are kept for good


class JobMail:
    """Acts once, and in order, on each message in the state `unfiled`."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        messages: MessageTable,
        authority: Authority,
        grants: GrantStore,
        reviews: Reviews,
        jobs: JobTable,
        quota: RequestQuota,
    ) -> None:
        self._runtime = runtime
        self._me = runtime.address
        self._clock = Clock(runtime.chain)
        self._contacts = contacts
        self._messages = messages
        self._authority = authority
        self._grants = grants
        self._reviews = reviews
        self._jobs = jobs
        self._quota = quota

    @property
    def busy(self) -> bool:
        return bool(self._messages.unfiled(1))

    async def follow(self) -> NoReturn:
        while True:
            await self._runtime.until(lambda: self.busy or None, on=[UNFILED_MAIL])
            await self._runtime.store(self.file_some, from_chain=True)
            await asyncio.sleep(0)  # a backlog must not starve the rest of the program

    def file_notices(self) -> None:
        """File every waiting notice. Call this before reading grants or reviews."""
        while self._messages.unfiled(1, Kind.NOTICE):
            with self._runtime.db.transaction():
                self.file_some(Kind.NOTICE)

    def file_some(self, kind: Kind | None = None) -> None:
        """File the oldest few messages. Call this in a transaction."""
        for row in self._messages.unfiled(BATCH, kind):
            if row["kind"] == Kind.ASK:
                self._file_request(row)
            else:
                self._file_reply(row)
            self._messages.mark_filed(row["id"])
            self._runtime.notify(WORK_DONE)

    def file_cancel(self, job: str, caller: str) -> None:
        """Take in a cancel that waits behind a backlog. Call this in a transaction."""
        if (notice := self._messages.newest_notice(job, caller)) and notice[
            "state"
        ] == State.UNFILED:
            self._advance(notice)

    def refuse_blocked(self, caller: str) -> None:
        """Drop a blocked caller's requests that no worker has taken. None is answered."""
        waiting = self._jobs.refuse_untaken(caller)
        unfiled = self._messages.discard_unfiled_requests(caller)
        for txid, amount in (*waiting, *unfiled):
            if amount > MIN_FEE:
                report_kept(caller, amount, txid)

    def _file_request(self, row: sqlite3.Row) -> None:
        ask, caller = read_ask(self._messages, row), row["sender"]
        if caller == self._me and ask.task in BUILT_IN:
            return
        # Deadlines and expiries are times on a clock, which a block's timestamp may not be.
        came = int(self._clock.made_by(row["time"]))
        deadline = min(-(-ask.deadline_ms // 1000), came + MAX_TIMEOUT_SECONDS)
        root = None if caller == self._me else self._root(ask, caller, min(row["time"], came))
        self._jobs.add(row, ask, came, deadline, root)
        # After a restore, or behind a backlog, its replies may have been filed before it.
        id_, messages = row["txid"], self._messages
        for reply in (
            messages.newest_notice(id_, caller),
            messages.newest_notice(id_, row["receiver"]),
            messages.answer_to(id_, row["receiver"]),
        ):
            if reply and reply["state"] != State.HELD:
                self._advance(reply)

    def _root(self, ask: Ask, caller: str, sent_at: int) -> str | None:
        """The root of a grant that the caller was really given, and a trusted one if possible."""
        roots = [
            grant.root
            for grant in self._authority.grants_in(ask, caller)
            if sent_at < grant.links[-1].expires and self._authority.was_granted(grant, caller)
        ]
        return max(roots, key=self._contacts.is_root, default=None)

    def _file_reply(self, row: sqlite3.Row) -> None:
        sender = row["sender"]
        is_known = sender == self._me or self._contacts.is_contact_or_root(sender)
        if row["kind"] == Kind.NOTICE:
            try:
                self._file_notice(Notice.decode(self._messages.payload(row).body), sender, is_known)
            except BadData as error:
                log.warning("Skipped %s from %s: %s", row["txid"], sender, error.message)
        self._advance(row)
        if not (is_known or self._is_awaited(row)):
            self._quota.mark_disposable(row["id"], len(row["payload"]))

    def _file_notice(self, notice: Notice, sender: str, is_known: bool) -> None:
        if notice.grant:
            self._grants.keep(Grant.decode(notice.grant, self._runtime.genesis_hash), sender)
        is_small = len(notice.review) <= MAX_STRANGERS_REVIEW_BYTES
        if notice.review and sender != self._me and (is_known or is_small):
            self._reviews.keep(Review.decode(notice.review), sender)
        if notice.approval:
            self._reviews.count(Approval.decode(notice.approval))
        if notice.withdrawn and sender != self._me:
            self._reviews.take_back(notice.withdrawn, sender)

    def _advance(self, reply: sqlite3.Row) -> None:
        """Move a job on by word from its worker or its caller. Either may be another home."""
        job = reply["reply_to"] and self._jobs.get(reply["reply_to"])
        if not job or {reply["sender"], reply["receiver"]} != {job["peer"], self._me}:
            return
        is_answer = reply["kind"] == Kind.ANSWER
        is_from_caller = (reply["sender"] == self._me) == (job["role"] == "asked")
        try:
            body = self._messages.payload(reply).body
            said = Answer.decode(body) if is_answer else Notice.decode(body)
        except BadData as error:
            if is_answer and not is_from_caller:
                self._jobs.advance(job["id"], Step.FAIL, error.code)
            return
        if not is_from_caller:
            if is_answer or job["role"] == "asked":  # a worker knows better than its own notices
                self._jobs.advance_by(job["id"], said)
            elif isinstance(said, Notice) and said.status and said.status.started:
                self._jobs.see_running(job["id"], int(self._clock.made_by(reply["time"])))
            if said.failure and (job["role"], job["state"]) == ("asked", "approval"):
                self._reviews.take_back_all(job["id"], job["peer"])
        elif isinstance(said, Notice):
            if said.reply:
                self._jobs.keep_reply(job, said.reply)
            if said.cancel:
                self._jobs.ask_to_cancel(job["id"], self._clock.now())

    def _is_awaited(self, reply: sqlite3.Row) -> bool:
        """Whether this is among the first replies of its kind to a request of ours."""
        id_, sender, kind = reply["reply_to"], reply["sender"], Kind(reply["kind"])
        request = id_ and self._messages.find(id_, self._me)
        if not (request and (request["kind"], request["receiver"]) == (Kind.ASK, sender)):
            return False
        return self._messages.count_replies(id_, sender, kind, reply["id"]) < _MAX_AWAITED[kind]
