"""Keeps Python's garbage collector from slowing a long queue.

A full collection visits every send that is waiting, and frees none of them. With tens of thousands
waiting, that takes a sixth of all the time. Collections of young objects go on as usual.
"""

import asyncio
import gc

_RARELY = 200  # younger collections between two full ones. Python's own figure is 10.


def collect_less_during(work: asyncio.Task[None]) -> None:
    """This affects the whole process, so it leaves alone what others set before or meanwhile."""
    before = gc.get_threshold()
    ours = (*before[:2], _RARELY)

    def restore(_: object) -> None:
        if gc.get_threshold() == ours:
            gc.set_threshold(*before)

    if before[2] < _RARELY:
        gc.set_threshold(*ours)
        work.add_done_callback(restore)
