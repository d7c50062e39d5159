"""Signs and sends the two kinds of group that can give an account away."""

from collections.abc import Sequence
from typing import NamedTuple

from algochat.address import decode_address
from algochat.chain.algod import Params
from algochat.chain.connection import Chain
from algochat.chain.settle import Settlement, SignedGroup
from algochat.identity import Identity
from algochat.wire.payment import Transfer, grouped, payment_fields, window

_EXTRA_BYTES = 120  # what a signer, a rekeying and a closing add to a payment
_ROUNDS = 50  # in which it can land, so that a failure is soon known


class Step(NamedTuple):
    """A payment of nothing, which may rekey its sender's account or close it."""

    sender: Identity
    receiver: str
    note: bytes = b""
    rekey_to: str | None = None
    close_to: str | None = None

    def fee(self, params: Params) -> int:
        tariff = params.tariff
        return tariff.fee(len(self.note) + (_EXTRA_BYTES if tariff.fee_per_byte else 0))


def valid_rounds(params: Params) -> tuple[int, int]:
    """The first and last rounds in which a group that is sent with these can land."""
    return window(params.last_round, _ROUNDS)


async def send(chain: Chain, steps: Sequence[Step], params: Params) -> int:
    """Send them as one group, and return its round. Raises SendFailed.

    It is not stored, so that no later start can send what a person is no longer there to see.
    """
    members, valid = [], valid_rounds(params)
    for step in steps:
        transfer = Transfer(step.receiver, step.note, step.fee(params))
        [fields] = payment_fields(step.sender.address, [transfer], chain.genesis, *valid)
        given = {"rekey": step.rekey_to, "close": step.close_to}
        members.append(fields | {name: decode_address(to) for name, to in given.items() if to})
    group = [each.sign(step.sender) for each, step in zip(grouped(members), steps, strict=True)]
    return await Settlement(chain, SignedGroup.of(group), fresh=True).run()
