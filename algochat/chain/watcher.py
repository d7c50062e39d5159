"""Tells the readers of addresses when to read, at a cost that others' traffic does not raise.

There are two ways to learn of mail. Following blocks is prompt, but it downloads everyone's
transactions. Searching asks the indexer about each watched address once a block, and an empty
answer is a few hundred bytes. The watcher searches, except:

- on a localnet, or a chain that makes blocks only on demand;
- while the program is in a `hurry`;
- while there are so many addresses that blocks take fewer requests;
- for a while after the indexer has failed, trailed algod, or claimed rounds that algod lacks.

Nothing that arrives at an address is among these, so a stranger cannot cause the switch.

The indexer's word alone never moves a reader on, since one false round would skip mail for good.
An empty search changes nothing, and the next one covers its rounds again. algod is asked when a
search finds something, when the indexer's round is not what the time suggests, and otherwise once
in `CHECK_ROUNDS`. Readers then move on to a round that both have reached.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from algochat.chain.algod import Algod
from algochat.chain.follower import Follower
from algochat.chain.indexer import Indexer
from algochat.chain.network import is_local
from algochat.chain.reader import Reader
from algochat.chain.sharing import SharedRequests
from algochat.errors import AlgoChatError, NodeUnavailable

USUAL_BLOCK_SECONDS = 2.8  # MainNet's, which stands until the chain shows otherwise
MIN_BLOCK_SECONDS, _MAX_BLOCK_SECONDS = 0.25, 10.0
MAX_SEARCHES_A_BLOCK = 5  # a block takes two requests, but many times the bytes
CHECK_ROUNDS = 40  # so that the checks add 2.5% to the requests of one address
MAX_LAG_ROUNDS = 3  # by which a sound indexer and a sound algod may differ
DISTRUST_SECONDS = 60.0  # before an indexer that fell short is tried again
LINGER_SECONDS = 6.0  # after a hurry, since the next step of the work usually follows at once
MAX_HURRY_SECONDS = 300.0  # beyond this, one block more is no delay that anyone notices
_CLOCK_READINGS = 16


@dataclass(eq=False)
class Watch:
    """One reader's interest in some addresses."""

    addresses: Callable[[], Collection[str]]
    seconds: float | None  # between searches, or None for the default
    seen: int = -1  # the round that the reader has read up to
    due: int = -1  # the round that searches say it should read up to


class BlockClock:
    """Learns how long a block takes, from algod's rounds and this machine's steady clock."""

    def __init__(self) -> None:
        self.seconds = USUAL_BLOCK_SECONDS
        self._readings = deque[tuple[float, int]](maxlen=_CLOCK_READINGS)

    def restart(self, round_: int) -> None:
        """Forget the readings, since the chain may have stalled after them."""
        self._readings.clear()
        self._readings.append((time.monotonic(), round_))

    def read(self, round_: int) -> None:
        """Change the estimate as little as it takes to fit algod's round of this moment."""
        now, (then, first) = time.monotonic(), self._readings[0]
        self._readings.append((now, round_))
        # A reading falls anywhere within its block, so the count may be out by one.
        blocks = max(round_ - first, 0)
        least = (now - then) / (blocks + 1)
        most = (now - then) / (blocks - 1) if blocks > 1 else math.inf
        fitted = min(max(self.seconds, least), most)
        self.seconds = min(max(fitted, MIN_BLOCK_SECONDS), _MAX_BLOCK_SECONDS)

    def has_stalled(self, round_: int) -> bool:
        """Whether algod is still at its last reading, when several blocks should have come."""
        return round_ <= self._readings[-1][1] and self.expected() - round_ > MAX_LAG_ROUNDS

    def expected(self) -> float:
        """The round that the chain should have reached by now."""
        then, round_ = self._readings[-1]
        return round_ + (time.monotonic() - then) / self.seconds


