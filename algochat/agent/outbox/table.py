"""Keeps what is signed and not yet read back from the chain, and what failed to get there."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from algochat.agent.core.event_log import publish_rows
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Mode
from algochat.agent.messages.order import RECEIVERS_OF_EARLY
from algochat.agent.messages.stored import IS_USER_KIND
from algochat.agent.messages.table import STORED_TXIDS
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.groups import Outgoing, SignedBatch
from algochat.chain.settle import SignedGroup
from algochat.errors import SendFailed
from algochat.events import SendSettled
from algochat.wire.payload import Payload
from algochat.wire.payment import Payment, decode_group

MAX_FAILURES_KEPT = 1000

# For a restore whose old home may have gone on. That home may have called a payment failed, and
# its user made it again. A refund has one lease in every home, so it may still be submitted.
WATCH_PAYMENTS = (
    "UPDATE outbox_groups SET watched = 1 WHERE entry IN (SELECT txid FROM outbox WHERE amount)"
    " AND txid NOT IN (SELECT unsent FROM spending WHERE unsent NOT NULL AND refund_to NOT NULL)"
)

_IS_LIVE = "state IN ('sending', 'sent') AND payload IS NOT NULL"
_OF_BATCH = "entry IN (SELECT txid FROM outbox WHERE batch = ?)"
_AS_MESSAGES = (
    "SELECT *, ?1 AS sender, 0 AS redelivered, NULL AS proof, NULL AS reply_to FROM outbox"
    f" WHERE payload IS NOT NULL AND txid NOT IN {STORED_TXIDS}"
)


@dataclass(frozen=True)
class StoredPayment:
    """A payment that the home has signed, alone or with a message.

    One that is `watched` came with a backup. It may yet land, but this home never submits it.
    """

    txid: str
    receiver: str
    microalgos: int
    last_round: int  # in which it can land
    status: Literal["sending", "watched", "sent", "failed"]


class OutboxTable:
    """Keeps sends in `outbox` and `outbox_groups`. Call what changes them in a transaction.

    A row is `sending`, and then `sent`, `refused` or `expired`. One that is `sent` goes once the
    message has been read back. The budget's reservations are made and withdrawn with the groups.
    """

    def __init__(self, runtime: Runtime, budget: Budget) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._budget = budget

    def add(self, batch: SignedBatch) -> None:
        self._insert(batch.sends, batch.name, "sending")
        if not batch.sends:
            self._db.run(
                "INSERT OR IGNORE INTO outbox (txid, time, receiver, mode, state, batch)"
                " VALUES (?1, ?2, '', ?3, 'sending', ?1)",
                *(batch.name, int(time.time()), Mode.PUBLIC),
            )
        for group, charges in zip(batch.groups, batch.charges, strict=True):
            self._db.run(
                "INSERT OR IGNORE INTO outbox_groups VALUES (?, ?, ?, ?, 0, ?, ?, ?, 0)",
                *(batch.name, *group, batch.expires, batch.repeatable, batch.budgeted),
            )
            self._budget.reserve(group.txid, charges)

    def add_refused(self, outgoing: Outgoing, error: SendFailed) -> None:
        """Keep the text of a message that was never signed."""
        if outgoing.payload is not None:
            self._insert([outgoing], None, "refused", error.message)
            self._publish("txid = ?", outgoing.txid)
            self._db.run(
                "DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM outbox"
                " WHERE batch IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_FAILURES_KEPT,
            )

    def discard(self, batch: SignedBatch) -> None:
        """Remove a refused batch that `is_fresh`, so that its sends can be stored anew."""
        self._budget.withdraw(batch.groups[0].txid, shown=True)
        delete = "DELETE FROM outbox WHERE batch = ? RETURNING txid, rowid"
        rows = dict(map(tuple, self._db.rows(delete, batch.name)))
        for outgoing in batch.sends:
            outgoing.row = rows[outgoing.txid]

    def replace_group(
        self, batch: SignedBatch, old: Sequence[Payment], new: Sequence[Payment], expires: int
    ) -> None:
        """Store a new copy of a group. Each message that begins in it gets a new id."""
        db, group = self._db, SignedGroup.of(new)
        db.run("PRAGMA defer_foreign_keys = ON")  # until the commit
        db.run_many(
            "UPDATE outbox SET txid = ?, earlier_txids = json_insert(earlier_txids, '$[#]', txid)"
            " WHERE txid = ?",
            ((after.txid, before.txid) for before, after in zip(old, new, strict=True)),
        )
        db.run("UPDATE outbox_groups SET entry = ? WHERE entry = ?", group.txid, old[0].txid)
        update = "UPDATE outbox_groups SET txid = ?, last_valid = ?, data = ? WHERE txid = ?"
        db.run(update, *group, old[0].txid)
        if expires != batch.expires:
            db.run(f"UPDATE outbox_groups SET expires = ? WHERE {_OF_BATCH}", expires, batch.name)

    def settle(self, batch: SignedBatch, outcome: int | SendFailed) -> None:
        """Record the round in which a batch was confirmed, or why it never will be."""
        status = "sent"
        round_, reason = (outcome, None) if isinstance(outcome, int) else (None, outcome.message)
        if isinstance(outcome, SendFailed):
            status = "expired" if outcome.code == "expired" else "refused"
        db, name = self._db, batch.name
        if not db.run(f"DELETE FROM outbox_groups WHERE {_OF_BATCH}", name):
            return  # another process has settled it
        db.run("DELETE FROM outbox WHERE batch = ? AND payload IS NULL", name)
        self._rename_to_landed(batch)
        update = "UPDATE outbox SET state = ?, round = ?, reason = ? WHERE batch = ?"
        db.run(update, status, round_, reason, name)
        self._runtime.notify(SendSettled)  # a task's request has no event, but may be awaited
        # Whether a post that is confirmed counts is known only when its room has been read.
        self._publish("batch = ? AND NOT (mode = 'room' AND state = 'sent')", name)

    def _rename_to_landed(self, batch: SignedBatch) -> None:
        """An earlier copy of a message may have landed in place of the last."""
        query = "SELECT txid, earlier_txids FROM outbox WHERE batch = ? AND earlier_txids != '[]'"
        for txid, earlier in self._db.rows(query, batch.name):
            if (landed := self._budget.copies_of(txid)[0]) != txid and self._budget.seen_in(txid):
                others = [each for each in (*json.loads(earlier), txid) if each != landed]
                update = "UPDATE outbox SET txid = ?, earlier_txids = ? WHERE txid = ?"
                self._db.run(update, landed, json.dumps(others), txid)

    def forget_sent(self, through: int, batch: SignedBatch | None = None) -> None:
        """Drop the copies of the private messages that have been read back, up to a round."""
        rows, names = ("batch = ? AND +round", [batch.name]) if batch else ("round", [])
        self._db.run(
            f"DELETE FROM outbox WHERE {rows} <= ? AND mode != 'room'"
            f" AND receiver NOT IN {RECEIVERS_OF_EARLY}",
            *(*names, through, self._db.owner),
        )

    # Batches on their way

    def unsettled(self) -> list[SignedBatch]:
        """What earlier runs stored, oldest first."""
        batches: dict[str, SignedBatch] = {}
        for name, receiver, writer, amount in self._db.rows(
            "SELECT batch, receiver, writer, amount FROM outbox WHERE state = 'sending'"
            " ORDER BY rowid"
        ):
            if name not in batches:
                batches[name] = SignedBatch(
                    name=name, groups=[], expires=0, lanes={}, pays=bool(amount), is_resumed=True
                )
                self.reload(batches[name])
            if receiver:
                batches[name].lanes[receiver] = writer
        return [batch for batch in batches.values() if batch.groups]

    def reload(self, batch: SignedBatch) -> None:
        """Bring a batch up to date with the store, unless it has settled."""
        rows = self._db.rows(
            "SELECT txid, last_valid, data, expires, repeatable, budgeted, watched"
            f" FROM outbox_groups WHERE {_OF_BATCH} ORDER BY rowid",
            batch.name,
        )
        if rows:
            batch.expires, batch.is_watched = rows[0]["expires"], bool(rows[0]["watched"])
            batch.repeatable, batch.budgeted = (
                bool(rows[-1]["repeatable"]),
                bool(rows[0]["budgeted"]),
            )
            if (groups := [SignedGroup(*row[:3]) for row in rows]) != batch.groups:
                batch.replace_groups(groups)

    def mark_resumed(self, batch: SignedBatch) -> None:
        self._db.run(f"UPDATE outbox_groups SET resumed = 1 WHERE {_OF_BATCH}", batch.name)

    def is_fresh(self, batch: SignedBatch) -> bool:
        """Whether it is stored, and no process but the one that signed it has taken it up."""
        query = f"SELECT NOT resumed FROM outbox_groups WHERE {_OF_BATCH} ORDER BY rowid LIMIT 1"
        return bool(self._db.value(query, batch.name))

    def is_wanted(self, txid: str) -> bool:
        """Whether a group still has to be sent. Another process may have settled it."""
        stored = self._db.value("SELECT 1 FROM outbox_groups WHERE txid = ?", txid)
        return bool(stored) and not self._budget.seen_in(txid)

    def is_sending(self, receiver: str) -> bool:
        query = "SELECT 1 FROM outbox WHERE receiver = ? AND state = 'sending'"
        return bool(self._db.value(query, receiver))

    def payments(self) -> list[StoredPayment]:
        """Those that have no outcome yet, oldest first."""
        rows = self._db.rows(
            "SELECT data, last_valid, iif(watched, 'watched', 'sending')"
            " FROM outbox JOIN outbox_groups ON entry = outbox.txid WHERE amount"
            " ORDER BY outbox_groups.rowid"
        )
        return [
            StoredPayment(each.txid, each.receiver, each.amount, last_valid, status)
            for data, last_valid, status in rows
            for each in decode_group(data)
            if each.amount
        ]

    # The messages that are here, and perhaps not yet in the history

    def unconfirmed(self, receiver: str | None) -> list[sqlite3.Row]:
        """The sends that are not in the history, with the columns of a `messages` row."""
        query = f"{_AS_MESSAGES} AND receiver = coalesce(?2, receiver) ORDER BY rowid"
        return self._db.rows(query, self._db.owner, receiver)

    def newest_unconfirmed(self, receivers: Sequence[str] | None, limit: int) -> list[sqlite3.Row]:
        """A user's `unconfirmed` sends, the newest first: to these receivers, or to any."""
        to = "AND receiver IN (SELECT value FROM json_each(?3))" if receivers else "AND ?3 NOT NULL"
        query = f"{_AS_MESSAGES} AND {IS_USER_KIND} {to} ORDER BY rowid DESC LIMIT ?2"
        return self._db.rows(query, self._db.owner, limit, json.dumps(receivers))

    def not_read_back(self, txid: str) -> list[sqlite3.Row]:
        """As `unconfirmed`, for one private message that a block has."""
        query = f"{_AS_MESSAGES} AND txid = ?2 AND state = 'sent' AND mode != 'room'"
        return self._db.rows(query, self._db.owner, txid)

    def find(self, txid: str) -> sqlite3.Row | None:
        """A message that is confirmed, or may yet be."""
        rows = self._db.rows(f"SELECT * FROM outbox WHERE txid = ? AND {_IS_LIVE}", txid)
        return rows[0] if rows else None

    def ids_starting_with(self, start: str) -> list[str]:
        """Up to two ids of the program's messages that have not been read back from the chain."""
        query = "SELECT txid FROM outbox WHERE txid >= ?1 AND txid < ?1 || '['"
        rows = self._db.rows(f"{query} AND {_IS_LIVE} AND {IS_USER_KIND} LIMIT 2", start)
        return [txid for (txid,) in rows]

    def txids_of(self, txid: str) -> list[str]:
        """Every id under which a message has been signed, given any one of them."""
        return self._budget.copies_of(txid)

    def signed_here(self, payments: Iterable[Payment]) -> set[str]:
        """The ids of those that this home signed, and did not only see on chain."""
        return self._budget.signed_here([payment.txid for payment in payments])

    def are_plain_messages(self, txids: Collection[str]) -> bool:
        """Whether each is a user's message that this home has sent in a channel, with no money."""
        query = (
            "SELECT count(*) FROM outbox WHERE txid IN (SELECT value FROM json_each(?))"
            f" AND mode = 'channel' AND {IS_USER_KIND} AND NOT amount"
        )
        return bool(self._db.value(query, json.dumps(list(txids))) == len(txids))

    def paid_with(self, txid: str, microalgos: int) -> list[Payload]:
        query = "SELECT payload FROM outbox WHERE (txid, amount) = (?, ?)"
        return [self._open(sealed) for (sealed,) in self._db.rows(query, txid, microalgos)]

    def on_the_way_to(self, receiver: str) -> list[tuple[Payload, bool]]:
        """Each payload to the receiver that has not failed, and whether it is confirmed."""
        query = f"SELECT payload, state = 'sent' FROM outbox WHERE receiver = ? AND {_IS_LIVE}"
        return [(self._open(sealed), is_sent) for sealed, is_sent in self._db.rows(query, receiver)]

    # A post can be confirmed and still not count, if its room had moved by then

    def confirmed(self, through: int) -> list[sqlite3.Row]:
        """The id and the receiver of each message that was confirmed by that round."""
        return self._db.rows("SELECT txid, receiver FROM outbox WHERE round <= ?", through)

    def settle_posts(self, txids: Iterable[str]) -> None:
        """After their room is read, drop the posts that the history has and refuse the rest."""
        reason = "The room's members changed before the post landed"
        for txid in txids:
            if self._db.value("SELECT state = 'sent' FROM outbox WHERE txid = ?", txid):
                self._db.run(
                    "UPDATE outbox SET state = 'refused', reason = ?, round = NULL"
                    f" WHERE txid = ? AND txid NOT IN {STORED_TXIDS}",
                    *(reason, txid),
                )
                self._publish("txid = ?", txid)
                self._db.run("DELETE FROM outbox WHERE txid = ? AND state = 'sent'", txid)

    def forget_if_refused(self, txid: str) -> bool:
        return bool(self._db.run("DELETE FROM outbox WHERE txid = ? AND state = 'refused'", txid))

    def _insert(
        self, sends: Sequence[Outgoing], batch: str | None, state: str, reason: str | None = None
    ) -> None:
        now, seal = int(time.time()), self._db.seal
        # Two identical public notes in one round are one transaction, and so one row.
        self._db.run_many(
            "INSERT OR IGNORE INTO outbox (rowid, txid, receiver, mode, payload, amount, kind,"
            " writer, forward_secret, earlier_txids, time, state, batch, reason)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (
                    *(each.row, each.txid, each.receiver, each.mode),
                    None if each.payload is None else seal(each.payload),
                    *(each.amount, each.kind, each.writer, int(each.forward_secret)),
                    json.dumps([txid for txid in each.signed_as if txid != each.txid]),
                    *(now, state, batch, reason),
                )
                for each in sends
            ],
        )

    def _publish(self, condition: str, *values: object) -> None:
        """Publish the outcomes that these rows hold, for the kinds of message that users send."""
        rows = f"FROM outbox WHERE {condition} AND {IS_USER_KIND} ORDER BY rowid"
        fields = {name: name for name in ("txid", "receiver", "round", "reason")}
        fields |= {"earlier_txids": "json(earlier_txids)", "status": "state"}
        publish_rows(self._runtime, SendSettled, rows, *values, **fields)

    def _open(self, sealed: bytes) -> Payload:
        return Payload.decode(self._db.unseal(sealed))
