"""Wires the parts of a running agent together."""

from algochat.agent.budget import Budget
from algochat.agent.mail.channels import Channels
from algochat.agent.mail.courier import Courier
from algochat.agent.mail.history import History
from algochat.agent.mail.inbox import Inbox
from algochat.agent.mail.intake import Intake
from algochat.agent.mail.outbox import Outbox
from algochat.agent.mail.replies import Replies
from algochat.agent.peers.bulletins import Bulletins
from algochat.agent.peers.classic import ClassicPeers
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.discovery import Discovery
from algochat.agent.rooms.rooms import Rooms
from algochat.agent.session import Session
from algochat.agent.tasks.desk import Declared, Desk


class Parts:
    def __init__(
        self, session: Session, declared: Declared, budget: int | None, max_replies: int
    ) -> None:
        channels = Channels(session)
        self.bulletins = Bulletins(session)
        self.session = session
        self.budget = Budget(session, budget)
        self.contacts = Contacts(session)
        self.outbox = Outbox(session, self.budget)
        self.discovery = Discovery(session, self.bulletins, self.outbox)
        self.classic = ClassicPeers(self)
        self.courier = Courier(
            session, self.outbox, self.discovery, self.classic, channels, self.contacts
        )
        replies = Replies(session, self.courier, self.contacts, max_replies)
        self.history = History(session, replies.send)
        self.inbox = Inbox(session, self.history)
        self._intake = Intake(session, self.contacts, channels, self.classic, self.budget)
        self.rooms = Rooms(session, self.courier, self._intake, self.history)
        self.desk = Desk(self, declared)

    async def catch_up(self) -> None:
        through = await self.session.chain.latest_round()
        await self.session.catch_up(self.session.address, self._intake.absorb_own, through)
        await self.rooms.catch_up(through)

    def start(self) -> None:
        self.session.follow(self.session.address, self._intake.absorb_own)
        self.desk.start()
        for work in (
            self.rooms.accept_invitations(),
            self.session.watch_store(),
        ):
            self.session.spawn(work)
