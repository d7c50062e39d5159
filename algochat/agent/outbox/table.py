"""Keeps what is signed and not yet read back from the chain, and what failed to get there."""

import json
import sqlite3
import time
from collections.abc import Iterable

from algochat.agent.core.event_log import publish_rows
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Mode
from algochat.agent.messages.order import RECEIVERS_OF_EARLY
from algochat.agent.messages.stored import IS_USER_KIND
from algochat.agent.messages.table import STORED_TXIDS
from algochat.agent.outbox.budget import Budget, Charge
from algochat.agent.outbox.groups import Outgoing, SignedBatch
from algochat.chain.settle import SignedGroup
from algochat.errors import SendFailed
from algochat.events import SendSettled
from algochat.wire.payload import Payload

MAX_FAILURES_KEPT = 1000

_IS_LIVE = "state IN ('sending', 'sent') AND payload IS NOT NULL"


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
        name = batch.groups[0].txid
        for outgoing in batch.sends:
            self._insert(outgoing, name, "sending")
        if not batch.sends:
            self._db.run(
                "INSERT OR IGNORE INTO outbox (txid, time, receiver, mode, state, batch)"
                " VALUES (?1, ?2, '', ?3, 'sending', ?1)",
                *(name, int(time.time()), Mode.PUBLIC),
            )
        for group, charges in zip(batch.groups, batch.charges, strict=True):
            self._db.run("INSERT OR IGNORE INTO outbox_groups VALUES (?, ?, ?, ?, 0)", name, *group)
            self._budget.reserve(group.txid, charges)

    def add_refused(self, outgoing: Outgoing, error: SendFailed) -> None:
        """Keep the text of a message that was never signed."""
        if outgoing.payload is not None:
            self._insert(outgoing, None, "refused", error.message)
            self._publish("txid = ?", outgoing.txid)
            self._db.run(
                "DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM outbox"
                " WHERE batch IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_FAILURES_KEPT,
            )

    def discard(self, batch: SignedBatch) -> None:
        """Remove a batch that `is_fresh`, and of which nothing has landed, to sign it again."""
        for index, group in enumerate(batch.groups):
            self._budget.withdraw(group.txid, shown=index < batch.offered)
        self._db.run("DELETE FROM outbox WHERE batch = ?", batch.groups[0].txid)

    def replace_group(
        self, batch: SignedBatch, index: int, new: SignedGroup, charges: list[Charge]
    ) -> None:
        old = batch.groups[index].txid
        self._budget.withdraw(old, shown=index < batch.offered or not self.is_fresh(batch))
        update = "UPDATE outbox_groups SET txid = ?, data = ? WHERE txid = ?"
        self._db.run(update, new.txid, new.data, old)
        self._budget.reserve(new.txid, charges)

    def settle(self, batch: SignedBatch, outcome: int | SendFailed) -> None:
        """Record the round in which a batch was confirmed, or why it never will be."""
        status = "sent"
        round_, reason = (outcome, None) if isinstance(outcome, int) else (None, outcome.message)
        if isinstance(outcome, SendFailed):
            status = "expired" if outcome.code == "expired" else "refused"
        db, first = self._db, batch.groups[0].txid
        name = db.value("SELECT entry FROM outbox_groups WHERE txid = ?", first)
        db.run("DELETE FROM outbox_groups WHERE entry = ?", name)
        db.run("DELETE FROM outbox WHERE batch = ? AND payload IS NULL", name)
        update = "UPDATE outbox SET state = ?, round = ?, reason = ? WHERE batch = ?"
        db.run(update, status, round_, reason, name)
        # Whether a post that is confirmed counts is known only when its room has been read.
        self._publish("batch = ? AND NOT (mode = 'room' AND state = 'sent')", name)

    def forget_sent(self, through: int) -> None:
        """Drop the copies of the private messages that have been read back, up to a round."""
        self._db.run(
            "DELETE FROM outbox WHERE round <= ? AND mode != 'room'"
            f" AND receiver NOT IN {RECEIVERS_OF_EARLY}",
            *(through, self._db.owner),
        )

    # Batches on their way

    def unsettled(self) -> list[SignedBatch]:
        """What earlier runs stored, oldest first."""
        batches: dict[str, SignedBatch] = {}
        for name, receiver in self._db.rows(
            "SELECT batch, receiver FROM outbox WHERE state = 'sending' ORDER BY rowid"
        ):
            if name not in batches:
                batches[name] = SignedBatch(self.groups(name), {})
            if receiver:
                batches[name].lanes[receiver] = None
        return [batch for batch in batches.values() if batch.groups]

    def groups(self, name: str) -> list[SignedGroup]:
        """The signed groups of the batch whose first group has this id."""
        query = "SELECT txid, last_valid, data FROM outbox_groups WHERE entry = ? ORDER BY rowid"
        return [SignedGroup(*row) for row in self._db.rows(query, name)]

    def mark_resumed(self, batch: SignedBatch) -> None:
        self._db.run("UPDATE outbox_groups SET resumed = 1 WHERE txid = ?", batch.groups[0].txid)

    def is_fresh(self, batch: SignedBatch) -> bool:
        """Whether it is stored, and no process but the one that signed it has taken it up."""
        query = "SELECT NOT resumed FROM outbox_groups WHERE txid = ?"
        return bool(self._db.value(query, batch.groups[0].txid))

    def is_wanted(self, txid: str) -> bool:
        """Whether a group still has to be sent. Another process may have settled it."""
        stored = self._db.value("SELECT 1 FROM outbox_groups WHERE txid = ?", txid)
        return bool(stored) and not self._budget.seen_in(txid)

    def is_sending(self, receiver: str) -> bool:
        query = "SELECT 1 FROM outbox WHERE receiver = ? AND state = 'sending'"
        return bool(self._db.value(query, receiver))

    # The messages that are here, and perhaps not yet in the history

    def unconfirmed(self, receiver: str | None) -> list[sqlite3.Row]:
        """The sends that are not in the history, with the columns of a `messages` row."""
        return self._db.rows(
            "SELECT *, ?1 AS sender, 0 AS redelivered, NULL AS proof, NULL AS reply_to FROM outbox"
            " WHERE payload IS NOT NULL AND receiver = coalesce(?2, receiver)"
            f" AND txid NOT IN {STORED_TXIDS} ORDER BY rowid",
            *(self._db.owner, receiver),
        )

    def find(self, txid: str) -> sqlite3.Row | None:
        """A message that is confirmed, or may yet be."""
        rows = self._db.rows(f"SELECT * FROM outbox WHERE txid = ? AND {_IS_LIVE}", txid)
        return rows[0] if rows else None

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
        self, outgoing: Outgoing, batch: str | None, state: str, reason: str | None = None
    ) -> None:
        # Two identical public notes in one round are one transaction, and so one row.
        outgoing.row = self._db.value(
            "INSERT OR IGNORE INTO outbox"
            " (rowid, txid, time, receiver, mode, payload, state, batch, amount, reason,"
            " kind, earlier_txids) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING rowid",
            *(outgoing.row, outgoing.txid, int(time.time()), outgoing.receiver, outgoing.mode),
            None if outgoing.payload is None else self._db.seal(outgoing.payload),
            *(state, batch, outgoing.amount, reason, outgoing.kind),
            json.dumps([txid for txid in outgoing.signed_as if txid != outgoing.txid]),
        )

    def _publish(self, condition: str, *values: object) -> None:
        """Publish the outcomes that these rows hold, for the kinds of message that users send."""
        rows = f"FROM outbox WHERE {condition} AND {IS_USER_KIND} ORDER BY rowid"
        fields = {name: name for name in ("txid", "receiver", "round", "reason")}
        fields |= {"earlier_txids": "json(earlier_txids)", "status": "state"}
        publish_rows(self._runtime, SendSettled, rows, *values, **fields)

    def _open(self, sealed: bytes) -> Payload:
        return Payload.decode(self._db.unseal(sealed))
