"""Pre-shared keys, sealed in the store, and the counters of their ratchets."""

from collections.abc import Iterator
from typing import NamedTuple

from algochat.agent.classic.held import HeldEnvelopes
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.table import MessageTable
from algochat.errors import BadData, NoKey
from algochat.wire import psk
from algochat.wire.classic import Position

MAX_KEYS = 16  # for one peer: the one in use, and those that it replaced
_NOW = 2**62  # a round that is later than any


class Ratchet(NamedTuple):
    """A pre-shared key, and the id under which its counters are stored."""

    id: bytes
    key: bytes

    def __repr__(self) -> str:
        return "<Ratchet>"


class PreSharedKeys:
    """Keeps the keys, and says when one is required. It owns `shared_keys` and `psk_*`."""

    def __init__(self, runtime: Runtime, messages: MessageTable, held: HeldEnvelopes) -> None:
        self._identity = runtime.identity
        self._db = runtime.db
        self._follower = runtime.chain.follower
        self._messages = messages
        self._held = held

    def __contains__(self, address: str) -> bool:
        query = "SELECT 1 FROM shared_keys WHERE address = ? AND key NOT NULL"
        return bool(self._db.value(query, address))

    def addresses(self) -> list[str]:
        return [a for (a,) in self._db.rows("SELECT address FROM shared_keys WHERE key NOT NULL")]

    def get(self, address: str) -> Ratchet | None:
        """The key to write with."""
        return next(self.all(address), None)

    def all(self, address: str) -> Iterator[Ratchet]:
        """The keys to read with, newest first: mail under a replaced one may be on its way."""
        sealed = self._db.value("SELECT key FROM shared_keys WHERE address = ?", address)
        keys = self._db.unseal(sealed) if sealed else b""
        for start in range(0, len(keys), psk.KEY_BYTES):
            key = keys[start : start + psk.KEY_BYTES]
            yield Ratchet(self._identity.secret(b"psk-id:" + address.encode() + key, 16), key)

    def set(self, address: str, key: bytes | None) -> None:
        """Use this key from now on. None forgets every key. Call this in a transaction."""
        former = [ratchet.key for ratchet in self.all(address) if ratchet.key != key]
        sealed = key and self._db.seal(key + b"".join(former[: MAX_KEYS - 1]))
        since = self._since(address)
        row = (address, sealed, self._follower.round if since is None else since)
        self._db.run("REPLACE INTO shared_keys VALUES (?, ?, ?)", *row)

    def may_be_required(self, address: str) -> bool:
        """A quick test: if this is false, so is `is_required`."""
        return address in self or self._held.has_any(address)

    def is_required(self, address: str, round_: int = _NOW) -> bool:
        """Whether mail with this address needs a pre-shared key, now or in that round.

        For rounds before this home was given a key, the history shows whether one was in use.
        """
        if not self.may_be_required(address):
            return False
        since = self._since(address)
        if since is None and self._was_declared(address):  # the user has removed it
            return False
        if since is not None and round_ > since:
            return True
        last = self._held.last_psk_round(address, round_)
        if last is None and since is not None:
            last = self._messages.last_psk_round(address, round_)
        # A later message of ours shows that the key was given up.
        return last is not None and not self._messages.has_written_between(address, last, round_)

    def refuse_if_required(self, address: str) -> None:
        if self.is_required(address):
            message = f"Mail to {address} goes under a pre-shared key, which carries only text"
            raise NoKey("psk_only", message, "Send it text, or give that up with `remove_psk`")

    def _since(self, address: str) -> int | None:
        """The round at which this home was given a key for the address, if it has one."""
        query = "SELECT since FROM shared_keys WHERE address = ? AND key NOT NULL"
        round_: int | None = self._db.value(query, address)
        return round_

    def _was_declared(self, address: str) -> bool:
        """Whether the user has given or removed a key for this address, in this home."""
        return bool(self._db.value("SELECT 1 FROM shared_keys WHERE address = ?", address))

    def reserve(self, ratchet: Ratchet, count: int) -> list[Position]:
        """Take counters to send with. They are on disk before anything is sealed with them."""
        end = self._db.value(
            "INSERT INTO psk_sent VALUES (?1, ?2, 0)"
            " ON CONFLICT DO UPDATE SET reserved = reserved + ?2 RETURNING reserved",
            *(ratchet.id, count),
        )
        if end > psk.COUNTERS:
            raise NoKey("psk_spent", "The pre-shared key has no counters left", "Share a new one")
        return [psk.ratchet(ratchet.key, counter) for counter in range(end - count, end)]

    def has_drifted(self, ratchet: Ratchet) -> bool:
        """Whether half a window of counters was taken after the last that was seen on chain."""
        query = "SELECT reserved - landed FROM psk_sent WHERE ratchet = ?"
        return (self._db.value(query, ratchet.id) or 0) >= psk.WINDOW // 2

    def rewind(self, ratchet: Ratchet) -> None:
        self._db.run("UPDATE psk_sent SET reserved = landed WHERE ratchet = ?", ratchet.id)

    def sent(self, ratchet: Ratchet, counter: int) -> None:
        """Note a counter of ours on chain, which another home or device may have used."""
        self._db.run(
            "INSERT INTO psk_sent VALUES (?1, ?2, ?2)"
            " ON CONFLICT DO UPDATE SET reserved = max(reserved, ?2), landed = max(landed, ?2)",
            *(ratchet.id, counter + 1),
        )

    def received(self, ratchet: Ratchet, counter: int) -> None:
        """Use up a counter of the peer's, once its envelope has opened. Raises BadData."""
        rows = self._db.rows(
            "SELECT counter FROM psk_seen WHERE ratchet = ?1"
            " AND counter IN (?2, (SELECT max(counter) FROM psk_seen WHERE ratchet = ?1))",
            *(ratchet.id, counter),
        )
        if not psk.is_fresh(counter, {seen for (seen,) in rows}):
            raise BadData(
                f"Its pre-shared-key counter, {counter}, was used before or is out of the window; "
                "a client that has lost count needs a new key"
            )
        self._db.run("INSERT INTO psk_seen VALUES (?, ?)", ratchet.id, counter)
        stale = "DELETE FROM psk_seen WHERE ratchet = ? AND counter < ?"
        self._db.run(stale, ratchet.id, counter - psk.WINDOW)
