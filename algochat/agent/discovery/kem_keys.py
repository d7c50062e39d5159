"""Finds the ML-KEM key that an address has announced, which makes mail to it hybrid.

Finding none means weaker, classic mail. So a key is never forgotten, and a search that fails, or
that contradicts what else is known, stops the send.
"""

from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages.table import MessageTable
from algochat.errors import NodeUnavailable, NoKey
from algochat.wire.announcement import kem_key_shown_by
from algochat.wire.hybrid import is_handshake

# Another process on the home may have found a key meanwhile.
_KEEP = (
    "INSERT INTO kem_keys VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE"
    " SET key = ?2, read_through = ?3 WHERE ?2 NOT NULL AND (key IS NULL OR ?3 >= read_through)"
)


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

        `is_expected` says that hybrid mail has passed with the address. In an outage, mail goes on
        in the way that it has gone.
        """
        key = self.get(address)
        stored = self._db.value("SELECT read_through FROM kem_keys WHERE address = ?", address)
        # If it should have a key and has none, an earlier search was not shown everything.
        after = max(stored or 0, self._read.get(address, 0)) if key or not is_expected else 0
        through = max(self._runtime.chain.follower.round, after)
        try:
            newer, sends_hybrid = await self._search(address, after, through)
        except NodeUnavailable:
            was_classic = stored is not None or self._messages.has_written_to(address)
            if key or (was_classic and not is_expected):
                return key
            raise
        if not (key or newer) and (is_expected or sends_hybrid):
            raise NoKey(
                "hybrid_key_missing",
                f"{address} uses hybrid mail, and the node shows no key of its own for that",
                "Use another node, have its owner publish their keys, or send with classic=True",
            )
        if newer or stored is None:
            keep = partial(self._db.run, _KEEP, address, newer, through)
            await self._runtime.store(keep, STORE_SECONDS)
        self._read[address] = through
        return newer or key

    async def _search(self, address: str, after: int, through: int) -> tuple[bytes | None, bool]:
        """The newest key in these rounds, and whether the address was seen to send a handshake."""
        genesis_hash, sends_hybrid = self._runtime.genesis_hash, False
        async for payment in self._runtime.chain.reader.newest_first(address, through, after=after):
            if payment.sender != address:
                continue
            if (key := kem_key_shown_by(payment)) and payment.is_authentic(genesis_hash):
                return key, True
            if is_handshake(payment.note):
                sends_hybrid = sends_hybrid or payment.is_authentic(genesis_hash)
        return None, sends_hybrid
