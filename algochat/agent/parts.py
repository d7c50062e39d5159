"""Wires the parts of a running agent together."""

from algochat.agent.budget import Budget, Limits
from algochat.agent.homes import OtherHomes
from algochat.agent.mail.channels import Channels
from algochat.agent.mail.courier import Courier
from algochat.agent.mail.history import History
from algochat.agent.mail.inbox import Inbox
from algochat.agent.mail.intake import Intake
from algochat.agent.mail.outbox import Outbox
from algochat.agent.mail.replies import Replies
from algochat.agent.memory.keeper import Keeper
from algochat.agent.peers.bulletins import Bulletins
from algochat.agent.peers.classic import ClassicPeers
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.discovery import Discovery
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.hosting import Hosting
from algochat.agent.rooms.rooms import Rooms
from algochat.agent.session import Session
from algochat.agent.tasks.desk import Declared, Desk
from algochat.errors import NodeUnavailable


class Parts:
    def __init__(
        self, session: Session, declared: Declared, limits: Limits, max_replies: int
    ) -> None:
        self.session = session
        self.homes = OtherHomes(session)
        self.budget = Budget(session, limits)
        self.outbox = Outbox(self)
        self.signers = Signers(session)
        self.contacts = Contacts(session)
        self.bulletins = Bulletins(session)
        self.discovery = Discovery(session, self.bulletins, self.outbox)
        self.classic = ClassicPeers(self)
        self.channels = Channels(session)
        self.courier = Courier(self)
        self.replies = Replies(self, max_replies)
        self.history = History(session, self.replies.send)
        self.inbox = Inbox(self)
        self.intake = Intake(self)
        self.rooms = Rooms(self)
        self.hosting = Hosting(self)
        self.desk = Desk(self, declared)
        self.memory = Keeper(self)

    @property
    def busy(self) -> bool:
        return self.courier.busy or self.outbox.busy or self.inbox.busy or self.desk.busy

    async def catch_up(self) -> None:
        through = await self.homes.end_of_chain()
        await self.memory.assets.read_missed(through)
        try:
            await self.intake.catch_up(through)
        except NodeUnavailable as error:
            if error.code != "history_gap" or not await self.homes.skip_gap_if_new():
                raise
            await self.intake.catch_up(through)
        await self._deliver(through)
        if await self.signers.wait_for_slow():
            await self._deliver(through)
            await self.rooms.release_unchecked()

    async def _deliver(self, through: int) -> None:
        await self.intake.tidy()
        await self.classic.settling.contacts()
        await self.rooms.catch_up(through)

    def start(self, *, findable: bool) -> None:
        self.session.follow(self.intake.catch_up)
        self.desk.start()
        self.memory.start()
        for loop in (
            self.intake.keep_tidy,
            self.intake.watch_node,
            self.classic.watch,
            self.rooms.accept_invitations,
            self.session.watch_store,
        ):
            self.session.keep_running(loop)
        if findable:
            self.session.keep_running(self.classic.findable.keep)
