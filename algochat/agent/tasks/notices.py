"""Sends and files grants, reviews and approvals."""

import sqlite3
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.mail.courier import Options
from algochat.agent.mail.message import Receipt
from algochat.agent.session import log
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
_UNFILED = (
    "FROM messages INDEXED BY messages_unfiled"
    " WHERE state = 'done' AND kind IN ('notice', 'answer')"
)


class Notices:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._session = desk.session
        self._db = desk.session.db

    @property
    def busy(self) -> bool:
        return bool(self._db.value(f"SELECT 1 {_UNFILED} LIMIT 1"))

    async def send(self, to: str, notice: Notice, sponsor: str | None = None) -> Receipt:
        payload, options = Payload(Kind.NOTICE, notice.encode()), Options(sponsor=sponsor)
        send = partial(self._desk.courier.send, to, payload, options)
        return await (self._session.persist(send, _SEND_SECONDS) if sponsor else send())

    async def follow(self) -> NoReturn:
        while True:
            await self._session.until(lambda: self.busy or None)
            self.file()

    def file(self) -> None:
        """Act on all that has come."""
        while self.busy:
            with self._db.transaction():
                rows = self._db.rows(f"SELECT * {_UNFILED} ORDER BY id LIMIT {_BATCH}")
                states = [(self._file(row), row["id"]) for row in rows]
                self._db.run_many("UPDATE messages SET state = ? WHERE id = ?", states)
            self._session.notify()

    def _file(self, row: sqlite3.Row) -> str:
        """The state that the row is left in: a stranger's is kept only while there is room."""
        me, sender = self._session.address, row["sender"]
        known = sender == me or self._desk.sponsors.knows(sender)
        if row["kind"] == Kind.ANSWER:
            return "filed" if known or self._is_awaited(row) else "stray"
        try:
            notice = Notice.decode(Payload.decode(self._db.unseal(row["payload"])).body)
            if notice.grant:
                grant = Grant.decode(notice.grant, self._session.genesis_hash)
                self._desk.wallet.keep(grant, sender)
            small = len(notice.review) <= MAX_STRANGERS_REVIEW_BYTES
            if notice.review and sender != me and (known or small):
                self._desk.reviews.keep(Review.decode(notice.review), sender)
            if notice.approval:
                self._desk.reviews.count(Approval.decode(notice.approval))
        except BadData as error:
            log.warning("Skipped %s from %s: %s", row["txid"], sender, error.message)
        return "filed" if known else "stray"

    def _is_awaited(self, row: sqlite3.Row) -> bool:
        """Whether this is the first answer to a request of ours to its sender."""
        return bool(
            self._db.value(
                "SELECT 1 FROM messages WHERE txid = ?1 AND kind = 'ask' AND receiver = ?2"
                " AND NOT EXISTS (SELECT 1 FROM messages"
                " WHERE kind = 'answer' AND reply_to = ?1 AND sender = ?2 AND id < ?3)",
                *(row["reply_to"], row["sender"], row["id"]),
            )
        )
