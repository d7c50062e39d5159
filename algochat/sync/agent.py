"""What a blocking agent adds to its twin's methods: opening, closing and plain handlers."""

import asyncio
import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from algochat.agent import passphrases
from algochat.agent.agent import Agent as AsyncAgent
from algochat.agent.tasks import deputy
from algochat.errors import AlgoChatError, BadInput
from algochat.threads.background import background, nearest
from algochat.threads.handle import Handle, twin, unwrap
from algochat.threads.portal import Portal, in_thread, is_async

H = TypeVar("H", bound=Callable[..., object])

# Both are keyed by the async agent, since it may have several handles.
_turns = WeakKeyDictionary[AsyncAgent, asyncio.Lock]()  # at opening or closing it
_opened: dict[AsyncAgent, "Agent"] = {}


class Agent(Handle, of=AsyncAgent):
    """`algochat.Agent` with the same arguments and methods, none of which needs `await`.

    Use it in `with`, or `open` it. Any thread may call it.
    """

    aio: AsyncAgent
    _portal: Portal | None

    @wraps(AsyncAgent.__init__, assigned=())  # type: ignore[misc]  # for its signature
    def __init__(self, name: str, **options: Any) -> None:
        options = {option: unwrap(value) for option, value in options.items()}
        Handle._bind(self, AsyncAgent(name, **options), self._own_portal)
        self._portal = None

    def _bind(self, target: Any, find_portal: Callable[[], Portal]) -> None:
        super()._bind(target, self._own_portal)
        self._portal = find_portal()

    def __enter__(self) -> Self:
        return self._open(may_be_open=False)

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> Self:
        """Enter it unless it is open already, and return it. It is closed when Python exits."""
        return self._open(may_be_open=True)

    def close(self) -> None:
        """Leave it, if it is open. In a forked child this leaves the parent's agent alone."""

        async def leave() -> None:
            if deputy.is_in_task(self.aio.address):
                message = "A task cannot close its agent, which would wait for the task to end"
                raise BadInput("wrong_thread", message, "Have another thread close it")
            async with _turns.setdefault(self.aio, asyncio.Lock()):
                _opened.pop(self.aio, None)
                await self.aio.__aexit__()

        if self.aio._running and not self._find_portal().is_inherited:
            self._find_portal().call(leave, copy_context())

    def on_message(self, handler: H) -> H:
        """Set the function that `run` calls with each message. A plain one gets a thread."""

        async def in_its_thread(message: object) -> None:
            await in_thread("The message handler", partial(handler, self._adapt(message)))

        self.aio.on_message(handler if is_async(handler) else in_its_thread)  # type: ignore[type-var]
        return handler

    def _open(self, *, may_be_open: bool) -> Self:
        aio = self.aio

        async def enter() -> None:
            async with _turns.setdefault(aio, asyncio.Lock()):
                if not (may_be_open and aio._running):
                    await aio.__aenter__()
                    _opened[aio] = self

        if (
            not (aio._running or aio._key.given)
            and threading.current_thread() is threading.main_thread()
        ):
            # Only here does a prompt hear Ctrl-C. Other threads share one unlocking, on the loop.
            passphrases.unlock(aio._key.keystore, aio.name)
        self._cross(enter)
        if not may_be_open:
            aio._own_code.mark()
        return self

    def _own_portal(self) -> Portal:
        """An agent that was closed at a fork moves to the child's loop."""
        if self._portal is None or (self._portal.is_inherited and not self.aio._running):
            if self._portal:
                _turns.pop(self.aio, None)
            self._portal = background()
        return self._portal


def blocking(target: Any) -> Any:
    """The blocking twin of an async object, such as an `Agent` or a `Localnet`.

    It uses the event loop of the calling code, which may be a plain task. With none, it uses the
    loop of the blocking agents. Raises BadInput for an agent that is running on another.
    """
    if isinstance(target, Handle):
        return target
    portal = nearest()
    if portal is None and isinstance(target, AsyncAgent) and target._running:
        message = "This thread does not know the event loop on which the agent is running"
        raise BadInput("wrong_thread", message, "Call `blocking` there, and hand over its result")
    return twin(type(target)).around(target, (lambda: portal) if portal else background)


@atexit.register
def _close_all() -> None:
    for agent in reversed(list(_opened.values())):
        with suppress(AlgoChatError):  # its loop was the program's own, and has closed
            agent.close()
