"""The bytes of a record in a room's log."""

from enum import IntEnum
from typing import NamedTuple

from algosdk.encoding import encode_address

from .keys import cut, raw, txid_of

RECORD = b"\x02\x03"
NO_PARENT = bytes(32)
NOBODY, NO_HEAD = encode_address(bytes(32)), txid_of(bytes(32))
INVITATION, ON_REQUEST = 1, 2


class Op(IntEnum):
    CREATE = 1
    RENAME = 2
    POLICY = 3
    APPOINT = 4
    DISMISS = 5
    TRANSFER = 6
    ADD = 7
    REQUEST = 8
    ACCEPT = 9
    DECLINE = 10
    REMOVE = 11
    REKEY = 12
    ADD_BOT = 13
    SET_BOT = 14


class BotSettings(NamedTuple):
    """Mode 1 answers mentions and replies, 2 everything, and 3 commands."""

    mode: int = 1
    replies: int = 5
    seconds: int = 60


class Record(NamedTuple):
    """`members` is None in the current form, and `bot` is None except in ops 13 and 14."""

    previous: str
    room_id: bytes
    mailbox: str
    epoch: int
    op: int
    name: str
    policy: int
    owner: str
    admins: tuple[str, ...] = ()
    members: tuple[str, ...] | None = None
    subject: str = NOBODY
    parent_id: bytes = NO_PARENT
    bot: BotSettings | None = None

    def encode(self):
        """Writes whatever the fields hold, valid or not."""
        name = self.name.encode()
        note = RECORD + raw(self.previous) + self.room_id + raw(self.mailbox)
        note += self.epoch.to_bytes(4) + bytes([self.op, len(name)]) + name
        note += bytes([self.policy]) + raw(self.owner) + _encode_list(self.admins)
        if self.members is None:
            note += b"\xff\xff" + raw(self.subject) + self.parent_id
        else:
            note += _encode_list(self.members) + raw(self.subject)
        if self.bot:
            mode, replies, seconds = self.bot
            note += bytes([mode]) + replies.to_bytes(2) + seconds.to_bytes(2)
        return note

    @classmethod
    def decode(cls, note):
        kind, previous, room_id, mailbox, epoch, [op], [size], rest = cut(
            note, 2, 32, 32, 32, 4, 1, 1
        )
        name, [policy], owner, rest = cut(rest, size, 1, 32)
        admins, rest = _decode_list(rest, 16)
        members, parent_id, bot = None, NO_PARENT, None
        if rest.startswith(b"\xff\xff"):
            _, subject, parent_id, rest = cut(rest, 2, 32, 32)
        else:
            members, rest = _decode_list(rest, 256)
            subject, rest = cut(rest, 32)
        if op in (Op.ADD_BOT, Op.SET_BOT):
            *numbers, rest = cut(rest, 1, 2, 2)
            bot = BotSettings(*map(int.from_bytes, numbers))
            if members is not None or bot.mode > 3 or not all(bot):
                raise ValueError("the bot's settings are not valid")
        if kind != RECORD or size > 64 or policy not in (INVITATION, ON_REQUEST) or rest:
            raise ValueError("the note is not a record")
        return cls(
            previous=txid_of(previous),
            room_id=room_id,
            mailbox=encode_address(mailbox),
            epoch=int.from_bytes(epoch),
            op=Op(op),
            name=name.decode(),
            policy=policy,
            owner=encode_address(owner),
            admins=admins,
            members=members,
            subject=encode_address(subject),
            parent_id=parent_id,
            bot=bot,
        )


def ascending(addresses):
    """In the order of their bytes, which is not that of their text."""
    return tuple(sorted(addresses, key=raw))


def _encode_list(addresses):
    return len(addresses).to_bytes(2) + b"".join(map(raw, addresses))


def _decode_list(data, limit):
    count, data = cut(data, 2)
    *entries, rest = cut(data, *[32] * int.from_bytes(count))
    if len(entries) > limit or entries != sorted(set(entries)):
        raise ValueError("the list is too long or out of order")
    return tuple(map(encode_address, entries)), rest
