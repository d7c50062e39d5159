"""One entry in the public log of an AlgoChat 1.6 room, which says what its staff have done.

02 03 previous(32) room id(32) mailbox(32) epoch(4) op(1) name length(1) name policy(1)
      owner(32) admin count(2) admins roster settings

roster    FF FF subject(32) parent room id(32), or else member count(2) members subject(32)
settings  only for the two operations on bots: mode(1) replies(2) seconds(2)
"""

from enum import IntEnum
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple, Self

from algochat.address import base32, encode_address
from algochat.errors import BadData

RECORD = b"\x02\x03"
NO_PARENT = bytes(32)
NO_RECORD = base32(bytes(32))
NOBODY = encode_address(bytes(32))

_MAX_NAME_BYTES, _MAX_ADMINS, _MAX_LISTED_MEMBERS = 64, 16, 256
_NO_LIST = 0xFFFF


class Op(IntEnum):
    """What a record does."""

    CREATE = 1
    RENAME = 2
    SET_POLICY = 3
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


class Joining(IntEnum):
    """How one can become a member."""

    BY_INVITATION = 1
    ON_REQUEST = 2


class BotMode(IntEnum):
    """Which posts a bot is to answer."""

    MENTIONS = 1
    EVERYTHING = 2
    COMMANDS = 3


class Bot(NamedTuple):
    """A bot's settings in one room. It makes at most `replies` posts in any `seconds`."""

    mode: BotMode
    replies: int
    seconds: int


class Record(NamedTuple):
    """An operation on its `subject`. The other fields describe the room as it is afterwards."""

    previous: str  # the transaction id of the record that it follows
    room_id: bytes
    mailbox: str
    epoch: int
    op: Op
    name: str
    joining: Joining
    owner: str
    admins: frozenset[str]
    members: frozenset[str] | None  # only the older form lists them
    subject: str
    parent_id: bytes
    bot: Bot | None

    @classmethod
    def decode(cls, note: bytes) -> Self:
        """Raises BadData."""
        if not note.startswith(RECORD):
            raise BadData("The note is not a room's record")
        try:
            return cls._read(_Fields(note[len(RECORD) :]))
        except ValueError:
            raise BadData("The room's record has a name or a number that is not valid") from None

    @classmethod
    def _read(cls, fields: "_Fields") -> Self:
        previous, room_id, mailbox = base32(fields.take(32)), fields.take(32), fields.address()
        epoch, op = fields.number(4), Op(fields.number(1))
        name, joining = fields.take(fields.number(1)), Joining(fields.number(1))
        owner, admins = fields.address(), fields.addresses(fields.number(2), _MAX_ADMINS)
        count = fields.number(2)
        members = None if count == _NO_LIST else fields.addresses(count, _MAX_LISTED_MEMBERS)
        subject, bot = fields.address(), None
        parent_id = fields.take(32) if members is None else NO_PARENT
        if op in (Op.ADD_BOT, Op.SET_BOT):
            bot = Bot(BotMode(fields.number(1)), fields.number(2), fields.number(2))
        if len(name) > _MAX_NAME_BYTES or (bot and not (all(bot) and members is None)):
            raise ValueError
        if fields.read(1):
            raise BadData("The room's record has bytes left over")
        state = (name.decode(), joining, owner, admins, members)
        return cls(previous, room_id, mailbox, epoch, op, *state, subject, parent_id, bot)


class _Fields(BytesIO):
    """Reads a record's fields in turn."""

    def take(self, size: int) -> bytes:
        if len(field := self.read(size)) < size:
            raise BadData("The room's record is cut short")
        return field

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def address(self) -> str:
        return encode_address(self.take(32))

    def addresses(self, count: int, limit: int) -> frozenset[str]:
        keys = [self.take(32) for _ in range(min(count, limit))]
        if count > limit or any(before >= after for before, after in pairwise(keys)):
            raise BadData("A list in the room's record is too long, or out of order")
        return frozenset(map(encode_address, keys))
