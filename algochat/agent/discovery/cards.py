"""Publishes this agent's card, and reads those of others."""

import asyncio
from contextlib import suppress

from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.discovery.announcer import Announcer
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.messages.message import Receipt
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers.own_signer import refuse_if_departed
from algochat.agent.peers.signers import Signers
from algochat.delegation.grant import Grant
from algochat.delegation.succession import endorse
from algochat.errors import BadInput, NodeUnavailable, NoKey, SendFailed, StoreUnavailable
from algochat.wire.announcement import announcements
from algochat.wire.card import PROTOCOLS, SIGNERS_PROTOCOL, Card, Offer, make_card
from algochat.wire.places import DIRECTORY, bulletin
from algochat.wire.request import JOBS_PROTOCOL


class Cards:
    """Finds the card or key to write to a peer with, and posts our own. It owns `posted_card`."""

    def __init__(
        self,
        runtime: Runtime,
        signers: Signers,
        bulletins: Bulletins,
        known_keys: KnownKeys,
        classic_keys: ClassicKeys,
        announcer: Announcer,
        outbox: Outbox,
    ) -> None:
        self._runtime = runtime
        self._signers = signers
        self._bulletins = bulletins
        self._known_keys = known_keys
        self._classic_keys = classic_keys
        self._announcer = announcer
        self._outbox = outbox
        self._publishing = asyncio.Lock()

    async def card(self, address: str, through: int | None = None) -> Card | None:
        """The newest card. None means that there is none, never that the read failed."""
        await self._bulletins.read_card(address, through)
        return self._bulletins.card(address)

    async def speaks(self, address: str, protocol: str) -> bool:
        """Whether its card names a protocol. The chain is read only if the stored one does not."""
        card = self._bulletins.card(address)
        if not (card and protocol in card.protocols):
            card = await self.card(address)
        return bool(card and protocol in card.protocols)

    def last_posted(self) -> Card | None:
        """The last card that this home posted, whatever another has posted since."""
        data = self._runtime.db.value("SELECT card FROM posted_card")
        return Card.decode(data) if data else None

    def has_offered(self, address: str, task: str) -> bool:
        return self._bulletins.has_offered(address, task)

    async def usable_card(self, address: str, through: int | None = None) -> Card | None:
        """The card to write to. In an outage, what is stored is used. Raises NoKey."""
        try:
            await self._bulletins.read_card(address, through)
        except NodeUnavailable:
            known = self._known_keys.get(address)
            if not (self._bulletins.card(address) or (known and known.is_pinned)):
                raise
        if (card := self._bulletins.card(address)) and (known := self._known_keys.get(address)):
            self._classic_keys.refuse_if_changed(address)
            if known.key != card.classic_key:  # the user has kept the key from before this card
                return None
        return card

    async def check_reads(self, address: str, grant: Grant) -> None:
        """Raises BadInput if this peer's release would drop the grant without a word."""
        scopes = (scope for link in grant.links for scope in link.scopes)
        if newer := next((scope for scope in scopes if "%" in scope or not scope.isascii()), None):
            card = await self.usable_card(address)
            if card and JOBS_PROTOCOL not in card.protocols:
                message = f"The receiver runs release 0.2.0, and cannot read a grant with {newer!r}"
                fix = "Have it upgraded, or use a grant whose scopes are all ASCII without %"
                raise BadInput("bad_scope", message, fix)

    async def check_signers(self, address: str) -> None:
        """Raises NoKey if either side has another signer, and mail would be lost or leak by that.

        An owner who rekeys may be giving up the seed, so only the signer's own card says otherwise.
        """
        if (signer := self._signers.expected(address)) != address:
            card = self._bulletins.card(address)
            if not (card and card.signer == signer):
                card = await self.card(address)
            if not (card and card.signer == signer):
                message = f"{address} has been rekeyed, and its new signer has published no card"
                fix = "Have its owner finish its recovery, or run its agent with that signer"
                raise NoKey("rekeyed", message, fix)
        await self.check_reads_signer(address)

    async def check_reads_signer(self, address: str) -> None:
        """Raises NoKey if this agent has another signer, whose mail that peer would drop."""
        is_unread = self._signer() and not await self.speaks(address, SIGNERS_PROTOCOL)
        if is_unread and self._bulletins.card(address):
            message = f"{address} runs a release that reads nothing from a rekeyed account"
            raise NoKey("old_release", message, "Have it upgraded")

    def stamp(self, card: Card) -> Card:
        """This agent's card, with the keys that speak for its account."""
        identity, signer = self._runtime.identity, self._signer()
        is_first = signer and not self._bulletins.card(identity.address)
        stamps = {
            "recovery_key": identity.protection and identity.protection.recovery_key,
            "signer": signer,
            "endorsement": endorse(identity, self._runtime.genesis_hash) if is_first else b"",
        }
        return card.model_copy(update=stamps)

    def _signer(self) -> str | None:
        signer = self._runtime.identity.signer.address
        return None if signer == self._runtime.address else signer

    async def classic_key(self, address: str) -> bytes:
        """The classic key to encrypt to for this address. Raises NoKey."""
        return await self._classic_keys.for_sending(address)

    async def publish(
        self,
        name: str,
        description: str | None,
        skills: tuple[str, ...] | None,
        *,
        rename: bool,
        tasks: tuple[Offer, ...] | None = None,
    ) -> Receipt | None:
        """Post a card if there is none or it would change. None keeps what is published."""
        identity = self._runtime.identity
        async with self._publishing:
            old, lowest_serial = await self._own_card()
            refuse_if_departed(self._signers, identity.address)
            base = old or self._bulletins.card(identity.address)
            base = base or make_card(identity, 0, name, "", ())
            content = (
                base.description if description is None else description,
                base.skills if skills is None else skills,
                base.tasks if tasks is None else tasks,
            )
            same = old and content == (old.description, old.skills, old.tasks)
            serial, now = max(base.serial + 1, lowest_serial), self.stamp(base)
            if now.signer != base.signer:  # then a thief may have used the serials up
                serial = min(serial, self._runtime.chain.follower.round + 1)
            if not same or (rename and name != base.name):
                card = make_card(identity, serial, name, *content)
                return await self._post(card, with_listing=bool(card.skills or base.skills))
            has_new_keys = now.signer != base.signer or now.recovery_key not in (
                None,
                base.recovery_key,
            )
            if base.protocols != PROTOCOLS or has_new_keys:  # neither may stop a poor agent's start
                try:
                    card = make_card(identity, serial, base.name, *content)
                    return await self._post(card, with_listing=bool(card.skills))
                except SendFailed as error:
                    log.warning("This agent's card is out of date: %s", error.message)
            await self._announcer.complete()
            return None

    async def _own_card(self) -> tuple[Card | None, int]:
        """The card that others can find, and the lowest serial that a new one may have.

        A gap in history may hide cards. No more than one is posted in a round, so a card whose
        serial is the present round takes the place of them all.
        """
        try:
            return await self.card(self._runtime.address), 1
        except NodeUnavailable as error:
            if error.code != "history_gap":
                raise
        return None, await self._runtime.chain.latest_round() + 1

    async def _post(self, card: Card, *, with_listing: bool) -> Receipt:
        card, params = self.stamp(card), await self._outbox.prices.ask()
        limit = params.tariff.note_limit
        notes = [(card.address, note) for note in announcements(self._runtime.identity, limit)]
        notes += [(bulletin(card.address), note) for note in card.notes(limit)]
        if with_listing:
            notes.append((DIRECTORY, card.listing_note(limit)))
        receipt = await self._outbox.post(notes, params)

        def record() -> None:
            self._bulletins.keep(card, receipt.round)
            row = card.address, card.encode()
            self._runtime.db.run("REPLACE INTO posted_card VALUES (?, ?)", *row)
            self._announcer.announced(receipt.round, params.tariff)

        with suppress(StoreUnavailable):  # the card is posted, and will be read from the chain
            await self._runtime.store(record, STORE_SECONDS)
        return receipt
