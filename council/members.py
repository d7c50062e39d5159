"""Turns the seats that a caller lists into members with addresses, and reports refusals."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from algochat import Agent, AlgoChatError, BadInput, Card, Refused
from council.mind import Mind
from council.rules.posts import MAX_SEATS, Member, build

T = TypeVar("T")

UNKNOWN_MIND = "unknown"  # until a remote seat accepts


@dataclass(frozen=True)
class LocalSeat:
    """A mind in the chair's process. It signs with a key of its own, derived from the chair's."""

    name: str
    mind: Mind
    _: KW_ONLY
    weight: int = 1
    veto: bool = False


@dataclass(frozen=True)
class RemoteSeat:
    """An agent elsewhere: an address or a contact, or else `count` agents that have `skill`.

    Anyone can claim a skill, and a seat reads the material. So only the chair's contacts are
    taken, unless `strangers` is set.
    """

    address: str | None = None
    _: KW_ONLY
    skill: str | None = None
    count: int = 1
    strangers: bool = False
    weight: int = 1
    veto: bool = False

    def __post_init__(self) -> None:
        if (self.address is None) == (self.skill is None) or (self.address and self.count != 1):
            message = "A remote seat has an address, or a skill and a count"
            raise BadInput("bad_council", message, "Give one or the other")


def local_agent(chair: Agent, council: str, seat: LocalSeat) -> Agent:
    return chair.derive(seat.name, f"council/{council}/{seat.name.lower()}", publish=False)


async def find_members(
    chair: Agent, council: str, seats: Sequence[LocalSeat | RemoteSeat]
) -> tuple[Member, ...]:
    """Look every seat up. This pays nothing. Raises BadInput."""
    wanted = sum(seat.count if isinstance(seat, RemoteSeat) else 1 for seat in seats)
    if not 0 < wanted <= MAX_SEATS:
        message = f"A council has 1 to {MAX_SEATS} seats, and this has {wanted}"
        raise BadInput("bad_council", message, "Correct the list of seats")
    named = await all_or_none(
        {
            seat.address: _card(chair, seat.address)
            for seat in seats
            if isinstance(seat, RemoteSeat) and seat.address
        }
    )
    taken = {card.address for card in named.values()}
    found: list[tuple[LocalSeat | RemoteSeat, str, str]] = []
    for seat in seats:
        if isinstance(seat, LocalSeat):
            found.append((seat, local_agent(chair, council, seat).address, seat.name))
            continue
        cards = [named[seat.address]] if seat.address else await _skilled(chair, seat, taken)
        taken |= {card.address for card in cards}
        found += [(seat, card.address, card.name) for card in cards]

    addresses = {address for _, address, _ in found} - {chair.address}
    if len(addresses) < len(found):
        message = "A seat is listed twice, or is the chair"
        raise BadInput("bad_council", message, "Correct the list of seats")
    claims = Counter([*addresses, *(name for _, _, name in found)])
    return tuple(
        build(
            Member,
            address=address,
            name=name if name and claims[name] == 1 else address,
            mind=seat.mind.label if isinstance(seat, LocalSeat) else UNKNOWN_MIND,
            weight=seat.weight,
            veto=seat.veto,
        )
        for seat, address, name in found
    )


async def check_present(
    chair: Agent, council: str, seats: Sequence[LocalSeat | RemoteSeat], members: Sequence[Member]
) -> None:
    """Raises BadInput unless each member of an earlier run is still local, or can be reached."""
    local = {local_agent(chair, council, s).address for s in seats if isinstance(s, LocalSeat)}

    async def check(address: str) -> None:
        if address not in local and await chair.card(address) is None:
            message = "It sat in the earlier run, and is neither a local seat now nor published"
            raise BadInput("bad_council", message, "Put it back, or start a new run")

    await all_or_none({member.name: check(member.address) for member in members})


async def all_or_none(attempts: Mapping[str, Awaitable[T]]) -> dict[str, T]:
    """Await each seat's attempt. If any fail, raise one error that names them all."""
    results = await asyncio.gather(*attempts.values(), return_exceptions=True)
    answers: dict[str, T] = {}
    refusals: dict[str, AlgoChatError] = {}
    for name, result in zip(attempts, results, strict=True):
        if isinstance(result, AlgoChatError):
            refusals[name] = result
        elif isinstance(result, BaseException):
            raise result
        else:
            answers[name] = result
    if refusals:
        raise refusal(refusals)
    return answers


def refusal(errors: Mapping[str, AlgoChatError]) -> AlgoChatError:
    """Join the seats' errors into one. It has the first one's class, which sets the exit status."""
    message = f"Not every seat will sit. {_by_seat({n: e.message for n, e in errors.items()})}"
    fixes = {name: error.fix for name, error in errors.items()}
    fix = _by_seat(fixes) if len(set(fixes.values())) > 1 else next(iter(fixes.values()))
    return _class_like(next(iter(errors.values())))("seat_refused", message, fix)


def _class_like(error: AlgoChatError) -> type[AlgoChatError]:
    """The error's class, or else its nearest base, that takes a code, a message and a fix."""
    classes = (cls for cls in type(error).mro() if issubclass(cls, AlgoChatError))
    usual = (AlgoChatError.__init__, Refused.__init__)
    return next(cls for cls in classes if cls.__init__ in usual)


def _by_seat(texts: Mapping[str, str]) -> str:
    """Write "ann, ben: text; cat: text", grouping the seats whose texts are the same."""
    seats: dict[str, list[str]] = {}
    for name, text in texts.items():
        seats.setdefault(text, []).append(name)
    return "; ".join(f"{', '.join(names)}: {text}" for text, names in seats.items())


async def _card(chair: Agent, who: str) -> Card:
    if (card := await chair.card(who)) is None:
        raise BadInput("bad_council", "It has published no card", "Start it, or leave it out")
    return card


async def _skilled(chair: Agent, seat: RemoteSeat, taken: set[str]) -> list[Card]:
    """Find agents with the skill. Contacts are read one by one, so strangers cannot bury them."""
    skill = str(seat.skill).strip().lower()
    known = await asyncio.gather(*map(chair.card, chair.contacts()))
    cards = [card for card in known if card and skill in card.skills]
    listed = await chair.find(skill=skill, limit=2 * MAX_SEATS)
    passed_over = {card.address for card in listed} - set(chair.contacts())
    by_address = {card.address: card for card in (*cards, *(listed if seat.strangers else ()))}
    free = [card for address, card in by_address.items() if address not in taken]
    if len(free) >= seat.count:
        return free[: seat.count]
    message = f"Found {len(free)} of the {seat.count} agents wanted with the skill {skill!r}"
    fix = "Start more with `algochat serve`, or lower the count"
    if passed_over and not seat.strangers:
        message += f", and passed over {len(passed_over)} that are not contacts"
        fix = "Make contacts of those you trust with the material, or set strangers = true"
    raise BadInput("bad_council", message, fix)
