"""Finds what this agent has done under a grant: its receipts, and whom it passed the work to.

The index is brought up to date when somebody asks, and not as jobs run. So it costs a job nothing,
and covers what was stored by an earlier release, or read from the chain after a restore.
"""

import asyncio
import sqlite3
from contextlib import suppress

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.delegation.audit import Decision
from algochat.delegation.check import decode
from algochat.delegation.grant import Grant
from algochat.delegation.inquiry import (
    MAX_PEERS,
    PAGE_BYTES,
    Inquiry,
    Page,
    grant_used,
    subjects_of,
)
from algochat.errors import BadData
from algochat.wire.payload import Kind
from algochat.wire.request import BUILT_IN, Ask, Notice

STEP = 100  # receipts, and messages, that one transaction takes in
PAUSE_SECONDS = 0.01  # between those, for the agent's other work and for other processes


class Trail:
    """Owns the tables `trail_receipts`, `trail_peers` and `trail_cursor`."""

    def __init__(
        self, runtime: Runtime, contacts: Contacts, signers: Signers, messages: MessageTable
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._contacts = contacts
        self._signers = signers
        self._messages = messages
        self._updating = asyncio.Lock()  # or many inquiries would leave no pauses

    async def update(self) -> None:
        """Take in all that is new. Call this before the other methods."""
        async with self._updating:
            while any(await self._runtime.read(lambda: self._unseen(1))):
                await self._runtime.store(self._take_some, from_chain=True)
                await asyncio.sleep(PAUSE_SECONDS)

    def has_receipts(self, subject: str) -> bool:
        return bool(
            self._db.value("SELECT 1 FROM trail_receipts WHERE subject = ? LIMIT 1", subject)
        )

    def has_peers(self, subject: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM trail_peers WHERE subject = ? LIMIT 1", subject))

    def page(self, subject: str, inquiry: Inquiry) -> Page:
        """The newest receipts that fit one answer. Only the first page names the peers."""
        db = self._db
        numbers = db.rows(
            "SELECT number FROM trail_receipts WHERE subject = ? AND number < ?"
            " ORDER BY number DESC LIMIT ?",
            *(subject, inquiry.before or 2**62, inquiry.limit + 1),
        )
        receipts: list[Decision] = []
        room, too_large, before = PAGE_BYTES, 0, None
        for (number,) in numbers:
            size = db.value("SELECT length(receipt) FROM receipts WHERE number = ?", number)
            if len(receipts) + too_large == inquiry.limit or room < size <= PAGE_BYTES:
                before = number + 1
                break
            if size > PAGE_BYTES:
                too_large += 1
            else:
                sealed = db.value("SELECT receipt FROM receipts WHERE number = ?", number)
                receipts.append(Decision.decode(db.unseal(sealed)))
                room -= size
        query = "SELECT peer FROM trail_peers WHERE subject = ? ORDER BY message DESC LIMIT ?"
        peers = db.rows(query, subject, 0 if inquiry.before else MAX_PEERS)
        return Page(
            version=1,
            since=db.birth_ms // 1000,
            receipts=tuple(receipts),
            too_large=too_large,
            before=before,
            peers=tuple(peer for (peer,) in peers),
        )

    def _unseen(self, limit: int) -> tuple[list[sqlite3.Row], list[sqlite3.Row]]:
        [(receipt, message)] = self._db.rows("SELECT * FROM trail_cursor")
        query = "SELECT number, receipt FROM receipts WHERE number > ? ORDER BY number LIMIT ?"
        return self._db.rows(query, receipt, limit), self._messages.sent_about_tasks(message, limit)

    def _take_some(self) -> None:
        db, contacts, signers = self._db, self._contacts, self._signers.confirmed()
        receipts, messages = self._unseen(STEP)
        for number, sealed in receipts:
            receipt = Decision.decode(db.unseal(sealed))
            if receipt.outcome == "refused":
                grant = grant_used(receipt, signers)
                # Anyone can be refused under a root of their own, and so fill pages to ask for.
                if grant and not (contacts.is_root(grant.root) or self.has_receipts(grant.root)):
                    continue
            else:  # it passed the checks, under the signers of that time
                grant = Grant.from_text(receipt.grant) if receipt.grant else None
            rows = ((subject, number) for subject in (subjects_of(grant) if grant else ()))
            db.run_many("INSERT OR IGNORE INTO trail_receipts VALUES (?, ?)", rows)
        for row in messages:
            if grant := self._grant_in(row):
                peers = ((subject, row["receiver"], row["id"]) for subject in subjects_of(grant))
                db.run_many("INSERT OR REPLACE INTO trail_peers VALUES (?, ?, ?)", peers)
        if receipts:
            db.run("UPDATE trail_cursor SET receipt = ?", receipts[-1]["number"])
        if messages:
            db.run("UPDATE trail_cursor SET message = ?", messages[-1]["id"])

    def _grant_in(self, row: sqlite3.Row) -> Grant | None:
        with suppress(BadData):
            body = self._messages.payload(row).body
            said = Ask.decode(body) if row["kind"] == Kind.ASK else Notice.decode(body)
            if said.grant and not (isinstance(said, Ask) and said.task in BUILT_IN):
                return decode(said.grant, self._runtime.genesis_hash)
        return None
