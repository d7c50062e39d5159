"""Finds an address's classic key on chain, and says whether it is safe to write to."""

from contextlib import suppress
from dataclasses import dataclass

from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.kem_keys import KemKeys
from algochat.agent.discovery.known_keys import Known, KnownKeys, Standing
from algochat.errors import BadInput, NodeUnavailable, NoKey
from algochat.wire.announcement import (
    ANNOUNCED,
    BARE,
    IN_HEADER,
    SeenKey,
    fingerprint,
    key_shown_by,
)

# A search goes as deep as it must. With an envelope's key in hand, it looks this many payments
# further for a signed announcement, which most clients never make.
LOOK_FURTHER = 10_000


@dataclass(frozen=True, kw_only=True)
class PeerKey:
    """The classic key that is used for an address."""

    address: str
    fingerprint: str
    verified: bool  # the address signed the key itself, in an announcement or a card
    changed_to: str | None  # the fingerprint of another key, which it has shown since
    also_claimed_by: tuple[str, ...]
    pre_shared: bool
    hybrid: bool  # it has no card, and is known to take hybrid mail


class ClassicKeys:
    """Searches the chain for keys, and records what it finds in `KnownKeys`."""

    def __init__(
        self, runtime: Runtime, known_keys: KnownKeys, bulletins: Bulletins, kem_keys: KemKeys
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._bulletins = bulletins
        self._kem_keys = kem_keys
        self._read: dict[str, int] = {}  # ahead of the store by rounds that showed no key
        self._known_keys = known_keys

    async def for_sending(self, address: str) -> bytes:
        """The key to encrypt to. Raises NoKey, or NodeUnavailable if none is pinned yet."""
        known = await self.current(address)
        if known.has_card and not self._bulletins.card(address):
            message = f"{address} says that it has a card, and the node does not show it"
            raise NodeUnavailable("card_hidden", message, "Try again, or use another node")
        self.refuse_if_changed(address)
        await self.judge(address, known.key)
        if (holder := self._known_keys.holder(known.key)) not in (None, address):
            message = f"{address} shows a key that {holder} showed first, and would read the mail"
            fix = "Check the fingerprint with its owner, then confirm it with `accept_key`"
            raise NoKey("key_copied", message, fix)
        return known.key

    def is_still_usable(self, address: str, key: bytes) -> bool:
        """Whether nothing stored speaks against a key that `for_sending` gave before."""
        known = self._known_keys.get(address)
        if known and (known.key != key or known.changed_to or known.has_card):
            return False
        return self._known_keys.holder(key) in (None, address)

    def refuse_if_changed(self, address: str) -> None:
        if (known := self._known_keys.get(address)) and known.changed_to:
            old, new = fingerprint(known.key), fingerprint(known.changed_to)
            raise NoKey(
                "key_changed",
                f"The key of {address} has changed from {old} to {new}",
                "Ask its owner which is right, and pass that fingerprint to `accept_key` or "
                "`algochat contact verify`",
            )

    async def current(self, address: str) -> Known:
        """Look up the address's key. In an outage, a pinned key is used. Raises NoKey."""
        known = self._known_keys.get(address)
        if known and known.is_pinned:
            with suppress(NodeUnavailable):
                await self.look_up(address)
            found = self._known_keys.get(address)
        else:
            found = await self.look_up(address)
        if found is None:
            message = f"{address} has published no key on this network"
            raise NoKey("no_key", message, "Check the address, or have its owner start their agent")
        return found

    async def look_up(self, address: str) -> Known | None:
        """Read what is new of the address's card, or else of its history."""
        through = self._runtime.chain.follower.round
        await self._bulletins.read_card(address, through)
        known = self._known_keys.get(address)
        if card := self._bulletins.card(address):
            # The card's key may not be recorded: in an older store, or after `accept`.
            pinned = known if known and known.is_pinned else None
            if pinned is None or (pinned.key == card.classic_key and not pinned.has_card):
                with self._db.transaction():
                    self._known_keys.observe(
                        address, SeenKey(ANNOUNCED, card.classic_key, True), through
                    )
                    self._known_keys.mark_read(address, through)
            return self._known_keys.get(address)
        after = self._read.get(address) or (known and known.read_through) or 0
        seen, round_ = await self._search(address, after, through)
        if seen and seen.strength == BARE and not known:
            # Any note of 32 bytes looks like a bare key, so it is used but never pinned.
            return Known(seen.key, BARE, False, None, round_, None)
        if seen or address not in self._read:
            with self._db.transaction():
                if seen and seen.strength > BARE:
                    self._known_keys.observe(address, seen, round_)
                self._known_keys.mark_read(address, through)
        if known := self._known_keys.get(address):
            self._read[address] = through
        return known

    async def judge(self, address: str, key: bytes) -> None:
        """If the key is disputed, give it to whoever showed it first: a copy needs an original."""
        while self._known_keys.standing(address, key) is Standing.DISPUTES:
            holder = self._known_keys.holder(key)
            assert holder
            owner, copier = await self._by_first_showing(key, holder, address)
            with self._db.transaction():
                now = self._known_keys.standing(address, key), self._known_keys.holder(key)
                if now == (Standing.DISPUTES, holder):  # as before the search
                    self._known_keys.decide(key, owner, copier)

    def accept(self, address: str, shown: str) -> None:
        """Pin the address's key that has this fingerprint. Call this in a transaction."""
        wanted = "".join(filter(str.isalnum, shown)).upper()
        for key in self._known_keys.shown_by(address):
            is_ours = key == self._runtime.identity.classic_key
            if fingerprint(key).replace(" ", "") == wanted and not is_ours:
                self._read.pop(address, None)
                return self._known_keys.accept(address, key)
        message = f"{address} has shown no key with that fingerprint"
        fix = "Compare all 16 digits with its owner again; `algochat contact show` has its key"
        raise BadInput("wrong_fingerprint", message, fix)

    async def describe(self, address: str, *, pre_shared: bool) -> PeerKey:
        with suppress(NodeUnavailable):
            await self._runtime.chain.latest_round()
        known = await self.current(address)
        await self.judge(address, known.key)
        if not known.has_card:
            with suppress(NodeUnavailable, NoKey):  # which a send would report
                await self._kem_keys.look_up(address, is_expected=False)
        return PeerKey(
            address=address,
            fingerprint=fingerprint(known.key),
            verified=known.evidence == ANNOUNCED and self._known_keys.holder(known.key) == address,
            changed_to=fingerprint(known.changed_to) if known.changed_to else None,
            also_claimed_by=tuple(a for a in self._known_keys.claimants(known.key) if a != address),
            pre_shared=pre_shared,
            hybrid=not known.has_card and self._kem_keys.get(address) is not None,
        )

    async def _search(self, address: str, after: int, through: int) -> tuple[SeenKey | None, int]:
        """The best evidence of a key, and its round."""
        best, round_, further = None, 0, 0
        async for payment in self._runtime.chain.reader.newest_first(address, through, after=after):
            seen = key_shown_by(payment) if payment.sender == address else None
            stronger = seen and (best is None or seen.strength > best.strength)
            if stronger and self._runtime.is_authentic(payment):
                best, round_ = seen, payment.round
            if best and best.strength >= IN_HEADER:
                further += 1
                if best.strength == ANNOUNCED or further > LOOK_FURTHER:
                    break
        return best, round_

    async def _by_first_showing(self, key: bytes, *claimants: str) -> tuple[str, str]:
        """The owner, then the copier. Only rounds up to the earlier claim count as evidence."""
        rounds = {address: self._known_keys.claim_round(address, key) for address in claimants}
        earlier, later = sorted(rounds, key=rounds.__getitem__)
        through = min(rounds[earlier], await self._runtime.chain.latest_round())
        if challenge := await self._first_shown(later, key, through):
            defence = await self._first_shown(earlier, key, challenge[0])
            if not defence or challenge < defence:
                return later, earlier
        return earlier, later

    async def _first_shown(self, address: str, key: bytes, through: int) -> tuple[int, int] | None:
        reader = self._runtime.chain.reader
        async for batch in reader.oldest_first(address, 0, through, lambda p: p.sender == address):
            for payment in batch.payments:
                seen = key_shown_by(payment) if payment.sender == address else None
                if seen and seen.key == key and self._runtime.is_authentic(payment):
                    return payment.round, payment.offset
        return None
