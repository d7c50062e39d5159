"""Finds the ML-KEM key that an address has announced, which makes mail to it hybrid.

Finding none means weaker, classic mail. So a key is never forgotten, and a search that fails, or
that contradicts what else is known, stops the send.
"""

from collections.abc import AsyncIterator
from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages.table import MessageTable
from algochat.errors import NodeUnavailable, NoKey
from algochat.wire.announcement import kem_key_shown_by
from algochat.wire.hybrid import is_handshake
from algochat.wire.payment import Payment

# Another process on the home may have found a key meanwhile.
_KEEP = (
    "INSERT INTO kem_keys VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE"
    " SET key = coalesce(?2, key), read_through = ?3"
    " WHERE ?3 >= read_through OR (key IS NULL AND ?2 NOT NULL)"
)


def missing_key(address: str) -> NoKey:
    message = f"{address} uses hybrid mail, and no key of its own is known for that"
    fix = "Use another node, have its owner publish their keys, or send with classic=True"
    return NoKey("hybrid_key_missing", message, fix)


class KemKeys:
    """Searches an address's history once, and after that only what is new. It owns `kem_keys`."""

    def __init__(self, runtime: Runtime, messages: MessageTable) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._messages = messages
        self._read: dict[str, int] = {}  # ahead of the store by rounds that showed no key

    def get(self, address: str) -> bytes | None:
        key: bytes | None = self._db.value("SELECT key FROM kem_keys WHERE address = ?", address)
        return key

    async def look_up(self, address: str, *, is_expected: bool) -> bytes | None:
        """The newest key, or None for a classic client. Raises NoKey or NodeUnavailable.

        `is_expected` says that hybrid mail has passed with the address. If the search fails, mail
        goes on in the way that the last search found.
        """
        # One query, or another process could store a key and its round between two.
        rows = self._db.rows("SELECT key, read_through FROM kem_keys WHERE address = ?", address)
        key: bytes | None = rows[0]["key"] if rows else None
        stored, newer = rows[0]["read_through"] if rows else 0, None
        # If it should have a key and has none, an earlier search was not shown everything.
        after = max(stored, self._read.get(address, 0)) if key or not is_expected else 0
        through = max(self._runtime.chain.follower.round, after)
        try:
            async for payment in self._hybrid_notes(address, after, through):
                is_expected = True
                if newer := kem_key_shown_by(payment):
                    break
        except NodeUnavailable as error:
            # Mail that went before proves nothing, as it may have had `classic=True`. It counts
            # only when this indexer has no more to show.
            is_pruned, was_searched = error.code == "history_gap", rows or address in self._read
            is_classic = was_searched or (is_pruned and self._messages.has_written_to(address))
            if not key and (is_expected or not is_classic):
                raise
            if is_pruned:  # not stored, since the next indexer may have more
                self._read[address] = through
            return key
        if is_expected and not (key or newer):
            if after:  # the handshake was news, so the older rounds are in doubt too
                return await self.look_up(address, is_expected=True)
            raise missing_key(address)
        if newer or address not in self._read:
            keep = partial(self._db.run, _KEEP, address, newer, through)
            await self._runtime.store(keep, STORE_SECONDS)
        self._read[address] = through
        return newer or key

    async def _hybrid_notes(self, address: str, after: int, through: int) -> AsyncIterator[Payment]:
        """The announcements of a key and the handshakes that the address signed, newest first."""
        async for payment in self._runtime.chain.reader.newest_first(address, through, after=after):
            if (
                payment.sender == address
                and (is_handshake(payment.note) or kem_key_shown_by(payment))
                and self._runtime.is_authentic(payment)
            ):
                yield payment