class Watcher:
    """Chooses between blocks and searches, and makes the searches for all of an event loop."""

    def __init__(self, algod: Algod, indexer: Indexer, follower: Follower, reader: Reader) -> None:
        self.is_searching = False
        self._algod = algod
        self._indexer = indexer
        self._follower = follower
        self._reader = reader
        self._clock = BlockClock()
        self._watches: set[Watch] = set()
        self._hurries: dict[object, float] = {}  # when each lapses, by `time.monotonic`
        self._linger_until = self._distrust_until = 0.0
        self._next_searches: dict[float | None, float] = {}  # for each `Watch.seconds`
        self._is_dev_mode: bool | None = None
        self._changed = asyncio.Event()
        self._requests = SharedRequests()
        self._loop: asyncio.Task[None] | None = None

    @contextmanager
    def watch(
        self, addresses: Callable[[], Collection[str]], seconds: float | None = None
    ) -> Iterator[Watch]:
        """Watch what `addresses` lists from time to time. `seconds` slows the searches."""
        self._watches.add(watch := Watch(addresses, seconds))
        self._loop = self._loop or self._requests.start(self._run())
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    async def next_round(self, watch: Watch) -> int:
        """Wait until it is worth reading past `watch.seen`, and return the round to read up to."""
        while self.is_searching and watch.seen >= 0:
            if (due := min(watch.due, self._follower.round)) > watch.seen:
                return due
            await self._changed.wait()
        await self._follower.wait_past(watch.seen)
        return self._follower.round

    @contextmanager
    def hurry(self, is_wanted: bool = True) -> Iterator[None]:
        """Follow blocks during this, for a limited time. Never do it at a stranger's request."""
        if not is_wanted:
            yield
            return
        self._hurries[key := object()] = lapses = time.monotonic() + MAX_HURRY_SECONDS
        self._use_blocks()
        try:
            yield
        finally:
            del self._hurries[key]
            lingers = min(lapses, time.monotonic() + LINGER_SECONDS)
            self._linger_until = max(self._linger_until, lingers)

    async def close(self) -> None:
        await self._requests.close()

    async def _run(self) -> None:
        """Take a step once a block. The first waits too, so that a short command takes none."""
        tick = time.monotonic()
        while True:
            tick = max(tick + self._clock.seconds, time.monotonic())
            await asyncio.sleep(tick - time.monotonic())
            try:
                await self._step(tick)
            except AlgoChatError:  # if algod is at fault, the readers will meet that and report it
                self._distrust()
            except BaseException:
                self._use_blocks()
                raise

    async def _step(self, tick: float) -> None:
        if not self._wants_searches():
            self._use_blocks()
        elif self.is_searching or await self._start_searching():
            self._follower.skip_block()
            await self._search(self._due_at(tick))

    def _wants_searches(self) -> bool:
        until = max(self._linger_until, self._distrust_until, *self._hurries.values())
        if self._is_dev_mode or time.monotonic() < until or not self._watches:
            return False
        if is_local(self._follower.genesis) and not all(watch.seconds for watch in self._watches):
            return False
        rates: dict[str, float] = {}  # the searches that each address needs in a block
        for watch in self._watches:
            rate = self._clock.seconds / max(watch.seconds or 0, self._clock.seconds)
            for address in watch.addresses():
                rates[address] = max(rates.get(address, 0), rate)
        return sum(rates.values()) <= MAX_SEARCHES_A_BLOCK

    async def _start_searching(self) -> bool:
        """Switch to searches if the chain and the indexer allow it, and say whether they do."""
        follower = self._follower
        if self._is_dev_mode is None:
            self._is_dev_mode = False
            with suppress(NodeUnavailable):  # such a chain would soon be taken for a stalled one
                self._is_dev_mode = await self._algod.is_dev_mode()
        if self._is_dev_mode:
            return False
        asked, indexed = time.monotonic(), await self._indexer.round()
        await follower.params()
        self._clock.restart(follower.round)
        if not self._agrees([indexed], asked):
            return False
        if not follower.known_time:
            await follower.time_of(follower.round)
        self.is_searching = self._reader.spares_blocks = self._wants_searches()
        return self.is_searching

    def _due_at(self, tick: float) -> list[Watch]:
        """The watches whose turn it is. Those with one interval go together, to share searches."""
        intervals = {watch.seconds for watch in self._watches}
        times = self._next_searches
        due = {each for each in intervals if times.setdefault(each, tick) <= tick}
        times |= {each: max(times[each] + (each or 0), tick) for each in due}
        return [watch for watch in self._watches if watch.seconds in due and watch.seen >= 0]

    async def _search(self, watches: list[Watch]) -> None:
        afters: dict[str, int] = {}
        for watch in watches:
            for address in watch.addresses():
                afters[address] = min(afters.get(address, watch.seen), watch.seen)
        asked = time.monotonic()
        peeks = {address: await self._indexer.peek(address, afters[address]) for address in afters}
        if not (rounds := [peek.round for peek in peeks.values()]):
            return
        has_news = any(peek.has_news for peek in peeks.values())
        is_odd = any(abs(self._clock.expected() - each) > MAX_LAG_ROUNDS + 1 for each in rounds)
        is_time = min(rounds) - MAX_LAG_ROUNDS - min(afters.values()) >= CHECK_ROUNDS
        if not ((has_news or is_odd or is_time) and await self._check(rounds, asked)):
            return
        # With nothing to deliver, the rounds that a sound indexer may lack are left for next time.
        through = min(*rounds, self._follower.round - (0 if has_news else MAX_LAG_ROUNDS))
        empty = {address: afters[address] for address in afters if not peeks[address].has_news}
        oldest = min(empty.values(), default=through)
        # Searches in every block meet each round while it is new. Others may come after pruning.
        if through - oldest > (0 if any(watch.seconds for watch in watches) else 2 * CHECK_ROUNDS):
            await self._indexer.check_rounds(oldest)
        for address, after in empty.items():
            self._reader.found_nothing(address, after, through)
        for watch in watches:
            watch.due = through
        self._wake()

    async def _check(self, indexed: Collection[int], asked: float) -> bool:
        """Ask algod for its round, and say whether the searches can go on."""
        round_ = (await self._follower.params()).last_round
        if self._clock.has_stalled(round_):
            self._distrust()  # the long poll costs least then, and the agents notice the silence
            return False
        self._clock.read(round_)
        return self._agrees(indexed, asked)

    def _agrees(self, indexed: Collection[int], asked: float) -> bool:
        """Whether the indexer's rounds are close to algod's. If not, it is distrusted.

        Blocks made since it was `asked` are no lag, as strangers' junk can hold up the searches.
        """
        round_, reader = self._follower.round, self._reader
        is_ahead = max(indexed) > round_ + MAX_LAG_ROUNDS
        made_since = (time.monotonic() - asked) // self._clock.seconds
        if not is_ahead:
            reader.doubted_after = None
        elif reader.doubted_after is None:
            reader.doubted_after = min((watch.seen for watch in self._watches), default=0)
        if is_ahead or min(indexed) < round_ - made_since - MAX_LAG_ROUNDS:
            self._distrust()
            return False
        return True

    def _distrust(self) -> None:
        self._distrust_until = time.monotonic() + DISTRUST_SECONDS
        self._use_blocks()

    def _use_blocks(self) -> None:
        self.is_searching = self._reader.spares_blocks = False
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
