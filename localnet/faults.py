"""The ways in which a real network lets its clients down, on request and repeatably."""

import difflib
import math
import random
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias, get_args

from localnet.errors import LocalnetError, bad_option

Chance: TypeAlias = Literal[
    "short_pages",
    "swapped_ids",
    "redated_rows",
    "rate_limited",
    "over_quota",
    "server_errors",
    "lost_replies",
    "pool_full",
    "broadcast_queue_full",
    "ungossiped",
    "trailing_node",
]

# Our choice of a bad day on a free public node: often enough to show in a short test.
_MAINNET_LIKE = {
    "indexer_lag_seconds": 3.0,
    "filters_off": True,
    "short_pages": 0.2,
    "rate_limited": 0.02,
    "server_errors": 0.01,
    "lost_replies": 0.02,
    "keep_blocks": 1000,
    "late_inclusion": True,
}


@dataclass(frozen=True, kw_only=True)
class Faults:
    """What goes wrong. `Faults()` is a perfect network, and a chance is from 0 to 1.

    The same seed and the same requests, in the same order, meet the same faults.
    """

    seed: int = 0
    indexer_lag_seconds: float = 0
    """How long a block takes to reach the indexer. `math.inf` stops the indexer."""
    indexer_lag_rounds: int = 0
    """How many rounds the indexer stays behind."""
    indexer_keeps_rounds: int | None = None
    """The indexer has the transactions of only so many rounds. Its headers and accounts stay."""
    indexer_omits_falcon: bool = False
    """The indexer is older than Falcon accounts, and gives their transactions no signature."""
    filters_off: bool = False
    """The indexer refuses its optional filters, as it does by default."""
    short_pages: float = 0
    """The chance that a page of transactions is cut short, with more behind it."""
    swapped_ids: float = 0
    """The chance that two transactions on a page are reported under each other's ids."""
    redated_rows: float = 0
    """The chance that an answer reports one transaction in a round outside its signed window."""
    rate_limited: float = 0
    """The chance that a request gets a 429 with an HTML body."""
    over_quota: float = 0
    """The chance that a request gets a 403, as when a daily quota is spent."""
    server_errors: float = 0
    """The chance that a request gets a 500, 502, 503 or 504, and has no effect."""
    lost_replies: float = 0
    """The chance that a submission is accepted, and its connection cut before the reply."""
    pool_full: float = 0
    """The chance that a submission finds the pool full."""
    broadcast_queue_full: float = 0
    """The chance that a submission gets this refusal after the pool has taken it."""
    ungossiped: float = 0
    """The chance that a group is pooled and never passed on, so that it waits until it expires."""
    late_inclusion: bool = False
    """A group misses the next block, which a real node has already assembled."""
    block_bytes: int | None = None
    """A block holds only so many bytes, or one group, so that a backlog builds and fees rise."""
    trailing_node: float = 0
    """The chance that a balancer gives a request to an algod that is `trailing_rounds` behind."""
    trailing_rounds: int = 2
    """When blocks are made on demand, that node also gets each one after half a second."""
    catching_up_rounds: int = 0
    """algod stays so many rounds behind, and says that it is catching up."""
    fee_per_byte: int = 0
    """Congestion: each transaction must itself pay this many microalgos for each byte."""
    connection_limit: int = 1024
    """algod answers 429 while it is serving so many requests. This is its own default."""
    keep_blocks: int | None = None
    """algod serves only this many of the newest blocks."""

    def __post_init__(self) -> None:
        def check(name: str, types: tuple[type, ...], low: float, high: float, what: str) -> None:
            value = getattr(self, name)
            if type(value) not in types or not low <= value <= high:
                raise bad_option(name, value, what)

        for name in get_args(Chance):
            check(name, (int, float), 0, 1, "a chance from 0 to 1")
        for name in ("indexer_lag_rounds", "trailing_rounds", "catching_up_rounds", "fee_per_byte"):
            check(name, (int,), 0, 2**32, "a whole number that is not negative")
        check("seed", (int,), -math.inf, math.inf, "a whole number")
        check("indexer_lag_seconds", (int, float), 0, math.inf, "a number of seconds")
        for name in ("indexer_omits_falcon", "filters_off", "late_inclusion"):
            check(name, (bool,), False, True, "true or false")
        check("connection_limit", (int,), 1, math.inf, "a number of requests, at least 1")
        if self.block_bytes is not None:
            check("block_bytes", (int,), 1, math.inf, "a number of bytes, at least 1")
        for name in ("keep_blocks", "indexer_keeps_rounds"):
            if getattr(self, name) is not None:
                check(name, (int,), 1, math.inf, "a number of rounds, at least 1")

    @classmethod
    def parse(cls, text: str, *, seed: int = 0) -> Self:
        """Read a list such as "mainnet-like,lost-replies=0.5". Later items override earlier."""
        faults = cls(seed=seed)
        for item in text.lower().split(","):
            name, _, value = (part.strip() for part in item.partition("="))
            name = name.replace("-", "_")
            changes: dict[str, Any]
            if name in ("", "none") and not value:
                continue
            if name == "mainnet_like" and not value:
                changes = _MAINNET_LIKE
            elif name in _NAMES:
                changes = {name: _read(value)}
            else:
                raise _unknown(name)
            faults = replace(faults, **changes)
        return faults


_NAMES = [field.name for field in fields(Faults)]


def _read(value: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(value)
    return {"": True, "true": True, "false": False, "none": None}.get(value, value)


def _unknown(name: str) -> LocalnetError:
    known = [known.replace("_", "-") for known in ("mainnet_like", *_NAMES)]
    name = name.replace("_", "-")
    close = difflib.get_close_matches(name, known, n=1)
    return LocalnetError(
        f"there is no fault called {name!r:.40}",
        code="bad_option",
        fix=f"Try {close[0]}." if close else f"Choose from {', '.join(known)}.",
    )


class FaultInjector:
    """Decides when each fault strikes, and how far the indexer has got."""

    def __init__(self, faults: Faults, round_: int) -> None:
        self.injected: Counter[str] = Counter()
        self._indexed = round_
        self._unindexed: deque[float] = deque()  # when each later block was made
        self._adopt(faults)

    def change(self, faults: Faults) -> None:
        self.indexed_round()  # catch up under the old lag first, since an indexer never goes back
        self._adopt(faults)

    def strikes(self, name: Chance) -> bool:
        """Draw whether this fault happens now, and count it if it does."""
        chance = getattr(self.faults, name)
        if chance and self.generators[name].random() < chance:
            self.injected[name] += 1
            return True
        return False

    def note_block(self) -> None:
        self._unindexed.append(time.monotonic())
        self.indexed_round()

    def indexed_round(self) -> int:
        waiting, made_by = self._unindexed, time.monotonic() - self.faults.indexer_lag_seconds
        while len(waiting) > self.faults.indexer_lag_rounds and waiting[0] <= made_by:
            waiting.popleft()
            self._indexed += 1
        return self._indexed

    def _adopt(self, faults: Faults) -> None:
        self.faults = faults
        self.changed_ns = time.monotonic_ns()
        # Each fault has its own generator, so turning one on does not change when others strike.
        self.generators = {
            name: random.Random(f"{faults.seed} {name}") for name in get_args(Chance)
        }
