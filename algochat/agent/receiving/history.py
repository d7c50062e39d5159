"""Reads stored messages without consuming them."""

import sqlite3
from dataclasses import replace

from algochat.agent.messages import listing
from algochat.agent.messages.message import Message, Mode
from algochat.agent.messages.stored import USER_KINDS
from algochat.agent.messages.table import MessageTable, to_message
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.rooms.posting import Poster
from algochat.agent.rooms.table import INVITED_ADDRESSES
from algochat.agent.sending.replies import Replies
from algochat.store.database import Database


class History:
    """Private mail and the posts of invited rooms, as programs see them."""

    def __init__(
        self,
        db: Database,
        messages: MessageTable,
        outbox_table: OutboxTable,
        replies: Replies,
        poster: Poster,
    ) -> None:
        self._db = db
        self._messages = messages
        self._outbox_table = outbox_table
        self._replies = replies
        self._poster = poster

    def all(self, peer: str | None, limit: int | None) -> list[Message]:
        """The messages on the chain, and then those of ours that are not on it."""
        if peer:
            rows = listing.between(self._db, peer, limit)
        else:
            rows = listing.everywhere(self._db, INVITED_ADDRESSES, limit)
        messages = list(map(self.to_message, rows))
        for row in self._outbox_table.unconfirmed(peer):
            if (payload := self._messages.payload(row)).kind in USER_KINDS:
                outcome = {"status": row["state"], "reason": row["reason"]}
                messages.append(replace(self.to_message(row), reply_to=payload.reply_to, **outcome))
        return messages[-limit:] if limit else messages

    def one(self, txid: str) -> Message | None:
        rows = listing.find(self._db, INVITED_ADDRESSES, txid)
        return self.to_message(rows[0]) if rows else None

    def to_message(self, row: sqlite3.Row) -> Message:
        if row["mode"] == Mode.ROOM:
            return self._poster.to_message(row)
        return to_message(self._db, row, self._replies.reply)
