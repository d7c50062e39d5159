"""Keeps the keys of this agent's channels, and opens the messages that are sent in them."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from algochat.agent.core.runtime import Runtime
from algochat.errors import BadData
from algochat.wire import channel
from algochat.wire.payment import Payment
from algochat.wire.sealed import Frame, Route, Seal


class Channels:
    """Finds the key to seal or open a peer's mail with. It owns the `channels` table."""

    def __init__(self, runtime: Runtime) -> None:
        self._identity = runtime.identity
        self._genesis_hash = runtime.genesis_hash
        self._db = runtime.db
        self._first: dict[str, Seal] = {}

    def seal_for(self, peer: str) -> Seal | None:
        """The first channel that either side opened, if one is confirmed."""
        if peer not in self._first:
            query = "SELECT id FROM channels WHERE peer = ? ORDER BY rowid LIMIT 1"
            if (id_ := self._db.value(query, peer)) is None:
                return None
            self._first[peer] = self._seal(peer, id_)
        return self._first[peer]

    def keep(self, peer: str, id_: bytes, key: bytes) -> None:
        self._db.run(
            "INSERT OR IGNORE INTO channels VALUES (?, ?, ?)", peer, id_, self._db.seal(key)
        )

    def has(self, peer: str, id_: bytes) -> bool:
        return bool(self._db.value("SELECT 1 FROM channels WHERE (peer, id) = (?, ?)", peer, id_))

    def ids(self, peer: str) -> list[bytes]:
        """The ids of the channels with a peer, oldest first."""
        rows = self._db.rows("SELECT id FROM channels WHERE peer = ? ORDER BY rowid", peer)
        return [id_ for (id_,) in rows]

    def forget(self, peer: str, id_: bytes) -> None:
        self._db.run("DELETE FROM channels WHERE (peer, id) = (?, ?)", peer, id_)

    def opener(self) -> Callable[[Sequence[Payment], bytes, Collection[str]], Frame]:
        """A function that opens messages both ways, and caches keys. It raises BadData."""
        return partial(self._unseal, cache(self._seal))

    def _seal(self, peer: str, id_: bytes) -> Seal:
        key = self._db.value("SELECT key FROM channels WHERE peer = ? AND id = ?", peer, id_)
        if key is None:
            raise BadData("The message is in a channel that was never opened")
        return Seal(channel.Header(id_).encode(), self._db.unseal(key))

    def _unseal(
        self,
        find: Callable[[str, bytes], Seal],
        payments: Sequence[Payment],
        body: bytes,
        signed_here: Collection[str],
    ) -> Frame:
        """Open a message. Signatures are checked, as the key proves neither txid nor amount.

        An id is the hash of all that is signed, so one that is `signed_here` is proof enough.
        """
        if not all(p.txid in signed_here or p.is_authentic(self._genesis_hash) for p in payments):
            raise BadData("The message is not signed by its sender")
        route = Route(self._genesis_hash, payments[0].sender, payments[0].receiver)
        peer = route.receiver if route.sender == self._identity.address else route.sender
        header = channel.Header.decode(body)
        if not header.sealed_key:
            return find(peer, header.id).unseal(route, body)
        key = channel.accept(self._identity, route, header)
        frame = Seal(header.encode(), key).unseal(route, body)
        self.keep(peer, header.id, key)
        return frame
