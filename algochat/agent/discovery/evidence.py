"""Takes the user's word on who controls an account, and a peer's hint that this has changed."""

from collections.abc import Iterable
from contextlib import suppress

from algochat.address import decode_address
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.peers.successions import Successions
from algochat.delegation.succession import PREFIX, Succession
from algochat.errors import BadData, BadInput, NodeUnavailable
from algochat.wire.announcement import fingerprint
from algochat.wire.payment import Payment


class Evidence:
    """After each confirmation it rereads the account's bulletin, for what it had to pass over."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        successions: Successions,
        bulletins: Bulletins,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._signers = signers
        self._successions = successions
        self._bulletins = bulletins
        self.departed = signers.departures

    async def confirm_signer(self, address: str, signer: str) -> None:
        """Let `signer` speak for the account. Raises BadInput unless it controls it now."""
        through = await self._signers.check_controls(address, signer)

        def confirm() -> None:
            self._successions.confirm_signer(address, signer)
            self._signers.replace(address, signer, through, by_user=True)

        await self._signers.look(address, through)
        await self._runtime.store(confirm, STORE_SECONDS)
        if signer != address:
            await self._read_again(address)

    def reinstate(self, address: str) -> None:
        with self._runtime.db.transaction():
            self._successions.confirm_signer(address, address)
            self._signers.reinstate(address)

    async def confirm_recovery_key(self, who: str, given: str) -> None:
        """Let the key with this fingerprint count, and follow what it has said. Raises BadInput."""
        address, wanted = self._contacts.resolve(who), "".join(given.split()).upper()
        await self._bulletins.read_card(address)
        notes = await self._bulletins.notes(address)
        for key in (self._successions.key(address), *self._bulletins.recovery_keys(address, notes)):
            if key and fingerprint(decode_address(key)).replace(" ", "") == wanted:
                break
        else:
            message = f"{address} has shown no recovery key with that fingerprint"
            fix = "Ask its owner for the fingerprint that `algochat doctor` shows there"
            raise BadInput("wrong_fingerprint", message, fix)

        def confirm() -> None:
            self._successions.confirm_key(address, key)
            for payment in notes:
                self._successions.take(address, payment)

        await self._runtime.store(confirm, STORE_SECONDS)
        await self._read_again(address)

    async def take_hints(self, payments: Iterable[Payment]) -> None:
        """A succession that is sent here is a reason to read a known account's bulletin."""
        contacts, hinted = self._contacts, {}
        for payment in payments:
            if payment.note.startswith(PREFIX):
                with suppress(BadData):
                    if self._successions.is_news(found := Succession.parse(payment.note)):
                        hinted[found.account] = payment.round
        for address, round_ in hinted.items():
            if (
                contacts.is_listed(address)
                or contacts.is_root(address)
                or contacts.is_blocked(address)
            ):
                await self._signers.look(address, round_)

    async def _read_again(self, address: str) -> None:
        try:
            await self._bulletins.read_again(address)
        except NodeUnavailable as error:
            if error.code != "history_gap":
                raise
