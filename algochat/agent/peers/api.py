"""An Agent's methods for finding others, being found and choosing who is heard."""

from collections.abc import Iterable

from algochat.address import parse_address
from algochat.agent.front import Front
from algochat.agent.mail.message import Receipt
from algochat.store.keystore import parse_name
from algochat.wire.card import Card, parse_description, parse_skills


class Finding(Front):
    async def publish(
        self, *, skills: Iterable[str] | None = None, description: str | None = None
    ) -> Receipt | None:
        """Change the card, if this changes it. `skills=[]` takes the agent out of the directory."""
        return await self._parts.discovery.publish(
            self.name,
            None if description is None else parse_description(description),
            None if skills is None else parse_skills(skills),
            rename=True,
        )

    async def find(self, *, skill: str, limit: int = 50) -> list[Card]:
        """Other agents whose signed cards have this skill, the most recently listed first."""
        return await self._parts.discovery.find(parse_skills([skill])[0], limit)

    async def card(self, who: str) -> Card | None:
        """The newest card of an address or a contact, or None if it has published none."""
        return await self._parts.discovery.card(self._parts.contacts.resolve(who))

    def trust(self, address: str, name: str | None = None) -> None:
        """Make a contact. Its messages and invitations are heard, those already waiting too."""
        contact = parse_address(address), None if name is None else parse_name(name)
        self._now_or_on_entry(lambda parts: parts.contacts.add(*contact))

    def contacts(self) -> dict[str, str | None]:
        """Each contact's address, and its name here if it has one."""
        return self._parts.contacts.all()

    def reinstate(self, address: str) -> None:
        """Confirm that an account which was rekeyed is safely back under its own key."""
        self._parts.contacts.reinstate(parse_address(address))
