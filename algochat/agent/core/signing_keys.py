"""Says whether a transaction was signed by a key that may sign for its sender.

A node can put any key's signature on a transaction, and call that key the account's signer. So
another key counts only once `peers` has evidence for it.
"""

from algochat.store.database import Database
from algochat.wire.payment import Payment


class SigningKeys:
    """The owner of the `signing_keys` table. Call what changes it in a transaction."""

    def __init__(self, db: Database, genesis_hash: bytes) -> None:
        self._db = db
        self._genesis_hash = genesis_hash

    def is_authentic(self, payment: Payment) -> bool:
        return self.accepts(payment) and payment.is_signed(self._genesis_hash)

    def accepts(self, payment: Payment) -> bool:
        """Whether the key that it names could sign for its sender in its round."""
        return self.could_sign(payment.sender, payment.signer, payment.round)

    def could_sign(self, address: str, key: str, round_: int) -> bool:
        query = (
            "SELECT coalesce(last_round >= ?, 1) FROM signing_keys WHERE (address, key) = (?, ?)"
        )
        counts = self._db.value(query, round_, address, key)
        return key == address if counts is None else bool(counts)

    def add(self, address: str, key: str, *, by_user: bool) -> None:
        """Let a key's transactions count for an account, even if the key had ended."""
        self._db.run(
            "INSERT INTO signing_keys VALUES (?, ?, NULL, ?) ON CONFLICT DO UPDATE"
            " SET last_round = NULL, by_user = max(by_user, excluded.by_user)",
            *(address, key, by_user),
        )

    def end_all(self, address: str, last_round: int) -> None:
        """Let nothing count that the account's keys so far have signed after that round."""
        self._db.run("INSERT OR IGNORE INTO signing_keys VALUES (?1, ?1, NULL, 0)", address)
        update = "UPDATE signing_keys SET last_round = coalesce(last_round, ?) WHERE address = ?"
        self._db.run(update, last_round, address)

    def ended(self, address: str) -> list[str]:
        query = "SELECT key FROM signing_keys WHERE address = ? AND last_round NOT NULL"
        return [key for (key,) in self._db.rows(query, address)]

    def replaced_in(self, address: str) -> int:
        """The last round in which one of the account's keys ended, or -1."""
        query = "SELECT coalesce(max(last_round), -1) FROM signing_keys WHERE address = ?"
        return int(self._db.value(query, address))

    def is_by_user(self, address: str, key: str) -> bool:
        query = "SELECT by_user FROM signing_keys WHERE (address, key) = (?, ?)"
        return bool(self._db.value(query, address, key))

    def others(self) -> set[tuple[str, str]]:
        """Pairs of a key and another account that it signs for, or once did."""
        rows = self._db.rows("SELECT key, address FROM signing_keys WHERE key != address")
        return {(key, address) for key, address in rows}
