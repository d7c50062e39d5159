"""What a run will cost in fees, worked out before any is paid."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from algochat import BadInput
from council.rules.posts import MAX_REVIEWED, MAX_TURN_BYTES, Brief, Close, Turn, encode, sha256
from council.rules.stages import Plan, agenda

SPEECH_BYTES = 2048
_REASON_BYTES = 400  # of one review, or a ballot
_ENVELOPE_BYTES = 1500  # of an invitation: a channel's key, the ticket and the request


@dataclass(frozen=True)
class Quote:
    """Fees in microalgos, if every round is held and no speech is longer than was said.

    `least_microalgos` is the cost of a run whose seats are brief, and agree at once.
    """

    total_microalgos: int
    least_microalgos: int
    chair_microalgos: int
    seat_microalgos: int  # for each
    setup_microalgos: int  # of the total: the room, invitations and acceptances
    seats: int
    stages: int


async def quote(
    plan: Plan,
    remote_seats: int,
    speech_bytes: int,
    material_microalgos: int,
    fee: Callable[[str | bytes], Awaitable[int]],
) -> Quote:
    """Price a run. `fee` prices one uncompressed post: only the material is compressed."""
    if not 0 < speech_bytes <= MAX_TURN_BYTES:
        message = f"A speech takes from 1 to {MAX_TURN_BYTES:,} bytes"
        raise BadInput("bad_council", message, "Give a length in that range")
    terms, seats = plan.terms, len(plan.members)
    digests = tuple(sha256(str(n)) for n in range(seats))
    turn = len(encode(Turn(after=digests[0], said="", salt=digests[0])))
    brief = Brief(
        **dict(terms),
        room=plan.members[0].address,
        material_sha256=digests[0],
        seats=plan.members,
        grant=plan.grant,
    )
    least = await fee(b"")
    speech, ballot = await fee(bytes(turn + speech_bytes)), await fee(bytes(turn + _REASON_BYTES))
    reviews = await fee(bytes(turn + _REASON_BYTES * min(seats - 1, MAX_REVIEWED)))
    close = await fee(encode(Close(after=digests[0], posts=digests)))
    invitation = await fee(bytes(_ENVELOPE_BYTES + len(plan.grant or "")))
    room = await fee(bytes(60 * seats))
    opening = await fee(encode(brief)) + material_microalgos

    stages = len(agenda(terms.rounds))
    setup = room + remote_seats * (invitation + least)
    chair = room + remote_seats * invitation + opening + stages * close + speech
    seat = 2 * least + (1 + terms.rounds) * speech + reviews + ballot
    shortest = len(agenda(0)) * (seats * least + close) + least
    return Quote(
        total_microalgos=chair + seats * seat + remote_seats * least,
        least_microalgos=room + 2 * remote_seats * least + opening + shortest,
        chair_microalgos=chair,
        seat_microalgos=seat,
        setup_microalgos=setup,
        seats=seats,
        stages=stages,
    )
