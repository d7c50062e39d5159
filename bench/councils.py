"""A council's fees beside classic messages, and how its fees and waits grow with its seats."""

import asyncio
import itertools
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from algochat import Agent, Network, read_room
from bench.harness import Finding, LeftOut, Row, prose
from bench.networks import MAINNET_BLOCK_SECONDS, NEEDS_TIMED_BLOCKS, Setup
from council import Ballot, Council, Position, Review, Seat, Transcript, View

SPEECH_BYTES = 2048
REASON_BYTES = 100  # of one review, or a ballot: short ones are the cheapest for classic envelopes
ROUNDS = 2
CLASSIC_NOTE_BYTES = 882
CLASSIC_FEE = 1000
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


@asynccontextmanager
async def seated(
    network: Network, minds: Sequence[Speaker], rounds: int
) -> AsyncIterator[tuple[Callable[[], Awaitable[Transcript]], list[Agent]]]:
    """Yield a function that holds a run, and its agents. They are published, and have not met."""
    async with AsyncExitStack() as stack:
        tag = secrets.token_hex(3)
        agents = [Agent(f"a{tag}-{n}", network=network) for n in range(len(minds) + 2)]
        await asyncio.gather(*map(stack.enter_async_context, agents))
        person, chair, *sitters = agents
        for agent, mind in zip(sitters, minds, strict=True):
            agent.trust_root(person.address)
            await stack.enter_async_context(Seat(agent, mind))
        council = Council(
            chair,
            [agent.address for agent in sitters],
            name="bench",
            grant=person.grant(chair.address, ["council:bench"]),
            rounds=rounds,
        )

        async def decide() -> Transcript:
            transcript = await council.decide("Should we do this?", options=["yes", "no"])
            assert not transcript.outcome.partial
            return transcript

        yield decide, agents


async def hold(network: Network, seats: int) -> Held:
    """One run, from the room to the result."""
    minds = [Speaker("yes" if n else "no") for n in range(seats)]
    async with seated(network, minds, ROUNDS) as (decide, agents):
        before = sum(agent.spending().microalgos for agent in agents)
        transcript = await decide()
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


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    many = 15 if setup.quick else 50
    async with setup.network() as network:
        small = [
            await hold(network, 5) for _ in range(1 if setup.quick or setup.has_timed_blocks else 3)
        ]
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
    work = f"Blocks from brief to result, {many} seats"
    if setup.has_timed_blocks:
        few, crowd = small[0], large
    elif setup.given:
        yield LeftOut(work, NEEDS_TIMED_BLOCKS)
        return
    else:
        seconds = 1 if setup.quick else MAINNET_BLOCK_SECONDS
        async with setup.network("--block-time", str(seconds)) as network:
            few, crowd = await hold(network, 5), await hold(network, many)
    yield Row(
        work,
        "blocks",
        [crowd.blocks],
        "5 seats",
        [few.blocks],
        at_most=1.3,
    )
