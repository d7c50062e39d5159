"""What the measurements share: their findings, clocks, real text and a localnet of its own."""

import asyncio
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from algochat import Agent, Identity, Network
from algochat.chain.network import NetworkLike

ALGOCHAT = Path(sys.executable).with_name("algochat")


@dataclass(frozen=True)
class Row:
    """Our samples beside a peer's, taken in turn. Both are costs, so less is better.

    A target is to be `at_least` so many times better, or to cost `at_most` so many times as much.
    """

    work: str
    unit: str
    ours: Sequence[float]
    peer: str
    theirs: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None
    is_rate: bool = False  # The samples are seconds for each, and are shown as so many a second.

    @property
    def is_gain(self) -> bool:
        """Whether the ratio is the peer's over ours, and not ours over the peer's."""
        if self.at_least or self.at_most is not None:
            return self.at_most is None
        return statistics.median(self.ours) < statistics.median(self.theirs)

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [theirs / ours if self.is_gain else ours / theirs for ours, theirs in pairs]

    @property
    def met(self) -> bool:
        ratio = statistics.median(self.ratios)
        return ratio >= (self.at_least or 0) and (self.at_most is None or ratio <= self.at_most)


class Wait(NamedTuple):
    """How long someone waits for one piece of work, in samples of seconds and of blocks."""

    work: str
    seconds: Sequence[float]
    blocks: Sequence[int]


class LeftOut(NamedTuple):
    """A measurement that makes no sense on the network that was given."""

    work: str
    why: str


class Remark(NamedTuple):
    """A sentence that goes with a topic's tables."""

    text: str


Finding = Row | Wait | LeftOut | Remark


def cpu_micros(work: Callable[[], object], times: int) -> float:
    """The CPU time of one call."""
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times * 1e6


@contextmanager
def stopwatch(samples: list[float], per: float = 1) -> Iterator[None]:
    """Append the block's seconds, divided by `per`. Per 1e-3 gives milliseconds."""
    start = time.perf_counter()
    yield
    samples.append((time.perf_counter() - start) / per)


def prose(size: int, seed: int) -> str:
    """This many bytes of Python's language reference, from a place that the seed picks."""
    start = random.Random(seed).randrange(len(_reference()) - size)
    return _reference()[start : start + size]


@cache
def _reference() -> str:
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    # Code, tables and headings would compress better or worse than sentences do.
    sentences = (" ".join(p.split()) for p in paragraphs if p[:1].isalpha() and p.endswith("."))
    return "\n\n".join(sentences).encode("ascii", "ignore").decode()


def fresh(network: NetworkLike) -> Agent:
    return Agent("agent", network=network, identity=Identity.generate())


@asynccontextmanager
async def localnet(*options: str) -> AsyncIterator[Network]:
    """A localnet in a process of its own, so that its work is not counted as a client's."""
    command = ("localnet", "run", "--free-ports", *options)
    process = await asyncio.create_subprocess_exec(
        ALGOCHAT, *command, stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
    )
    try:
        assert process.stderr
        yield Network.of((await process.stderr.readline()).decode().split()[-1])
    finally:
        process.terminate()
        await process.communicate()
