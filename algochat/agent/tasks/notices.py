"""Sends and files grants, reviews and approvals."""

import asyncio
import sqlite3
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.core.runtime import log
from algochat.agent.messages.message import Receipt
from algochat.agent.sending.sender import Options
from algochat.delegation.approval import Approval, Review
from algochat.delegation.grant import Grant
from algochat.errors import BadData
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Notice

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

MAX_STRANGERS_REVIEW_BYTES = 64 << 10
_SEND_SECONDS = 60
_BATCH = 100
_MAX_AWAITED_NOTICES = 16  # about one request: two for each review
_UNFILED = (
    "FROM messages INDEXED BY messages_unfiled"
    " WHERE state = 'done' AND kind IN ('notice', 'answer')"
)


class Notices:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db

    @property
    def busy(self) -> bool:
        return bool(self._db.value(f"SELECT 1 {_UNFILED} LIMIT 1"))

    async def send(self, to: str, notice: Notice, sponsor: str | None = None) -> Receipt:
        payload, options = Payload(Kind.NOTICE, notice.encode()), Options(sponsor=sponsor)
        send = partial(self._desk.sender.send, to, payload, options)
        return await (self._runtime.retry(send, _SEND_SECONDS) if sponsor else send())

    async def follow(self) -> NoReturn:
        while True:
            await self._runtime.until(lambda: self.busy or None)
            await self._runtime.store(self._file_some)
            self._runtime.notify()
            await asyncio.sleep(0)

    def file(self) -> None:
        """Act on all that has come."""
        while self.busy:
            with self._db.transaction():
                self._file_some()
            self._runtime.notify()

    def _file_some(self) -> None:
        rows = self._db.rows(f"SELECT * {_UNFILED} ORDER BY id LIMIT {_BATCH}")
        states = [(self._file(row), row["id"]) for row in rows]
        self._db.run_many("UPDATE messages SET state = ? WHERE id = ?", states)

    def _file(self, row: sqlite3.Row) -> str:
        """The state that the row is left in: a stranger's is kept only while there is room."""
        me, sender = self._runtime.address, row["sender"]
        known = sender == me or self._desk.sponsors.knows(sender)
        if row["kind"] == Kind.ANSWER:
            return "filed" if known or self._is_awaited(row, 1) else "stray"
        try:
            notice = Notice.decode(Payload.decode(self._db.unseal(row["payload"])).body)
            if notice.grant:
                grant = Grant.decode(notice.grant, self._runtime.genesis_hash)
                self._desk.wallet.keep(grant, sender)
            small = len(notice.review) <= MAX_STRANGERS_REVIEW_BYTES
            if notice.review and sender != me and (known or small):
                self._desk.reviews.keep(Review.decode(notice.review), sender)
            if notice.approval:
                self._desk.reviews.count(Approval.decode(notice.approval))
        except BadData as error:
            log.warning("Skipped %s from %s: %s", row["txid"], sender, error.message)
        return "filed" if known or self._is_awaited(row, _MAX_AWAITED_NOTICES) else "stray"

    def _is_awaited(self, row: sqlite3.Row, limit: int) -> bool:
        """Whether this is among the first replies of its kind to a request of ours."""
        return bool(
            self._db.value(
                "SELECT 1 FROM messages WHERE txid = ?1 AND kind = 'ask' AND receiver = ?2"
                " AND ?5 > (SELECT count(*) FROM messages"
                " WHERE reply_to = ?1 AND sender = ?2 AND kind = ?3 AND id < ?4)",
                *(row["reply_to"], row["sender"], row["kind"], row["id"], limit),
            )
        )
