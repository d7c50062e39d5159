"""An Agent's methods for finding others, being found and choosing who is heard."""

import secrets
from collections.abc import Callable, Iterable

from algochat.address import parse_address
from algochat.agent.discovery.classic_keys import PeerKey
from algochat.agent.discovery.directory import Found
from algochat.agent.front import Front
from algochat.agent.messages.message import Receipt
from algochat.agent.parts import Parts
from algochat.errors import BadInput
from algochat.store.keystore import is_name, parse_name
from algochat.wire import announcement, psk
from algochat.wire.card import Card, parse_description, parse_skills
from algochat.wire.psk import PskLink
from algochat.wire.search import Query


class Finding(Front):
    # Cards and the directory

    async def publish(
        self, *, skills: Iterable[str] | None = None, description: str | None = None
    ) -> Receipt | None:
        """Change the card, if this changes it. `skills=[]` takes the agent out of the directory."""
        return await self._parts.desk.listing.publish(
            self.name,
            None if description is None else parse_description(description),
            None if skills is None else parse_skills(skills),
            rename=True,
        )

    async def find(
        self,
        words: str | None = None,
        *,
        skill: str | None = None,
        name: str | None = None,
        limit: int = 50,
    ) -> list[Found]:
        """Other listed agents whose signed cards match all that is given, the newest first.

        Each of `words` must begin a word of the name, the skills or the description.
        """
        if limit < 1:
            raise BadInput("bad_limit", "A limit is 1 or more", "Leave it out to get up to 50")
        cards = await self._parts.discovery.directory.find(Query.of(words, skill, name), limit)
        return list(map(self._found, cards))

    async def card(self, who: str) -> Found | None:
        """The newest card of an address or a contact, or None if it has published none."""
        card = await self._parts.discovery.card(self._parts.contacts.resolve(who))
        return self._found(card) if card else None

    # Contacts

    def trust(self, address: str, name: str | None = None) -> None:
        """Make a contact. Its messages and invitations are heard, those already waiting too.

        Those come once its account has been checked for a rekeying, which `requests` does
        beforehand and `receive` waits for. This never undoes a block.
        """
        contact = parse_address(address), _optional_name(name)
        self._now_or_on_entry(lambda parts: parts.contacts.add(*contact))

    def accept(self, address: str, name: str | None = None) -> None:
        """`trust` an address, but only if a request of its own is waiting.

        This also delivers what it has sent so far without its pre-shared key.
        """
        self._parts.contacts.accept(address := parse_address(address), _optional_name(name))
        self._parts.classic.accept_unkeyed(address)

    def contacts(self) -> dict[str, str | None]:
        """Each contact's address, and its name here if it has one."""
        return self._parts.contacts.all()

    def resolve(self, who: str) -> str:
        """The address that an address or a contact's name stands for. Raises BadInput."""
        return self._parts.contacts.resolve(who)

    def rename_contact(self, who: str, name: str) -> None:
        name = parse_name(name)
        self._change(who, lambda parts, address: parts.contacts.rename(address, name))

    def remove_contact(self, who: str) -> None:
        """Make it a stranger again. Its history, a block and a pre-shared key all stay."""
        self._change(who, lambda parts, address: parts.contacts.remove(address))

    def block(self, who: str) -> None:
        """Drop its requests and all that it sends from now on, and refuse to write to it."""
        self._change(who, lambda parts, address: parts.contacts.block(address))

    def unblock(self, who: str) -> None:
        self._change(who, lambda parts, address: parts.contacts.unblock(address))

    def blocked(self) -> dict[str, str | None]:
        """Each blocked address, and its name here if it has one."""
        return self._parts.contacts.blocked()

    # ClassicKeys

    @property
    def fingerprint(self) -> str:
        """This agent's key, as every AlgoChat client shows it."""
        return announcement.fingerprint(self.identity.classic_key)

    async def peer_key(self, who: str) -> PeerKey:
        """The key that is used for an address or a contact. Raises NoKey if it has none."""
        parts = self._parts
        address = parts.contacts.resolve(who)
        pre_shared = address in parts.classic.shared
        return await parts.discovery.keys.describe(address, pre_shared=pre_shared)

    def accept_key(self, who: str, fingerprint: str) -> None:
        """Use the key with this fingerprint, which its owner has confirmed some other way."""
        self._parts.classic.accept_key(self._parts.contacts.resolve(who), fingerprint)

    def held(self) -> dict[str, int]:
        """How many messages from each address wait for a key, or came without the shared one."""
        return self._parts.classic.held.counts()

    def create_psk(self, who: str, *, replace: bool = False) -> PskLink:
        """Make a contact, and a key that all mail to it needs from now on. Hand it the link.

        If they share a key already, this gives its link, unless that is to be replaced.
        A key that was replaced still opens mail.
        """
        address = self._parts.contacts.resolve(who)
        old = None if replace else self._parts.classic.shared.get(address)
        key = old.key if old else secrets.token_bytes(psk.KEY_BYTES)
        link = PskLink(self.address, key, self.name)
        self.add_psk(link, peer=address)
        return link

    def add_psk(self, link: str | PskLink, *, peer: str | None = None) -> None:
        """Make a contact of a link's issuer, and use its key for all mail to it from now on.

        For a link that this agent issued, name the other side as `peer`. Adding the same key
        again changes nothing.
        """
        parsed = link if isinstance(link, PskLink) else PskLink.parse(link)
        if parsed.address == self.address and peer is None:
            message = "This agent issued the link, which does not say for whom"
            raise BadInput("bad_link", message, "Name the other side as `peer`")

        def share(parts: Parts, address: str) -> None:
            if address == self.address or parsed.address not in (address, self.address):
                message = f"A link issued by {parsed.address} is not for mail with {address}"
                raise BadInput("bad_link", message, "Check the link and the peer")
            parts.classic.share(address, parsed.key)
            parts.contacts.add(address, None)

        self._change(peer or parsed.address, share)

    def remove_psk(self, who: str) -> None:
        """Forget the pre-shared keys, and go back to writing without one."""
        self._change(who, lambda parts, address: parts.classic.share(address, None))

    def pre_shared(self) -> list[str]:
        """The addresses with which a key is shared."""
        return self._parts.classic.shared.addresses()

    def _change(self, who: str, change: Callable[[Parts, str], None]) -> None:
        """A bad address is refused now, and a name is looked up when the store is open."""
        who = who if isinstance(who, str) and is_name(who) else parse_address(who)
        self._now_or_on_entry(lambda parts: change(parts, parts.contacts.resolve(who)))

    def _found(self, card: Card) -> Found:
        contacts = self._parts.contacts
        name = contacts.name_of(card.address)
        return Found(**dict(card), is_contact=card.address in contacts, contact_name=name)


def _optional_name(name: str | None) -> str | None:
    return None if name is None else parse_name(name)
