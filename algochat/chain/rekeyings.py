"""Remembers the rekeyings in the blocks that were fetched, long after the blocks are dropped.

So a running agent can tell that a peer's account is unchanged without asking anyone.
"""

from collections import OrderedDict
from collections.abc import Sequence

from algochat.chain.algod import Rekeying

MAX_ENTRIES = 40_000  # rounds and rekeyings together: about a day of a quiet chain, in 4 MiB


class RekeyingLog:
    def __init__(self) -> None:
        self._rounds: OrderedDict[int, Sequence[Rekeying]] = OrderedDict()
        self._entries = 0

    def add(self, round_: int, rekeyings: Sequence[Rekeying]) -> None:
        if round_ not in self._rounds:
            self._rounds[round_] = rekeyings
            self._entries += 1 + len(rekeyings)
        while self._entries > MAX_ENTRIES:
            self._entries -= 1 + len(self._rounds.popitem(last=False)[1])

    def has(self, round_: int) -> bool:
        return round_ in self._rounds

    def signers(self, account: str, rounds: range) -> list[str]:
        """Those that the account handed itself to in these rounds, all of which the log has."""
        return [r.signer for round_ in rounds for r in self._rounds[round_] if r.account == account]
