"""Reads stored messages without consuming them."""

import re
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
from algochat.errors import BadInput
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
        messages += self.from_outbox(self._outbox_table.unconfirmed(peer))
        return messages[-limit:] if limit else messages

    def one(self, given: str) -> Message:
        """The message whose id starts so. Raises BadInput."""
        if rows := listing.find(self._db, INVITED_ADDRESSES, txid := self.whole_id(given)):
            return self.to_message(rows[0])
        if sent := self.from_outbox(self._outbox_table.not_read_back(txid)):
            return sent[0]
        raise _no_message("No message")

    def whole_id(self, given: str) -> str:
        """Complete the start of a message's id. A whole one need not be known. Raises BadInput."""
        if not re.fullmatch("[A-Z2-7]{1,52}", start := str(given).strip().upper()):
            message = "A message's id is 52 letters and digits, from A to Z and from 2 to 7"
            raise BadInput("bad_txid", message, "Give the `txid` of a message or a receipt")
        if len(start) == 52:
            return start
        ids: set[str] = {row["txid"] for row in listing.find(self._db, INVITED_ADDRESSES, start)}
        ids.update(self._outbox_table.ids_starting_with(start))
        if len(ids) != 1:
            raise _no_message("More than one message" if ids else "No message")
        return ids.pop()

    def to_message(self, row: sqlite3.Row) -> Message:
        if row["mode"] == Mode.ROOM:
            return self._poster.to_message(row)
        return to_message(self._db, row, self._replies.reply)

    def from_outbox(self, rows: list[sqlite3.Row]) -> list[Message]:
        messages = []
        for row in rows:
            if (payload := self._messages.payload(row)).kind in USER_KINDS:
                outcome = {"status": row["state"], "reason": row["reason"]}
                messages.append(replace(self.to_message(row), reply_to=payload.reply_to, **outcome))
        return messages


def _no_message(how_many: str) -> BadInput:
    fix = "Check the id, or give more of it. An old message may have been pruned"
    return BadInput("no_message", f"{how_many} of this agent has an id that starts so", fix)
