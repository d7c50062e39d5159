"""A room's posts are sealed as a channel's messages are, under a key that all members hold.

Any member could seal under any other's name, so a post's author is proved by the signatures of its
transactions and by nothing else.

A ticket's `key` is lasting: it gives the address, and seals rosters and the library. In a *stepped*
room, members' posts are sealed under a ratchet beside it.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire import sealed
from algochat.wire.payload import Content, Payload
from algochat.wire.payment import Payment
from algochat.wire.places import room_address
from algochat.wire.ratchet import MAX_STEP, STEP_HEADER, Ratchet, step_of
from algochat.wire.record import Address, Count, Record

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
    # In a stepped room: the key of the first posts that this ticket opens.
    ratchet: Ratchet | None = Field(default=None, repr=False, exclude_if=lambda value: not value)

    @property
    def address(self) -> str:
        return room_address(self.genesis_hash, self.owner, self.key)

    @property
    def seal(self) -> sealed.Seal:
        return sealed.Seal(ROOM_HEADER, self.key)

    def unseal(
        self, payments: Sequence[Payment], accepts: Callable[[Payment], bool] | None = None
    ) -> sealed.Frame:
        """Open the post that these payments carry, checking every signature. Raises BadData.

        `accepts` says whether a payment's key signs for its sender. Without it only its own does.
        """
        body = sealed.join([payment.note for payment in payments])
        route = sealed.Route(self.genesis_hash, payments[0].sender, self.address)
        for payment in payments:
            if (payment.sender, payment.receiver) != route[1:]:
                raise BadData("The post's transactions are not all from one member to the room")
            if not accepts and payment.other_key:
                raise BadData("The post's signer is not its sender, which only the chain can check")
            if not (payment.is_signed(self.genesis_hash) and (not accepts or accepts(payment))):
                raise BadData("The post is not signed by its sender")
        if (step := step_of(body)) is None:
            return self.seal.unseal(route, body)
        if not self.ratchet:
            raise BadData("The ticket opens the room's library, and none of its posts")
        return self.ratchet.at(route.receiver, step).seal(route.receiver).unseal(route, body)

    def with_ratchet(self, ratchet: Ratchet | None) -> Self:
        return self.model_copy(update={"ratchet": ratchet})

    def open(self, proof: Sequence[bytes]) -> Post:
        """Read a post from its signed transactions, with no node. Raises BadData."""
        payments = [Payment.decode(signed) for signed in proof]
        content = Payload.decode(self.unseal(payments).payload).content()
        return Post(payments[0].sender, content)


def is_post(body: bytes) -> bool:
    return body.startswith((ROOM_HEADER, STEP_HEADER))


def make_ticket(owner: str, keys: Identity, genesis_hash: bytes, nonce: bytes) -> Ticket:
    """Derive a room's keys from an epoch of its owner's and a nonce, so that they can be recovered.

    The ratchet is of use only if the room's rosters say that it is stepped.
    """
    key, first = (keys.secret(b"algochat/room/%d" % n + genesis_hash + nonce) for n in (1, 2))
    return Ticket(
        genesis_hash=genesis_hash, owner=owner, key=key, ratchet=Ratchet(step=0, key=first)
    )


class Invitation(Ticket):
    """A ticket, with the keys that the room had before it, oldest first."""

    earlier: tuple[Key, ...] = Field(default=(), max_length=MAX_EPOCHS, repr=False)
    # The ratchet that goes with each of those, up to the last that has one.
    ratchets: tuple[Ratchet | None, ...] = Field(default=(), max_length=MAX_EPOCHS, repr=False)
    # True if the receiver is a member already. `earlier` then starts at the last key that it had.
    moved: bool = False

    @classmethod
    def to(cls, tickets: Sequence[Ticket], *, moved: bool = False) -> Self:
        *earlier, last = tickets
        ratchets = [ticket.ratchet for ticket in earlier]
        while ratchets and not ratchets[-1]:
            ratchets.pop()
        keys = tuple(ticket.key for ticket in earlier)
        return cls(**dict(last), earlier=keys, ratchets=tuple(ratchets), moved=moved)

    @property
    def tickets(self) -> list[Ticket]:
        ratchets = dict(zip(self.earlier, self.ratchets, strict=False)) | {self.key: self.ratchet}
        return [
            Ticket(genesis_hash=self.genesis_hash, owner=self.owner, key=k, ratchet=ratchets.get(k))
            for k in dict.fromkeys((*self.earlier, self.key))
        ]

    def without_ratchets(self) -> Self:
        return self.model_copy(update={"ratchet": None, "ratchets": ()})


class Move(Record):
    """Ends the use of a room's address. The `members` go on under a new key and address.

    The owner derives the new key from `nonce` and its own `epoch`.
    """

    nonce: bytes = Field(min_length=sealed.NONCE_BYTES, max_length=sealed.NONCE_BYTES)
    members: tuple[Address, ...] = Field(max_length=MAX_MEMBERS)
    epoch: Count = 0


class Roster(Record):
    """The owner's post that says whose posts count from here on."""

    members: tuple[Address, ...] = Field(max_length=MAX_MEMBERS)
    move: Move | None = None
    step: int | None = Field(default=None, ge=0, le=MAX_STEP)  # that it begins, in a stepped room
    forward_secret: bool = False  # whether all who have been given the ratchet are protected
