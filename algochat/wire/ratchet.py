"""A room's ratchet: a key that steps forward as rounds pass, and cannot be stepped back.

    post  'S' step(4)

Stepping needs no message, so a member that has been away catches up alone. Whoever is given one
step reads from there on, and whoever deletes a step can no longer read what came before the next.
"""

from typing import Self

from pydantic import Field

from algochat.address import decode_address
from algochat.errors import BadData
from algochat.identity import kdf
from algochat.wire.epoch import LANDING_ROUNDS
from algochat.wire.record import Record
from algochat.wire.sealed import Seal

STEPS_PROTOCOL = "room/2"  # on the card of an agent that reads 'S'
STEP_ROUNDS = 1000
# A roster's step is this far above the present one: past any that is reached before it lands.
ROSTER_STEPS = LANDING_ROUNDS // STEP_ROUNDS + 1
MAX_STEPS_AT_ONCE = 100_000  # about nine years of rounds, and half a second of work
MAX_STEP = 2**32 - 1
STEP_HEADER = b"S"
HEADER_BYTES = len(STEP_HEADER) + 4


class Ratchet(Record):
    """The key of one step at a room's address."""

    step: int = Field(ge=0, le=MAX_STEP)
    key: bytes = Field(min_length=32, max_length=32, repr=False)

    model_config = Record.model_config | {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    def at(self, address: str, step: int) -> Self:
        """The key of this step or a later one. Raises BadData."""
        if step < self.step:
            raise BadData("The post is older than this key of the room")
        if step - self.step > MAX_STEPS_AT_ONCE or step > MAX_STEP:
            raise BadData("The post is too far ahead of this key of the room")
        key, salt = self.key, decode_address(address)
        for _ in range(step - self.step):
            key = kdf(key, salt, b"algochat/room/2/next")
        return self if step == self.step else type(self)(step=step, key=key)

    def seal(self, address: str) -> Seal:
        key = kdf(self.key, decode_address(address), b"algochat/room/2/post")
        return Seal(STEP_HEADER + self.step.to_bytes(4), key)


def step_of(body: bytes) -> int | None:
    """The step that a post names, or None if it is under the room's lasting key."""
    return (
        int.from_bytes(body[len(STEP_HEADER) : HEADER_BYTES])
        if body.startswith(STEP_HEADER)
        else None
    )
