"""A room's posts are sealed as a channel's messages are, under a key that all members hold.

Any member could seal under any other's name, so a post's author is proved by the signatures of its
transactions and by nothing else.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire import sealed
from algochat.wire.payload import Content, Payload
from algochat.wire.payment import Payment
from algochat.wire.places import room_address
from algochat.wire.record import Address, Record

MAX_MEMBERS = 1000
MAX_EPOCHS = 1000  # keys that one room may go through, each with an address of its own
ROOM_HEADER = b"R"

Key = Annotated[bytes, Field(min_length=32, max_length=32)]


class Post(NamedTuple):
    """A post whose signatures have been checked."""

    sender: str
    content: Content


class Ticket(Record):
    """All that it takes to read a room. Treat it as a secret."""

    model_config = Record.model_config | {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    genesis_hash: bytes = Field(min_length=32, max_length=32)
    owner: Address
    key: Key = Field(repr=False)

    @property
    def address(self) -> str:
        return room_address(self.genesis_hash, self.owner, self.key)

    @property
    def seal(self) -> sealed.Seal:
        return sealed.Seal(ROOM_HEADER, self.key)

    def unseal(self, payments: Sequence[Payment]) -> sealed.Frame:
        """Open the post that these payments carry, checking every signature. Raises BadData."""
        body = sealed.join([payment.note for payment in payments])
        route = sealed.Route(self.genesis_hash, payments[0].sender, self.address)
        for payment in payments:
            if (payment.sender, payment.receiver) != route[1:]:
                raise BadData("The post's transactions are not all from one member to the room")
            if not payment.is_authentic(self.genesis_hash):
                raise BadData("The post is not signed by its sender")
        return self.seal.unseal(route, body)

    def open(self, proof: Sequence[bytes]) -> Post:
        """Read a post from its signed transactions, with no node. Raises BadData."""
        payments = [Payment.decode(signed) for signed in proof]
        content = Payload.decode(self.unseal(payments).payload).content()
        return Post(payments[0].sender, content)


def make_ticket(owner: Identity, genesis_hash: bytes, nonce: bytes) -> Ticket:
    """Derive a room's key from the nonce of its first post, so the owner's seed can recover it."""
    key = owner.secret(b"algochat/room/1" + genesis_hash + nonce)
    return Ticket(genesis_hash=genesis_hash, owner=owner.address, key=key)


class Invitation(Ticket):
    """A ticket, with the keys that the room had before it, oldest first."""

    earlier: tuple[Key, ...] = Field(default=(), max_length=MAX_EPOCHS, repr=False)
    # True if the receiver is a member already. `earlier` then starts at the last key that it had.
    moved: bool = False

    @classmethod
    def to(cls, tickets: Sequence[Ticket], *, moved: bool = False) -> Self:
        earlier = tuple(ticket.key for ticket in tickets[:-1])
        return cls(**dict(tickets[-1]), earlier=earlier, moved=moved)

    @property
    def tickets(self) -> list[Ticket]:
        keys = dict.fromkeys((*self.earlier, self.key))
        return [Ticket(genesis_hash=self.genesis_hash, owner=self.owner, key=key) for key in keys]


class Move(Record):
    """Ends the use of a room's address. The `members` go on under a new key and address.

    The owner derives the new key from `nonce`.
    """

    nonce: bytes = Field(min_length=sealed.NONCE_BYTES, max_length=sealed.NONCE_BYTES)
    members: tuple[Address, ...] = Field(max_length=MAX_MEMBERS)


class Roster(Record):
    """The owner's post that says whose posts count from here on."""

    members: tuple[Address, ...] = Field(max_length=MAX_MEMBERS)
    move: Move | None = None
