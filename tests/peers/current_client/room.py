"""One client's handle on a room or a channel."""

import os

from . import posts
from .record import NOBODY, BotSettings, Op
from .room_log import JOINS, NEW_EPOCH, Log, draft
from .sessions import DELIVERY, Delivery
from .text import as_bytes


class Room:
    """Each call reads the chain afresh. Only `made_keys`, by epoch, is kept in memory.

    Nothing here stops a client from breaking a rule: the log rejects what it should.
    """

    def __init__(self, client, room_id, mailbox, parent=None):
        self.client, self.id, self.mailbox, self.parent = client, room_id, mailbox, parent
        self.made_keys = {}

    def seen_by(self, client):
        """Another client's handle, as if it had been told the id and the mailbox."""
        return Room(client, self.id, self.mailbox, self.parent and self.parent.seen_by(client))

    async def log(self):
        return (await self._read())[0]

    async def state(self):
        return (await self.log()).state

    async def keys(self):
        """The room's keys by epoch: those made here, and the first valid delivery of others."""
        log, keys = await self.log(), dict(self.made_keys)
        for txn, delivery in await self.client.deliveries():
            if log.vouches_for(delivery, txn.sender, txn.receiver):
                keys.setdefault(delivery.epoch, delivery.key)
        return keys

    async def posts(self):
        keys = await self.keys()
        log, history = await self._read()
        return posts.read(log, keys, history)

    async def post(self, text, **fields):
        """Post text, bytes or a `frame`. `fields` replace those that `posts.seal` is given."""
        log, history = await self._read()
        epoch = fields.get("epoch", log.state.epoch)
        usual = {
            "sender": self.client.address,
            "room_id": self.id,
            "key": fields.get("key") or await self._key(epoch),
            "epoch": epoch,
            "counter": posts.next_counter(history, self.client.address, self.id, epoch),
        }
        return await self.client.pay(self.mailbox, posts.seal(as_bytes(text), **usual | fields))

    async def add(self, address, **options):
        return await self.do(Op.ADD, address, **options)

    async def add_bot(self, address, mode=1, replies=5, seconds=60, **options):
        bot = BotSettings(mode, replies, seconds)
        return await self.do(Op.ADD_BOT, address, bot=bot, **options)

    async def remove(self, address, **options):
        return await self.do(Op.REMOVE, address, **options)

    async def rekey(self, **options):
        return await self.do(Op.REKEY, **options)

    async def do(self, op, subject=NOBODY, *, deliver=True, older_form=False, **fields):
        """Post a record and return its id. If it is accepted, send the keys that it calls for.

        `fields` replace the `Record`'s: `name` for a rename, `policy`, `bot`, or any wrong value.
        """
        asked = {name: fields[name] for name in ("name", "policy", "bot") if name in fields}
        if op == Op.CREATE:
            asked["owner"] = self.client.address
        record = draft(await self.state(), op, subject, older_form=older_form, **asked)
        txid = await self.client.pay(self.mailbox, record._replace(**fields).encode())
        if entry := (await self.log()).accepted.get(txid):
            owed = {subject} if op in JOINS else set()
            if op in (Op.CREATE, *NEW_EPOCH):
                self.made_keys[entry.after.epoch] = os.urandom(32)
                owed = entry.after.members - {self.client.address}
            for member in sorted(owed) if deliver else ():
                await self.deliver(member, txid)
        return txid

    async def deliver(self, member, record, *, legacy_action=None, session=None, **fields):
        """Send the key of a record's epoch, citing it. `fields` replace the `Delivery`'s."""
        log = await self.log()
        state = log.accepted[record].after if record in log.accepted else log.state
        key = fields.get("key") or await self._key(state.epoch)
        delivery = Delivery(state.epoch, self.id, self.mailbox, key, record)._replace(**fields)
        if legacy_action:
            delivery = delivery._replace(action=legacy_action, record=None)
        session = session or await self.client.session(member)
        return await self.client.pay(member, session.seal(delivery.encode(), kind=DELIVERY))

    async def _key(self, epoch):
        if key := self.made_keys.get(epoch) or (await self.keys()).get(epoch):
            return key
        raise LookupError(f"this client has no key for epoch {epoch}; pass one as key=")

    async def _read(self):
        history = await self.client.history(self.mailbox)
        parent = self.parent and await self.parent.log()
        return Log(self.id, self.mailbox, history, parent), history
