"""Envelopes that cannot be credited yet. They wait here, so that the inbox never waits for them."""

from algochat.store.database import Database
from algochat.wire.classic import Envelope
from algochat.wire.payment import Payment
from algochat.wire.record import unpack


class Held:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, peer: str, payment: Payment, envelope: Envelope, waits_for: str) -> None:
        is_own, has_psk = payment.sender != peer, envelope.counter is not None
        self._db.run(
            "INSERT OR IGNORE INTO held_envelopes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(payment.txid, peer, waits_for, is_own, has_psk, envelope.ephemeral_key),
            *(payment.round, payment.offset, payment.time, payment.encode()),
        )

    def take(self, address: str) -> list[Payment]:
        """Remove the envelopes that an address's standing bears on. They come in ledger order."""
        query = (
            "DELETE FROM held_envelopes WHERE peer = ?1 OR waits_for = ?1"
            " RETURNING round, position, time, payment"
        )
        rows = sorted(map(tuple, self._db.rows(query, address)))
        return [Payment.from_signed(unpack(data), *place) for *place, data in rows]

    def drop_from(self, peer: str) -> None:
        self._db.run("DELETE FROM held_envelopes WHERE peer = ? AND is_own = 0", peer)

    def counts(self) -> dict[str, int]:
        """How many each address has sent, with its messages that lack the pre-shared key."""
        query = (
            "SELECT peer, count(*) FROM (SELECT peer FROM held_envelopes WHERE is_own = 0"
            " UNION ALL SELECT sender FROM messages WHERE lacks_psk AND state != 'done')"
            " GROUP BY peer"
        )
        return dict(map(tuple, self._db.rows(query)))

    def ahead_of(self, peer: str) -> str | None:
        """The address that is being settled, if mail with this peer waits for one."""
        query = "SELECT waits_for FROM held_envelopes WHERE peer = ? AND waits_for != peer LIMIT 1"
        return peer if self.is_unsettled(peer) else self._db.value(query, peer)

    def has_any(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM held_envelopes WHERE peer = ? LIMIT 1", peer))

    def last_psk_round(self, peer: str, through: int) -> int | None:
        """The round of the last envelope under a pre-shared key that an earlier home may have had.

        That is one that this key sent, or one that came before this home was made.
        """
        round_: int | None = self._db.value(
            "SELECT max(round) FROM held_envelopes WHERE peer = ? AND has_psk AND round <= ?"
            " AND (is_own OR round <= (SELECT round FROM birth))",
            *(peer, through),
        )
        return round_

    def rival_with(self, envelope: Envelope) -> str | None:
        """An address that has sent this same envelope, and disputes its key."""
        address: str | None = self._db.value(
            "SELECT peer FROM held_envelopes CROSS JOIN key_claims ON address = peer"
            " CROSS JOIN classic_keys USING (address, key)"
            " WHERE ephemeral_key = ? AND key = ? AND standing = 'disputes' LIMIT 1",
            *(envelope.ephemeral_key, envelope.sender_key),
        )
        return address

    def unsettle(self, peer: str, *, is_stranger: bool = False) -> None:
        """Ask for the peer's envelopes to be tried again, after any look-up that they need."""
        self._db.run(
            "INSERT INTO unsettled_peers VALUES (?1, ?2)"
            " ON CONFLICT DO UPDATE SET is_stranger = min(is_stranger, ?2)",
            *(peer, is_stranger),
        )

    def put_last(self, peer: str) -> None:
        last = "SELECT max(rowid) + 1 FROM unsettled_peers"
        self._db.run(f"UPDATE unsettled_peers SET rowid = ({last}) WHERE address = ?", peer)

    def settle(self, peer: str) -> None:
        self._db.run("DELETE FROM unsettled_peers WHERE address = ?", peer)

    def is_unsettled(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM unsettled_peers WHERE address = ?", peer))

    def next_stranger(self) -> str | None:
        query = "SELECT address FROM unsettled_peers WHERE is_stranger = 1 ORDER BY rowid LIMIT 1"
        address: str | None = self._db.value(query)
        return address

    def unsettled_contacts(self) -> set[str]:
        query = "SELECT address FROM unsettled_peers WHERE is_stranger = 0"
        return {address for (address,) in self._db.rows(query)}
