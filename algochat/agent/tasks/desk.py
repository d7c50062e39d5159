"""Wires together the parts that grant, ask and serve."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.session import log
from algochat.agent.tasks import strays
from algochat.agent.tasks.asking import Asker
from algochat.agent.tasks.authority import Authority
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.gate import Gate
from algochat.agent.tasks.journal import Journal
from algochat.agent.tasks.notices import Notices
from algochat.agent.tasks.picking import Picker
from algochat.agent.tasks.pulls import Pulls
from algochat.agent.tasks.reviews import Reviews
from algochat.agent.tasks.running import Runner
from algochat.agent.tasks.serving import TaskServer
from algochat.agent.tasks.sponsors import Sponsors
from algochat.agent.tasks.stored_policy import StoredPolicy
from algochat.agent.tasks.wallet import Wallet
from algochat.delegation.policy import Policy
from algochat.errors import AlgoChatError, BadInput
from algochat.wire.card import MAX_OFFERS, Offer

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass
class Declared:
    """What the program has said that it serves. It outlasts a stop and a start."""

    tasks: dict[str, Task] = field(default_factory=dict)
    policy: Policy | None = None  # set before entry, and not yet stored

    def add(self, task: Task) -> None:
        """Raises BadInput if a card could not show all that would be public."""
        offers = {name: other.offer for name, other in (self.tasks | {task.name: task}).items()}
        if task.offer and sum(map(bool, offers.values())) > MAX_OFFERS:
            message = f"A card shows up to {MAX_OFFERS} public tasks"
            raise BadInput("too_large", message, "Make fewer of them public")
        self.tasks[task.name] = task

    @property
    def offers(self) -> tuple[Offer, ...] | None:
        """None leaves the card as it is: another process on this key may be the one that serves."""
        offers = (self.tasks[name].offer for name in sorted(self.tasks))
        return tuple(filter(None, offers)) if self.tasks else None


class Desk:
    def __init__(self, parts: "Parts", declared: Declared) -> None:
        self.session = parts.session
        self.courier = parts.courier
        self.classic = parts.classic
        self.discovery = parts.discovery
        self.signers = parts.signers
        self.resolve = parts.contacts.resolve
        self.catch_up = parts.catch_up
        self.declared = declared
        self.stored_policy = StoredPolicy(parts.session.db, self.resolve)
        self.authority = Authority(parts)
        self.sponsors = Sponsors(parts, self.authority)
        self.journal = Journal(parts.session)
        self.notices = Notices(self)
        self.wallet = Wallet(self)
        self.reviews = Reviews(self)
        self.gate = Gate(self)
        self.runner = Runner(self)
        self.pulls = Pulls(self)
        self.server = TaskServer(self)
        self.asker = Asker(self)
        self.picker = Picker(self)
        self._card_name: str | None = None  # if this agent publishes
        self._published: tuple[Offer, ...] = ()

    @property
    def busy(self) -> bool:
        """Whether anything is left that needs neither a person nor the program."""
        return self.server.busy or self.notices.busy or self._card_is_behind()

    def start(self) -> None:
        self.policy()
        for work in (self.server.serve, self.notices.follow, self._keep_card):
            self.session.spawn(work())
        self.session.spawn(strays.keep_trimmed(self.session))

    async def publish(
        self, name: str, description: str | None, skills: tuple[str, ...] | None
    ) -> None:
        """Post the card with the public tasks if it has changed, now and whenever they do."""
        offers = self.declared.offers
        await self.discovery.publish(name, description, skills, rename=False, tasks=offers)
        self._card_name, self._published = name, offers or ()

    def policy(self) -> Policy:
        """The home's policy, after storing one that was set before entry. Raises BadInput."""
        if self.declared.policy:
            self.stored_policy.set(self.declared.policy)
            self.declared.policy = None
        return self.stored_policy.get()

    async def _keep_card(self) -> NoReturn:
        while True:
            await self.session.until(lambda: self._card_is_behind() or None)
            try:
                await self.session.persist(partial(self.publish, self._card_name or "", None, None))
            except AlgoChatError as error:
                log.warning("The card does not show this agent's public tasks: %s", error)
                self._published = self.declared.offers or ()
            self.session.notify()

    def _card_is_behind(self) -> bool:
        return bool(self._card_name) and (self.declared.offers or ()) != self._published
