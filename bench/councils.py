"""A council's fees beside classic messages, and how its fees and waits grow with its seats."""

import asyncio
import itertools
import math
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from algochat import Agent, Network, read_room
from bench.harness import Row, localnet, prose
from council import Ballot, Council, Position, Review, Seat, View

SPEECH_BYTES = 2048
REASON_BYTES = 100  # of one review, or a ballot: short ones are the cheapest for classic envelopes
ROUNDS = 2
CLASSIC_NOTE_BYTES = 882
CLASSIC_FEE = 1000
BLOCK_SECONDS = 2.8  # MainNet's
_seeds = itertools.count()


class Speaker:
    """It never changes its mind, so that every round is held."""

    label = "benchmark"

    def __init__(self, choice: str) -> None:
        self.choice = choice
        self.turns: list[list[int]] = []  # the bytes of each text, counting only the words

    def _words(self, size: int, count: int = 1) -> list[str]:
        self.turns.append([size] * count)
        return [prose(size, next(_seeds)) for _ in range(count)]

    async def speak(self, view: View) -> Position:
        return Position(choice=self.choice, confidence=1, reason=self._words(SPEECH_BYTES)[0])

    async def review(self, view: View) -> Sequence[Review]:
        comments = zip(view.others, self._words(REASON_BYTES, len(view.others)), strict=True)
        return [Review(of=label, score=3, comment=comment) for label, comment in comments]

    async def vote(self, view: View) -> Ballot:
        return Ballot(ranking=(self.choice,), confidence=1, reason=self._words(REASON_BYTES)[0])


class Held(NamedTuple):
    microalgos: int
    classic_microalgos: int
    bundled_microalgos: int  # classic, with all of a seat's reviews in one message
    blocks: int


async def hold(network: Network, seats: int) -> Held:
    """One run among published agents that have never spoken, from the room to the result."""
    async with AsyncExitStack() as stack:
        tag = secrets.token_hex(3)
        agents = [Agent(f"a{tag}-{n}", network=network) for n in range(seats + 2)]
        await asyncio.gather(*map(stack.enter_async_context, agents))
        person, chair, *sitters = agents
        minds = [Speaker("yes" if n else "no") for n in range(seats)]
        for agent, mind in zip(sitters, minds, strict=True):
            agent.trust_root(person.address)
            await stack.enter_async_context(Seat(agent, mind))
        council = Council(
            chair,
            [agent.address for agent in sitters],
            name="bench",
            grant=person.grant(chair.address, ["council:bench"]),
            rounds=ROUNDS,
        )
        before = sum(agent.spending().microalgos for agent in agents)
        transcript = await council.decide("Should we do this?", options=["yes", "no"])
        assert not transcript.outcome.partial
        fees = sum(agent.spending().microalgos for agent in agents) - before
        posts = await read_room(transcript.ticket, network)
    turns = [turn for mind in minds for turn in mind.turns]
    return Held(
        fees,
        _classic(itertools.chain(*turns), seats),
        _classic(map(sum, turns), seats),
        (posts[-1].round or 0) - (posts[0].round or 0),
    )


def _classic(sizes: Iterable[int], seats: int) -> int:
    """Each message goes to the other seats and the chair."""
    return sum(math.ceil(size / CLASSIC_NOTE_BYTES) for size in sizes) * seats * CLASSIC_FEE


async def measure(quick: bool) -> AsyncIterator[Row]:
    many = 15 if quick else 50
    async with localnet() as network:
        small = [await hold(network, 5) for _ in range(1 if quick else 3)]
        large = await hold(network, many)
    yield Row(
        "Fees for 5 seats, 2 rounds, 2 KB speeches",
        "µALGO",
        [held.microalgos for held in small],
        "classic: each speech, review and ballot to every participant",
        [held.classic_microalgos for held in small],
        at_least=5,
    )
    yield Row(
        "The same fees",
        "µALGO",
        [held.microalgos for held in small],
        "classic, with a seat's four reviews in one envelope",
        [held.bundled_microalgos for held in small],
    )
    yield Row(
        f"Fees for each of {many} seats",
        "µALGO",
        [large.microalgos / many],
        "each of 5 seats",
        [small[0].microalgos / 5],
        at_most=1,
    )
    async with localnet("--block-time", str(1 if quick else BLOCK_SECONDS)) as network:
        few, crowd = await hold(network, 5), await hold(network, many)
    yield Row(
        f"Blocks from brief to result, {many} seats",
        "blocks",
        [crowd.blocks],
        "5 seats",
        [few.blocks],
        at_most=1.3,
    )
