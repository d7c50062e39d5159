"""Answers a message where it was said, and ends threads that would never end by themselves."""

from functools import partial

from algochat.agent.mail.courier import Courier, Options
from algochat.agent.mail.message import Message, Receipt
from algochat.agent.mail.outbox import SEND_SECONDS
from algochat.agent.peers.contacts import Contacts
from algochat.agent.rooms.tickets import load_ticket
from algochat.agent.session import Session
from algochat.errors import SendFailed
from algochat.wire.payload import Content, Payload


class Replies:
    def __init__(self, session: Session, courier: Courier, contacts: Contacts, limit: int) -> None:
        self._session = session
        self._db = session.db
        self._courier = courier
        self._contacts = contacts
        self._limit = limit

    async def send(self, message: Message, content: Content) -> Receipt:
        payload, options = Payload.of(content, message.txid), Options(compress=True)
        self._count(message)
        if message.room:
            post = partial(self._courier.post, load_ticket(self._db, message.room))
        else:
            peer = message.receiver if message.sender == self._session.address else message.sender
            self._contacts.expect(peer, renew=False)
            post = partial(self._courier.send, peer)
        # A handler has nobody to try again for it, so it rides out a short outage.
        return await self._session.persist(partial(post, payload, options), SEND_SECONDS)

    def _count(self, message: Message) -> None:
        thread = self._db.value("SELECT thread FROM messages WHERE txid = ?", message.txid)
        replies = self._db.value(
            "INSERT INTO threads VALUES (?, 1)"
            " ON CONFLICT DO UPDATE SET replies = replies + 1 RETURNING replies",
            thread or message.txid,
        )
        if replies > self._limit:
            raise SendFailed(
                "reply_limit",
                f"This agent has already replied {self._limit} times in this thread",
                "Start a new thread with `send`, or raise `max_replies`",
            )
