"""Keeps the keys of this agent's channels, and opens the messages that are sent in them.

A channel is between one epoch of each end. It is written in, both ways, until either has a newer.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.epochs.table import Epochs, KeyDeleted
from algochat.agent.peers.contacts import CONTACTS
from algochat.errors import BadData, NodeUnavailable, NoKey
from algochat.wire import channel
from algochat.wire.payment import Payment
from algochat.wire.places import bulletin
from algochat.wire.sealed import Frame, Route, Seal

# About a day. Where neither end is protected, that is how often a writer looks if the other now is.
LOOK_AGAIN_ROUNDS = 30_000


class Ends(NamedTuple):
    """The epochs that a channel is between."""

    own: int
    peer: int


class ForeignOpening(BadData):
    """The account's key has opened a channel that none of its epochs gives."""

    def __init__(self) -> None:
        super().__init__(
            "It opens a channel in this account's name, under a key that is not its own"
        )


Open = Callable[[Sequence[Payment], bytes, Collection[str]], tuple[Frame, Ends]]


class Channels:
    """Finds the key to seal or open a peer's mail with. It owns the `channels` table."""

    def __init__(
        self, runtime: Runtime, cursors: Cursors, bulletins: Bulletins, epochs: Epochs
    ) -> None:
        self._address = runtime.address
        self._genesis_hash = runtime.genesis_hash
        self._is_authentic = runtime.is_authentic
        self._db = runtime.db
        self._cursors = cursors
        self._bulletins = bulletins
        self._epochs = epochs
        self._in_use: dict[str, tuple[Ends, Seal]] = {}

    def ends(self, peer: str) -> Ends:
        """The epochs to write between, going by what has been read.

        A peer's opening shows its epoch as well as its note does, so a node cannot hide that.
        """
        own, note = self._epochs.number, self._bulletins.epoch(peer)
        shown = self._db.value("SELECT max(peer_epoch) FROM channels WHERE peer = ?", peer)
        theirs = max(note.number if note else 0, shown or 0)
        return Ends(own if own and (theirs or self._reads_epochs(peer)) else 0, theirs)

    def is_protected(self, peer: str) -> bool:
        """Whether it has shown an epoch, or has a card that says that it has one."""
        card = self._bulletins.card(peer)
        return bool(self.ends(peer).peer or (card and card.recovery_key))

    async def look_up(self, peer: str, round_: int) -> Ends:
        """`ends`, as of that round. If a protected peer's cannot be found, this raises."""
        ends = self.ends(peer)
        is_stale = round_ - self._cursors.position(bulletin(peer)) > LOOK_AGAIN_ROUNDS
        if not (
            self._epochs.number or self.is_protected(peer) or (is_stale and self.has_any(peer))
        ):
            return ends
        try:
            await self._bulletins.read_epoch(peer, round_)
        except NodeUnavailable:
            if self.is_protected(peer):
                raise
        if not (ends := self.ends(peer)).peer and self.is_protected(peer):
            raise _key_hidden(peer)
        return ends

    def seal_for(self, peer: str, ends: Ends) -> Seal | None:
        """The first channel between these epochs that either side opened, if one is confirmed."""
        if (known := self._in_use.get(peer)) and known[0] == ends:
            return known[1]
        query = (
            "SELECT id FROM channels WHERE (peer, own_epoch, peer_epoch) = (?, ?, ?) AND key != x''"
            " ORDER BY rowid LIMIT 1"
        )
        if (id_ := self._db.value(query, peer, *ends)) is None:
            return None
        self._in_use[peer] = ends, self._find(peer, id_)[0]
        return self._in_use[peer][1]

    def can_open_without_card(self, peer: str) -> bool:
        return not self._bulletins.card(peer) and bool(self._hybrid_key(peer))

    def offer(self, peer: str, id_: bytes, ends: Ends) -> Seal:
        """The seal that opens a channel. Raises NoKey if the peer's key is hidden."""
        note = self._bulletins.epoch(peer)
        if (note.number if note else 0) != ends.peer:
            raise _key_hidden(peer)
        keys, route = self._epochs.keys(ends.own), Route(self._genesis_hash, self._address, peer)
        with_key = bool(ends.peer) and not (ends.own or self._bulletins.card(self._address))
        hybrid_key, epochs = self._hybrid_key(peer), (ends.own, ends.peer)
        try:
            return channel.offer(keys, route, id_, hybrid_key, epochs, with_key=with_key)
        except BadData:
            message = f"The key that {peer} has published cannot be encrypted to"
            raise NoKey("no_key", message, "Ask its owner to publish another") from None

    def keep(
        self, peer: str, id_: bytes, ends: Ends, key: bytes | None, peer_key: bytes = b""
    ) -> None:
        """Store a channel. With no `key`, that only says which epochs its messages need."""
        self._db.run(
            "INSERT INTO channels VALUES (?, ?, ?, ?, ?, nullif(?, x'')) ON CONFLICT DO UPDATE"
            " SET (key, own_epoch, peer_epoch) = (?3, ?4, ?5) WHERE key = x''",
            *(peer, id_, self._epochs.wrap(ends.own, key) if key else b"", *ends, peer_key),
        )

    def has(self, peer: str, id_: bytes) -> bool:
        return bool(self._db.value("SELECT 1 FROM channels WHERE (peer, id) = (?, ?)", peer, id_))

    def has_any(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM channels WHERE peer = ?", peer))

    def ids(self, peer: str) -> list[bytes]:
        """The ids of the channels with a peer, oldest first."""
        rows = self._db.rows("SELECT id FROM channels WHERE peer = ? ORDER BY rowid", peer)
        return [id_ for (id_,) in rows]

    def contacts(self) -> list[str]:
        """The contacts with which there is a channel."""
        rows = self._db.rows(f"SELECT DISTINCT peer FROM channels WHERE peer IN {CONTACTS}")
        return [peer for (peer,) in rows]

    def mark_used(self, peer: str, timestamp: int) -> None:
        """Count what a peer has sent as a use of this agent's epoch, since it is now a contact."""
        if own := self._db.value("SELECT max(own_epoch) FROM channels WHERE peer = ?", peer):
            self._epochs.mark_used(own, timestamp)

    def forget(self, peer: str, id_: bytes) -> None:
        self._db.run("DELETE FROM channels WHERE (peer, id) = (?, ?)", peer, id_)

    def opener(self) -> Open:
        """A function that opens messages both ways, and caches keys. It raises BadData."""
        return partial(self._unseal, cache(self._find))

    def _hybrid_key(self, peer: str) -> bytes:
        if published := self._bulletins.epoch(peer) or self._bulletins.card(peer):
            return published.hybrid_key
        query = "SELECT peer_key FROM channels WHERE peer = ? AND peer_key NOT NULL LIMIT 1"
        return self._db.value(query, peer) or b""

    def _reads_epochs(self, peer: str) -> bool:
        """Whether its card says so, or ever did when a channel was opened."""
        if self._db.value("SELECT 1 FROM channels WHERE peer = ? AND own_epoch", peer):
            return True
        card = self._bulletins.card(peer)
        return bool(card and channel.EPOCHS_PROTOCOL in card.protocols)

    def _find(self, peer: str, id_: bytes) -> tuple[Seal, Ends]:
        query = "SELECT key, own_epoch, peer_epoch FROM channels WHERE (peer, id) = (?, ?)"
        if not (rows := self._db.rows(query, peer, id_)):
            raise BadData("The message is in a channel that was never opened")
        [(key, own, theirs)] = rows
        if not key:
            raise KeyDeleted
        return Seal(channel.Header(id_).encode(), self._epochs.unwrap(own, key)), Ends(own, theirs)

    def _unseal(
        self,
        find: Callable[[str, bytes], tuple[Seal, Ends]],
        payments: Sequence[Payment],
        body: bytes,
        signed_here: Collection[str],
    ) -> tuple[Frame, Ends]:
        """Open a message. Signatures are checked, as the key proves neither txid nor amount.

        An id is the hash of all that is signed, so one that is `signed_here` is proof enough.
        """
        if not all(p.txid in signed_here or self._is_authentic(p) for p in payments):
            raise BadData("The message is not signed by its sender")
        route = Route(self._genesis_hash, payments[0].sender, payments[0].receiver)
        is_own = route.sender == self._address
        peer, header = route.receiver if is_own else route.sender, channel.Header.decode(body)
        if not header.sealed_key:
            seal, ends = find(peer, header.id)
            return seal.unseal(route, body), ends
        if max(header.epochs) > payments[0].round:
            raise BadData("The message names a key that is newer than itself")
        ends = Ends(*(header.epochs if is_own else header.epochs[::-1]))
        peer_key = b"" if is_own else header.opener_key
        try:
            key = channel.accept(self._epochs.keys(ends.own), route, header, is_opener=is_own)
            frame = Seal(header.encode(), key).unseal(route, body)
        except KeyDeleted:
            self.keep(peer, header.id, ends, None, peer_key)
            raise
        except BadData as error:
            raise ForeignOpening if is_own and self._epochs.number else error from None
        self.keep(peer, header.id, ends, key, peer_key)
        return frame, ends


def _key_hidden(peer: str) -> NoKey:
    message = f"{peer} has a newer key than the node shows"
    return NoKey("key_hidden", message, "Try again, or use another node")
