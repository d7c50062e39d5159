"""Decides whose word moves an account to a new signer or a new address, and acts on that word.

A thief who has an account's key can put any recovery key on its card. So a key *counts* only if it
was on the account's first card, or if the user has confirmed it. Any other is *late*. While none
counts, a late key's succession suspends the account, since it may be the owner's warning.
"""

from collections.abc import Callable
from contextlib import suppress

from algochat.address import decode_address, encode_address
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.peers import doubts
from algochat.agent.peers.signers import Signers
from algochat.delegation.succession import Succession
from algochat.errors import BadData, BadInput
from algochat.wire.announcement import fingerprint
from algochat.wire.payment import Payment

_COUNTS = "standing IN ('first', 'confirmed')"


class Successions:
    """The owner of `recovery_keys` and `successions`. Call what changes them in a transaction."""

    def __init__(
        self, runtime: Runtime, signers: Signers, on_move: Callable[[str, str], None]
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._on_move = on_move
        self._signers = signers

    def note_key(self, address: str, key: bytes, *, is_first: bool) -> None:
        """Take in the recovery key of one of an account's cards."""
        is_first = is_first and not self._counting(address)
        row = address, encode_address(key), "first" if is_first else "late"
        self._db.run("INSERT OR IGNORE INTO recovery_keys VALUES (?, ?, ?)", *row)

    def take(self, address: str, payment: Payment) -> None:
        """Take in a note from the account's bulletin. Junk is ignored."""
        with suppress(BadData):
            key = Succession.parse(payment.note).recovery_key
            if address == self._runtime.address and key == self._own_key():
                self._count(address, key)
            if not (standing := self._standing(address, key)):
                return
            if Succession.decode(payment.note, self._runtime.genesis_hash).account != address:
                return
            insert = "INSERT OR IGNORE INTO successions VALUES (?, ?, ?, ?, 0)"
            is_new = self._db.run(insert, address, key, payment.note, payment.round)
            if self._counting(address):
                self._follow(address)
            elif is_new and standing == "late":
                self._signers.suspend(address)
                line = (
                    "%s is suspended: a recovery key that was not on its first card says that its"
                    " key was stolen. Ask its owner for that key's fingerprint, and give it to"
                    " `algochat trust recovery`."
                )
                log.warning(line, address)

    def is_news(self, succession: Succession) -> bool:
        return not self._db.value("SELECT 1 FROM successions WHERE note = ?", succession.encode())

    def confirm_key(self, address: str, given: str) -> None:
        """Let the key with this fingerprint count, in place of any other. Raises BadInput."""
        wanted = "".join(given.split()).upper()
        for (key,) in self._db.rows("SELECT key FROM recovery_keys WHERE address = ?", address):
            if fingerprint(decode_address(key)).replace(" ", "") == wanted:
                self._count(address, key)
                self._follow(address)
                return
        message = f"No card of {address} has shown a recovery key with that fingerprint"
        fix = "Ask its owner for the fingerprint that `algochat doctor` shows there"
        raise BadInput("wrong_fingerprint", message, fix)

    def confirm_signer(self, address: str, signer: str) -> None:
        """The user's word for a signer also goes for a recovery key that this signer signed with.

        Other late keys that have spoken can then suspend the account no more.
        """
        for succession, _, _ in self._stored(address):
            if succession.successor == signer and not succession.moves:
                self._count(address, succession.recovery_key)
                self._follow(address)
        self._db.run(
            "UPDATE recovery_keys SET standing = 'dismissed' WHERE address = ?1"
            " AND standing = 'late' AND key IN (SELECT key FROM successions WHERE address = ?1)",
            address,
        )

    def _follow(self, address: str) -> None:
        """Act on what the key that counts has said, unless it has said something later."""
        key, last = self._counting(address), None
        is_confirmed = self._standing(address, key) == "confirmed"
        for succession, round_, is_followed in self._stored(address):
            if succession.recovery_key != key or (last and succession.rank <= last.rank):
                continue
            last = succession
            if not is_followed:
                update = "UPDATE successions SET is_followed = 1 WHERE note = ?"
                self._db.run(update, succession.encode())
                self._apply(succession, round_)
        if last and is_confirmed and self._signers.expected(address) == last.successor:
            self._runtime.signing_keys.add(address, last.successor, by_user=True)

    def _apply(self, succession: Succession, round_: int) -> None:
        address, successor = succession.account, succession.successor
        doubts.add(self._db, address, succession.doubted, round_)
        if succession.moves:
            self._signers.depart(address, round_, successor)
            self._on_move(address, successor)
        else:
            self._signers.replace(address, successor, round_, by_user=False)
        if address != self._runtime.address:
            outcome = f"has moved to {successor}" if succession.moves else "has a new signer"
            line = "%s %s, as its key was stolen. What it sent from round %d is doubted."
            log.warning(line, address, outcome, succession.doubted)

    def _stored(self, address: str) -> list[tuple[Succession, int, bool]]:
        query = "SELECT note, round, is_followed FROM successions WHERE address = ? ORDER BY rowid"
        rows = self._db.rows(query, address)
        return [(Succession.parse(note), round_, followed) for note, round_, followed in rows]

    def _count(self, address: str, key: str) -> None:
        demote = f"UPDATE recovery_keys SET standing = 'dismissed' WHERE address = ? AND {_COUNTS}"
        self._db.run(demote, address)
        self._db.run("REPLACE INTO recovery_keys VALUES (?, ?, 'confirmed')", address, key)

    def _counting(self, address: str) -> str | None:
        query = f"SELECT key FROM recovery_keys WHERE address = ? AND {_COUNTS}"
        key: str | None = self._db.value(query, address)
        return key

    def _standing(self, address: str, key: str | None) -> str | None:
        query = "SELECT standing FROM recovery_keys WHERE (address, key) = (?, ?)"
        standing: str | None = self._db.value(query, address, key)
        return standing

    def _own_key(self) -> str | None:
        protection = self._runtime.identity.protection
        return encode_address(protection.recovery_key) if protection else None
