"""Keeps a room's posts in the order of the calls, also when its key changes meanwhile.

A new key overtakes the posts in flight, and they learn of it in any order. So a post goes out under
a key only once every earlier one has ended, or has gone out under it too.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")  # what names a key: a room's address, or an epoch


class Turn:
    """One post's place in the order, behind the post that was made before it."""

    def __init__(self, ahead: "Turn | None") -> None:
        self._ahead = ahead
        self._key: object = None  # under which the post was last sent
        self._ended = False
        self._changed = asyncio.Event()

    async def wait(self, find_key: Callable[[], K]) -> K:
        """Wait until the post may go out under the room's newest key. Send it at once."""
        while True:
            key, ahead = find_key(), self._next_ahead()
            if ahead is None or ahead._key == key:
                break
            await ahead._changed.wait()
        self._key = key
        self._changed.set()
        self._changed.clear()
        return key

    def end(self) -> None:
        self._next_ahead()
        self._ended = True
        self._changed.set()

    def _next_ahead(self) -> "Turn | None":
        while self._ahead and self._ahead._ended:
            self._ahead = self._ahead._ahead
        return self._ahead
