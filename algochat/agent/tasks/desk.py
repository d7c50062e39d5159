"""Wires together the parts that grant, ask and serve."""

from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.grants.policies import StoredPolicy
from algochat.agent.tasks import strays
from algochat.agent.tasks.asking import Asker
from algochat.agent.tasks.authority import Authority
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.catalog import Declared as Declared
from algochat.agent.tasks.clock import Clock
from algochat.agent.tasks.gate import Gate
from algochat.agent.tasks.jobs import Jobs
from algochat.agent.tasks.journal import Journal
from algochat.agent.tasks.listing import Listing
from algochat.agent.tasks.notices import Notices
from algochat.agent.tasks.picking import Picker
from algochat.agent.tasks.pulls import Pulls
from algochat.agent.tasks.reviews import Reviews
from algochat.agent.tasks.running import Runner
from algochat.agent.tasks.serving import TaskServer
from algochat.agent.tasks.sorting import Sorter
from algochat.agent.tasks.sponsors import Sponsors
from algochat.agent.tasks.wallet import Wallet

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


class Desk:
    def __init__(self, parts: "Parts", declared: Declared) -> None:
        self.runtime = parts.runtime
        self.sender = parts.sender
        self.classic = parts.classic
        self.discovery = parts.discovery
        self.signers = parts.signers
        self.resolve = parts.contacts.resolve
        self.catch_up = parts.catch_up
        self.declared = declared
        self.stored_policy = StoredPolicy(parts.runtime.db, self.resolve, declared)
        self.homes = parts.homes
        self.budget = parts.budget
        self.paying = parts.replies.paying
        self.clock = Clock(parts.runtime.chain)
        self.catalog = Catalog(parts.runtime.db, declared)
        self.listing = Listing(parts.runtime, parts.discovery, self.catalog, declared)
        self.jobs = Jobs(parts.runtime, parts.homes, self.clock, declared.tasks)
        self.authority = Authority(parts, self.clock)
        self.sorter = Sorter(parts.runtime, self.authority)
        self.sponsors = Sponsors(parts, self.authority)
        self.journal = Journal(parts.runtime)
        self.notices = Notices(self)
        self.wallet = Wallet(self)
        self.reviews = Reviews(self)
        self.gate = Gate(self)
        self.runner = Runner(self)
        self.pulls = Pulls(self)
        self.server = TaskServer(self)
        self.asker = Asker(self)
        self.picker = Picker(self)
        self._is_limiting = False

    @property
    def busy(self) -> bool:
        """Whether anything is left that needs neither a person nor the program."""
        return self.sorter.busy or self.server.busy or self.notices.busy or self.listing.busy

    def limit_strangers(self) -> None:
        """Start sorting and trimming what comes. A long first read needs that before `start`."""
        if not self._is_limiting:
            self._is_limiting = True
            trim = partial(strays.keep_trimmed, self.runtime)
            for loop in (self.sorter.follow, self.notices.follow, trim):
                self.runtime.keep_running(loop)

    def start(self) -> None:
        self.stored_policy.save()
        self.limit_strangers()
        self.runtime.spawn(self.server.serve())
        for loop in (
            self.jobs.watch_others,
            self.jobs.watch_deadlines,
            self.listing.keep_current,
            self.listing.let_tasks_lapse,
        ):
            self.runtime.keep_running(loop)

    async def publish(
        self, name: str, description: str | None, skills: tuple[str, ...] | None
    ) -> None:
        """Post the card with the public tasks if it has changed, now and whenever they do."""
        await self.listing.publish(name, description, skills, rename=False)
        self.listing.card_name = name
