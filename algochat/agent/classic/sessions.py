"""Keeps the key from each handshake, and opens the hybrid messages that are sealed under it."""

from typing import NamedTuple

from algochat.agent.core.runtime import Runtime
from algochat.errors import BadData
from algochat.wire import hybrid
from algochat.wire.payment import Payment

_SELECT = "SELECT id, sender_key, recipient, key, round, position, time FROM sessions"
_ONE = "WHERE (peer, is_own, id) = (?, ?, ?)"


class Kept(NamedTuple):
    """A session, and where and when its handshake landed."""

    session: hybrid.Session
    round: int
    position: int
    time: int


class Sessions:
    """Owns `sessions`. Each is found by its peer and direction, so it serves only its payer."""

    def __init__(self, runtime: Runtime) -> None:
        self._identity = runtime.identity
        self._is_authentic = runtime.is_authentic
        self._db = runtime.db

    def take(self, handshake: Payment) -> bytes | None:
        """Keep a handshake's session. Returns its id if it is new. Raises BadData."""
        if not self._is_authentic(handshake):
            raise BadData("The handshake is not signed by its sender")
        peer, is_own = self._ends(handshake)
        session = hybrid.accept(self._identity, handshake.note, is_own=is_own)
        if is_own:  # `keep_sent` did not know its place or its block's time
            self._db.run(f"DELETE FROM sessions {_ONE} AND position < 0", peer, True, session.id)
        kept = Kept(session, handshake.round, handshake.offset, handshake.time)
        return session.id if self._keep(peer, kept, is_own=is_own) else None

    def keep_sent(self, peer: str, session: hybrid.Session, round_: int) -> None:
        """Keep a session whose handshake is confirmed, without waiting to read it back."""
        self._keep(peer, Kept(session, round_, -1, 0), is_own=True)

    def _keep(self, peer: str, kept: Kept, *, is_own: bool) -> bool:
        session, *place = kept
        fields = (session.id, session.sender_key, session.recipient, self._db.seal(session.key))
        insert = "INSERT OR IGNORE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return bool(self._db.run(insert, peer, is_own, *fields, *place))

    def unseal(self, payment: Payment, envelope: hybrid.Envelope) -> bytes:
        """Open a message or a key delivery, sent or received. Raises BadData."""
        kept = self._find(_ONE, *self._ends(payment), envelope.session)
        if kept is None or (kept.round, kept.position) > (payment.round, payment.offset):
            raise BadData("No handshake from its sender came before the message")
        return hybrid.unseal(kept.session, envelope)

    def lacks(self, payment: Payment) -> bool:
        """Whether this is a hybrid message in a session that is not kept."""
        try:
            id_ = hybrid.Envelope.decode(payment.note).session
        except BadData:
            return False
        return not self._db.value(f"SELECT 1 FROM sessions {_ONE}", *self._ends(payment), id_)

    def newest_to(self, peer: str) -> Kept | None:
        return self._find("WHERE peer = ? AND is_own ORDER BY round DESC LIMIT 1", peer)

    def has_any(self, peer: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM sessions WHERE peer = ? LIMIT 1", peer))

    def ids_from(self, peer: str) -> list[bytes]:
        """The ids of the sessions that a peer began, in the order in which they were kept."""
        query = "SELECT id FROM sessions WHERE (peer, is_own) = (?, 0) ORDER BY rowid"
        return [id_ for (id_,) in self._db.rows(query, peer)]

    def forget(self, peer: str, id_: bytes) -> None:
        self._db.run(f"DELETE FROM sessions {_ONE}", peer, False, id_)

    def _find(self, condition: str, *values: object) -> Kept | None:
        for id_, sender, recipient, key, *place in self._db.rows(f"{_SELECT} {condition}", *values):
            return Kept(hybrid.Session(id_, sender, recipient, self._db.unseal(key)), *place)
        return None

    def _ends(self, payment: Payment) -> tuple[str, bool]:
        """The peer, and whether this key is the sender."""
        is_own = payment.sender == self._identity.address
        return payment.receiver if is_own else payment.sender, is_own
