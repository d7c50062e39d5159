"""Decides whose word moves an account to a new signer or a new address, and acts on that word.

At most one recovery key *counts* for an account. It is the one that the user confirmed last, or
else the first card's, until the user confirms a signer that this key did not name. No other key
does anything, as a thief can make any number. An owner's warning is not lost by that: each
recovery comes with a rekeying, which suspends the account.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from algochat.address import encode_address
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.peers import doubts
from algochat.agent.peers.signers import Signers
from algochat.delegation.succession import Succession
from algochat.errors import BadData
from algochat.wire.card import Card
from algochat.wire.payment import Payment


class _Key(NamedTuple):
    """A row of `recovery_keys`."""

    key: str | None = None
    standing: Literal["first", "confirmed", "overruled"] | None = None
    followed: bytes | None = None

    @property
    def last(self) -> Succession | None:
        return Succession.parse(self.followed) if self.followed else None


class Successions:
    """The owner of `recovery_keys`. Call what changes it in a transaction."""

    def __init__(
        self, runtime: Runtime, signers: Signers, on_move: Callable[[str, str], None]
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._on_move = on_move
        self._signers = signers

    def take_first_card(self, card: Card, round_: int) -> None:
        """Let the keys that it names count, unless the user has had a say about the account."""
        if self._get(card.address).standing:
            return
        if card.signer:
            self._signers.replace(card.address, card.signer, round_, by_user=False)
        if card.recovery_key:
            self._put(card.address, _Key(encode_address(card.recovery_key), "first"))

    def take(self, address: str, payment: Payment) -> None:
        """Take in a note from the account's bulletin. Junk is ignored."""
        with suppress(BadData):
            key = Succession.parse(payment.note).recovery_key
            is_own = address == self._runtime.address and key == self._own_key()
            if not is_own and key != self._get(address).key:
                return
            found = Succession.posted(payment.note, payment.round, self._runtime.genesis_hash)
            if found.account == address:
                if is_own:
                    self.confirm_key(address, key)
                self._follow(found, payment.round)

    def is_news(self, succession: Succession) -> bool:
        return succession != self._get(succession.account).last

    def key(self, address: str) -> str | None:
        """The recovery key that counts for the account, or that did until it was overruled."""
        return self._get(address).key

    def confirm_key(self, address: str, key: str) -> None:
        """Let this key count in place of any other, and the signer that it names as the user's."""
        known = self._get(address)
        known = _Key(key, "confirmed", known.followed if known.key == key else None)
        self._put(address, known)
        if (last := known.last) and self._signers.expected(address) == last.successor:
            self._runtime.signing_keys.add(address, last.successor, by_user=True)

    def confirm_signer(self, address: str, signer: str) -> None:
        """Overrule the first card, even one that is still to come, unless its key agrees."""
        known = self._get(address)
        agrees = (last := known.last) and not last.moves and last.successor == signer
        if known.standing != "confirmed" and not agrees:
            self._put(address, known._replace(standing="overruled"))

    def _follow(self, succession: Succession, round_: int) -> None:
        """Act on what the account's recovery key has said, unless it has said something later."""
        address, successor = succession.account, succession.successor
        known, keys = self._get(address), self._runtime.signing_keys
        if (last := known.last) and succession.rank <= last.rank:
            return
        if succession.moves and not keys.could_sign(successor, successor, round_):
            return  # whoever stole that key has agreed to the move, and not its owner
        if known.standing == "overruled":
            line = (
                "The recovery key on the first card of %s says that its key was stolen. That is"
                " ignored, as you confirmed a signer. Ask its owner, and see `algochat trust"
                " recovery`."
            )
            log.warning(line, address)
            return
        self._put(address, known._replace(followed=succession.encode()))
        doubts.add(self._db, address, succession.doubted, round_)
        if succession.moves:
            self._signers.depart(address, round_, successor)
            self._on_move(address, successor)
        else:
            self._signers.replace(address, successor, round_, by_user=known.standing == "confirmed")
        if address != self._runtime.address:
            outcome = f"has moved to {successor}" if succession.moves else "has a new signer"
            line = "%s %s, as its key was stolen. What it sent from round %d is doubted."
            log.warning(line, address, outcome, succession.doubted)

    def _get(self, address: str) -> _Key:
        query = "SELECT key, standing, followed FROM recovery_keys WHERE address = ?"
        return next((_Key(*row) for row in self._db.rows(query, address)), _Key())

    def _put(self, address: str, key: _Key) -> None:
        self._db.run("REPLACE INTO recovery_keys VALUES (?, ?, ?, ?)", address, *key)

    def _own_key(self) -> str | None:
        protection = self._runtime.identity.protection
        return encode_address(protection.recovery_key) if protection else None
