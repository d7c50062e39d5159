"""Numbers the payments that a program makes because of one message.

A program that is given the message again makes the same payments under the same numbers. A lease
follows from each number, and the outbox pays only once under a lease.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from algochat.agent.outbox.outbox import AlreadyPaid
from algochat.errors import AlgoChatError


class Payments:
    """Numbers the payments of one run of a handler, or those to a sender after `receive`."""

    def __init__(self, message: str, is_same: Callable[[str, str, int, bytes], bool]) -> None:
        """`is_same` says whether the payment with an id had this receiver, amount and content."""
        self.message = message
        self._is_same = is_same
        self._taken: set[tuple[str, int]] = set()  # each receiver and number
        # The number to take again for a retry, by receiver, amount and perhaps content.
        self._retries: dict[tuple[str, int, bytes | None], int] = {}

    @contextmanager
    def number(self, to: str, amount: int, content: bytes, *, only: bool) -> Iterator[int]:
        """The number of the payment that the block makes. With `only`, no other was expected.

        If an earlier run made another payment under it, this run has gone another way. Its number
        is then not used up, so that no later payment to that receiver can be a repeat either.
        """
        retries = (self._retries.pop((to, amount, key), None) for key in (content, None))
        unused = (n for n in count() if (to, n) not in self._taken)
        number = next((n for n in retries if n is not None), None)
        number = next(unused) if number is None else number
        self._taken.add((to, number))
        try:
            yield number
        except BaseException as error:
            code = error.code if isinstance(error, AlgoChatError) else "outcome_unknown"
            earlier = error.earlier if isinstance(error, AlreadyPaid) else None
            self._taken.remove((to, number))  # first, in case looking at the earlier payment fails
            is_made = code == "already_paid" and (
                only or (earlier is not None and self._is_same(earlier, to, amount, content))
            )
            if is_made or code == "outcome_unknown":
                self._taken.add((to, number))
                self._retries[to, amount, content if is_made else None] = number
            raise
