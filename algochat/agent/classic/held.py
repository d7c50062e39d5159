"""Envelopes whose author is not yet certain, and the peers whose mail waits for a check.

An envelope may wait for a pre-shared key, a look-up of its sender's key or the user's word on a key
that has changed. It waits here, so that other mail does not wait behind it.
"""

from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.discovery.known_keys import disputes
from algochat.wire import classic, hybrid
from algochat.wire.payment import Payment
from algochat.wire.record import unpack

Envelope = classic.Envelope | hybrid.Envelope

CHECK_DUE = Topic("A peer's mail waits for a check")


class HeldEnvelopes:
    """Keeps `held_envelopes`, and `peers_to_check`: the queue of `receiving.peer_checks`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def add(self, peer: str, payment: Payment, envelope: Envelope, waits_for: str) -> None:
        is_own, has_psk = payment.sender != peer, payment.note.startswith(classic.PSK_PREFIXES)
        self._db.run(
            "INSERT OR IGNORE INTO held_envelopes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(payment.txid, peer, waits_for, is_own, has_psk, envelope.mark),
            *(payment.round, payment.offset, payment.time, payment.encode()),
        )

    def take(self, address: str) -> list[Payment]:
        """Remove and return the envelopes that are from or wait for an address, in order."""
        query = (
            "DELETE FROM held_envelopes WHERE peer = ?1 OR waits_for = ?1"
            " RETURNING round, position, time, payment"
        )
        rows = sorted(map(tuple, self._db.rows(query, address)))
        return [Payment.from_signed(unpack(data), *place) for *place, data in rows]

    def drop_from(self, peer: str) -> None:
        self._db.run("DELETE FROM held_envelopes WHERE peer = ? AND is_own = 0", peer)

    def counts(self) -> dict[str, int]:
        """How many held envelopes each address has sent."""
        query = "SELECT peer, count(*) FROM held_envelopes WHERE is_own = 0 GROUP BY peer"
        return dict(map(tuple, self._db.rows(query)))

    def ahead_of(self, peer: str) -> str | None:
        """The address that is being checked, if mail with this peer waits for one."""
        address: str | None = self._db.value(
            "SELECT address FROM peers_to_check WHERE address = ?1 UNION ALL"
            " SELECT waits_for FROM held_envelopes WHERE peer = ?1 AND waits_for != peer LIMIT 1",
            peer,
        )
        return address

    def has_any(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM held_envelopes WHERE peer = ? LIMIT 1", peer))

    def last_psk_round(self, peer: str, through: int) -> int | None:
        """The round of the last envelope under a pre-shared key that an earlier home may have had.

        That is one that this key sent, or one that came before this home was made.
        """
        round_: int | None = self._db.value(
            "SELECT max(round) FROM held_envelopes WHERE peer = ? AND has_psk AND round <= ?"
            " AND (is_own OR round <= ?)",
            *(peer, through, self._db.birth_round),
        )
        return round_

    def rival_with(self, envelope: Envelope) -> str | None:
        """An address that has sent this same envelope, and disputes its key."""
        address: str | None = self._db.value(
            "SELECT peer FROM held_envelopes"
            f" WHERE ephemeral_key = ?1 AND {disputes('peer', '?2')} LIMIT 1",
            *(envelope.mark, envelope.sender_key),
        )
        return address

    def ask_for_check(self, peer: str, *, is_stranger: bool = False) -> None:
        """Ask for the peer's envelopes to be tried again, after any look-up that they need."""
        self._db.run(
            "INSERT INTO peers_to_check VALUES (?1, ?2)"
            " ON CONFLICT DO UPDATE SET is_stranger = min(is_stranger, ?2)",
            *(peer, is_stranger),
        )
        self._runtime.notify(CHECK_DUE)

    def put_last(self, peer: str) -> None:
        last = "SELECT max(rowid) + 1 FROM peers_to_check"
        self._db.run(f"UPDATE peers_to_check SET rowid = ({last}) WHERE address = ?", peer)

    def mark_checked(self, peer: str) -> None:
        self._db.run("DELETE FROM peers_to_check WHERE address = ?", peer)

    def awaits_check(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM peers_to_check WHERE address = ?", peer))

    def next_stranger_to_check(self) -> str | None:
        query = "SELECT address FROM peers_to_check WHERE is_stranger = 1 ORDER BY rowid LIMIT 1"
        address: str | None = self._db.value(query)
        return address

    def contacts_to_check(self) -> set[str]:
        query = "SELECT address FROM peers_to_check WHERE is_stranger = 0"
        return {address for (address,) in self._db.rows(query)}
