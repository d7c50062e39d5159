"""Wires the parts of a running agent together."""

from algochat.agent.classic.sealing import ClassicSealer
from algochat.agent.core.event_log import EventLog
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.cards import Cards
from algochat.agent.memory.keeper import Keeper
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.outbox.budget import Budget, Limits
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving.history import History
from algochat.agent.receiving.inbox import Inbox
from algochat.agent.receiving.receiver import Receiver
from algochat.agent.rooms.membership import Membership
from algochat.agent.rooms.rooms import Rooms
from algochat.agent.sending.channels import Channels
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Sender
from algochat.agent.tasks.desk import Declared, Desk
from algochat.errors import NodeUnavailable


class Parts:
    def __init__(
        self, runtime: Runtime, declared: Declared, limits: Limits, max_replies: int
    ) -> None:
        self.runtime = runtime
        self.events = EventLog(runtime)
        self.homes = OtherHomes(runtime)
        self.budget = Budget(runtime, limits)
        self.outbox = Outbox(self)
        self.signers = Signers(runtime)
        self.contacts = Contacts(runtime)
        self.bulletins = Bulletins(runtime)
        self.discovery = Cards(runtime, self.bulletins, self.outbox)
        self.classic = ClassicSealer(self)
        self.channels = Channels(runtime)
        self.sender = Sender(self)
        self.replies = Replies(self, max_replies)
        self.history = History(runtime, self.replies.send)
        self.inbox = Inbox(self)
        self.receiver = Receiver(self)
        self.rooms = Rooms(self)
        self.membership = Membership(self)
        self.desk = Desk(self, declared)
        self.memory = Keeper(self)

    @property
    def busy(self) -> bool:
        return self.sender.busy or self.outbox.busy or self.inbox.busy or self.desk.busy

    async def catch_up(self) -> None:
        through = await self.homes.end_of_chain()
        await self.memory.assets.read_missed(through)
        try:
            await self.receiver.catch_up(through)
        except NodeUnavailable as error:
            if error.code != "history_gap" or not await self.homes.skip_gap_if_new():
                raise
            await self.receiver.catch_up(through)
        await self._deliver(through)
        if await self.signers.wait_for_slow():
            await self._deliver(through)
            await self.rooms.release_unchecked()

    async def _deliver(self, through: int) -> None:
        await self.receiver.tidy()
        await self.classic.settling.contacts()
        await self.rooms.catch_up(through)

    def start(self, *, announcer: bool) -> None:
        self.runtime.follow(self.receiver.catch_up)
        self.desk.start()
        self.memory.start()
        for loop in (
            self.receiver.keep_tidy,
            self.receiver.watch_node,
            self.classic.watch,
            self.rooms.accept_invitations,
            self.runtime.watch_store,
        ):
            self.runtime.keep_running(loop)
        if announcer:
            self.runtime.keep_running(self.classic.announcer.keep)
