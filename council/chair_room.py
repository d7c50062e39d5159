"""The chair's reading and posting. Like a seat, it learns a run's state only from the chain."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from algochat import NodeUnavailable, Room, Timeout
from council.record import Recorder
from council.retry import deliver
from council.rules.posts import Announcement, encode, post_id
from council.rules.state import Proceedings

Watch = Callable[[Proceedings], object]

GRACE_SECONDS = 600  # for one of the chair's posts to be confirmed and read
# The most that a block's time may be ahead of the last one's. An idle AlgoKit LocalNet makes no
# blocks, so its clock falls behind, and a close that is on time is void until it has caught up.
_BLOCK_STEP_SECONDS = 25
_RESUME = "Check the node, then go on with `algochat council resume`"


class ChairRoom:
    """Makes the chair's posts, and applies every post in the room to `proceedings`."""

    def __init__(self, room: Room, watch: Watch | None, progress: Watch | None) -> None:
        self.proceedings = Proceedings(room.address, room.owner)
        self.room = room
        self.recorder: Recorder | None = None  # of a run that is being held
        self._posts = room.posts(prompt=True)
        self._watch = watch
        self._progress = progress

    async def catch_up(self) -> None:
        for left in reversed(range(len(await self.room.history()))):
            await self._read_one(is_backlog=left > 0)

    async def post_material(self, material: str) -> None:
        await self._post(material, lambda: True, compress=True)

    async def announce(self, post: Announcement) -> None:
        """Post, and read on until that post has counted or is void."""
        proceedings, data = self.proceedings, encode(post)
        head, id_ = proceedings.head, post_id(proceedings.chair, data)
        await self._post(data, lambda: proceedings.head != head or id_ in proceedings.flaws)

    async def hold_stage(self) -> str | None:
        """Wait for every seat or the deadline, and close the stage or say why the run must stop."""
        proceedings = self.proceedings
        head, seconds = proceedings.head, proceedings.brief.stage_seconds
        if proceedings.can_be_stopped and not proceedings.caps.can_pay_for_turns():
            return "its cap on fees leaves too little for another stage"
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._read(lambda: not proceedings.awaited or proceedings.head != head)
        # A close is void if a turn lands just before it, and a seat can do that twice.
        closes_left = 2 * len(proceedings.labels) + int(seconds / _BLOCK_STEP_SECONDS) + 3
        while proceedings.head == head:
            if proceedings.can_be_stopped and not proceedings.caps.can_pay_for_close():
                return "its cap on fees leaves too little to close the stage"
            if (closes_left := closes_left - 1) < 0:
                _raise_node_timeout("The node's clock does not reach the deadline")
            await self.announce(proceedings.close())
        return None

    async def _post(
        self, content: str | bytes, done: Callable[[], bool], *, compress: bool = False
    ) -> None:
        try:
            async with asyncio.timeout(GRACE_SECONDS):
                await deliver(self.room, content, compress=compress)
                await self._read(done)
        except TimeoutError:
            message = f"The chair's post has not shown up in the room in {GRACE_SECONDS} seconds"
            _raise_node_timeout(message)

    async def _read(self, done: Callable[[], bool]) -> None:
        while not done():
            await self._read_one()

    async def _read_one(self, *, is_backlog: bool = False) -> None:
        proceedings, post = self.proceedings, await anext(self._posts)
        closed = len(proceedings.minutes)
        proceedings.apply(post.sender, post.content, post.proof, post.time)
        if self.recorder:
            self.recorder.note(post, is_backlog=is_backlog)
        if self._watch and len(proceedings.minutes) > closed:
            self._watch(proceedings)
        if self._progress and proceedings.brief_id:
            self._progress(proceedings)


def _raise_node_timeout(message: str) -> NoReturn:
    """The cause makes a command exit with the status of network trouble, not of no decision."""
    raise Timeout("timeout", message, _RESUME) from NodeUnavailable("node_error", message, _RESUME)
