"""An account that writes and reads as upstream's Python client does."""

import os
from contextlib import suppress
from typing import NamedTuple

from . import discovery, envelope, sessions
from .chain import Chain
from .discovery import Refusal
from .keys import Keys
from .record import INVITATION, Op
from .room import Room
from .text import as_bytes, read_direct, reply

MAILBOX_MICROALGOS = 100_000
ECHO_CHARACTERS = 500  # so that the reply fits in a note, however JSON escapes it


class Message(NamedTuple):
    """`form` is the note's first two bytes in hex, such as "0205" for a session's message."""

    txid: str
    sender: str
    receiver: str
    form: str
    plaintext: str
    text: str
    reply_to: str | None
    preview: str | None


class CurrentClient:
    """It reads everything from the chain on each call, so a new one with the seed is a restart.

    `psks` holds pre-shared keys by address. `trust` is passed to `discovery.keys_to_write_to`.
    Whatever sends returns the id of its last transaction, once that is confirmed.
    """

    def __init__(self, net, seed=None, *, falcon=False, **trust):
        self.keys = Keys(seed or os.urandom(32), falcon=falcon)
        self.address, self.psks, self.trust = self.keys.address, {}, trust
        self._chain = Chain(net)

    @classmethod
    async def new(cls, net, seed=None, *, publish=True, **options):
        """A client with 10 ALGO that has announced its keys."""
        client = cls(net, seed, **options)
        await net.fund(client.address, 10_000_000)
        if publish:
            await client.publish()
        return client

    async def pay(self, to, *notes, amount=0):
        """Send any notes, as one group."""
        return (await self._chain.pay(self.keys, to, notes or [b""], amount))[-1]

    async def history(self, address=None):
        return await self._chain.history(address or self.address)

    async def repeat(self, txid):
        """Send the note of one of this account's payments again, in a new transaction."""
        [txn] = [txn for txn in await self.history() if txn.txid == txid]
        return await self.pay(txn.receiver, txn.note)

    async def publish(self, *sizes):
        """Post the announcements of these sizes, in order. A Falcon account cannot sign its own."""
        notes = discovery.announcements(self.keys)
        sizes = sizes or ((1189, 164) if self.keys.falcon else (1253, 96))
        return await self.pay(self.address, *(notes[size] for size in sizes))

    async def discover(self, address):
        """What each library finds as an address's X25519 key, by the names in `READERS`."""
        history = await self.history(address)
        return {name: find(address, history) for name, find in discovery.READERS.items()}

    async def session(self, to, *, fresh=False, pay=True):
        """The newest session to an address if its keys still hold, or else a new one."""
        x, ek = discovery.keys_to_write_to(to, await self.history(to), **self.trust)
        known, _ = sessions.read(self.keys, await self.history())
        ours = [session for key, session in known.items() if key[:2] == (self.address, to)]
        if ours and ours[-1].joins(self.keys.x, x, ek) and not fresh:
            return ours[-1]
        session = sessions.start(self.keys, x, ek)
        if pay:
            await self.pay(to, session.note)
        return session

    async def send(self, to, text, *, session=None, amount=0):
        """Send text or bytes as they are, after a handshake if one is needed."""
        session = session or await self.session(to)
        return await self.pay(to, session.seal(as_bytes(text)), amount=amount)

    async def reply(self, message, text):
        return await self.send(message.sender, reply(text, message.txid, message.text))

    async def send_classic(self, to, text, *, version=2, counter=0, amount=0):
        """Send an envelope, under the pre-shared key if `psks` has one for the address."""
        if not (found := discovery.python(to, await self.history(to))):
            raise Refusal(f"{to} has no X25519 key")
        options = {"version": version, "psk": self.psks.get(to), "counter": counter}
        note = envelope.seal(self.keys, found.key, as_bytes(text), **options)
        return await self.pay(to, note, amount=amount)

    async def messages(self):
        """Mail in both directions, in chain order. As upstream does, it shows a repeated note."""
        history, found = await self.history(), []
        _, opened = sessions.read(self.keys, history)
        for txn in history:
            peer = txn.receiver if txn.sender == self.address else txn.sender
            with suppress(ValueError):
                if txn.note.startswith(sessions.MESSAGE) and txn in opened:
                    plaintext = opened[txn].decode()
                else:
                    plaintext = envelope.unseal(self.keys, txn.note, self.psks.get(peer)).decode()
                if content := read_direct(plaintext):
                    route = (txn.txid, txn.sender, txn.receiver, txn.note[:2].hex())
                    found.append(Message(*route, plaintext, *content[:3]))
        return found

    async def inbox(self):
        return [message for message in await self.messages() if message.receiver == self.address]

    async def sent(self):
        return [message for message in await self.messages() if message.sender == self.address]

    async def echo(self):
        """One step of upstream's bot: answer all unanswered mail, and return what was answered.

        It has no limit. It ignores classic envelopes, empty text, its rooms' bots, and accounts
        that it cannot write to.
        """
        done, answered = {message.reply_to for message in await self.sent()}, []
        bots = {bot for room in await self.rooms() for bot in (await room.state()).bots}
        for message in await self.inbox():
            wanted = message.text and message.form == sessions.MESSAGE.hex()
            if wanted and message.txid not in done and message.sender not in {self.address, *bots}:
                with suppress(Refusal):
                    await self.reply(message, message.text[:ECHO_CHARACTERS])
                    answered.append(message)
        return answered

    async def create_room(self, name="team", *, policy=INVITATION, parent=None, **options):
        """A new room, or a channel of `parent`. `options` are those of `Room.do`."""
        room = Room(self, os.urandom(32), Keys(os.urandom(32)).address, parent)
        await self.pay(room.mailbox, amount=MAILBOX_MICROALGOS)
        await room.do(Op.CREATE, name=name, policy=policy, **options)
        return room

    async def deliveries(self):
        """Each key delivery sent or received, valid or not, as (transaction, delivery)."""
        found = []
        for txn, plaintext in sessions.read(self.keys, await self.history())[1].items():
            if txn.note.startswith(sessions.DELIVERY):
                with suppress(ValueError):
                    found.append((txn, sessions.Delivery.decode(plaintext)))
        return found

    async def rooms(self):
        """The rooms and then the channels that a valid delivery has named."""
        named = dict.fromkeys((d.room_id, d.mailbox) for _, d in await self.deliveries())
        rooms = [room for at in named if await (room := Room(self, *at)).keys()]
        channels = [Room(self, *at, parent) for parent in rooms for at in named]
        return rooms + [channel for channel in channels if await channel.keys()]
