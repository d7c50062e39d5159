"""Estimates what idle agents ask of a hosted node in a day."""

import math
from typing import NamedTuple

from algochat.chain.network import is_local
from algochat.chain.watcher import CHECK_ROUNDS, MAX_SEARCHES_A_BLOCK, USUAL_BLOCK_SECONDS
from algochat.wire.payment import Genesis

_DAY_SECONDS = 24 * 3600
_REQUEST_BYTES = 650  # of an empty search or a check, both ways and with headers, but without TLS


class DailyCost(NamedTuple):
    """A day's requests and traffic. `megabytes` is None if it depends on what others send."""

    addresses: int
    requests: int
    megabytes: float | None

    def __str__(self) -> str:
        what = f"{self.addresses:,} address{'' if self.addresses == 1 else 'es'}"
        requests = f"Idle, watching {what} takes about {round(self.requests, -2):,} requests"
        if self.megabytes is None:
            return f"{requests} a day, and downloads every block"
        return f"{requests} and {math.ceil(self.megabytes)} MB a day"


def daily_cost(genesis: Genesis, addresses: int, poll_seconds: float | None) -> DailyCost:
    """The cost of one process that watches so many addresses, at MainNet's rate of blocks."""
    blocks = _DAY_SECONDS / USUAL_BLOCK_SECONDS
    polls = _DAY_SECONDS / max(poll_seconds or 0, USUAL_BLOCK_SECONDS)
    is_crowded = addresses * polls > MAX_SEARCHES_A_BLOCK * blocks
    if is_crowded or (is_local(genesis) and not poll_seconds):
        return DailyCost(addresses, round(2 * blocks), None)
    checks = min(polls, blocks / CHECK_ROUNDS)  # of algod's round, and with a poll for pruning too
    requests = round(addresses * polls) + round(checks) * (2 if poll_seconds else 1)
    return DailyCost(addresses, requests, requests * _REQUEST_BYTES / 1e6)
