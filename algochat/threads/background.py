"""The event loop on which blocking code has its async objects run: one for each process."""

import asyncio
import os
import threading

from algochat.threads.portal import Portal, running_loop, this_thread

# By process id. A forked child keeps its parent's loop here, since collecting that would close
# sockets and stores that the parent is using.
_portals: dict[int, Portal] = {}


def background() -> Portal:
    """The way to this process's loop, whose thread starts at the first call."""
    if portal := _portals.get(os.getpid()):
        return portal
    loop = asyncio.new_event_loop()
    portal = _portals.setdefault(os.getpid(), new := Portal(loop))
    if portal is new:
        threading.Thread(target=_run, args=[loop], name="algochat", daemon=True).start()
    else:  # another thread was first
        loop.close()
    return portal


def nearest() -> Portal | None:
    """The way to the loop that runs the calling code, or that started its thread."""
    return Portal(loop) if (loop := running_loop()) else this_thread.portal


def _run(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio lets `sys.exit` in any task stop the loop, and every other thread still needs it."""
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # the task keeps the error, for whoever awaits it
