"""A mind that is a Python function, and the loading of one by name."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any, cast

from pydantic_core import to_json

from algochat import AlgoChatError, BadInput
from algochat.cli import own_files
from algochat.models.conversation import Conversation
from algochat.models.endpoint import DEFAULT_SECONDS
from council.mind import Mind, View
from council.rules.posts import Ballot, Position, Review


class FunctionMind:
    """`function(view)` gives a Position, a choice or answer, or a pair of choice and reason.

    It is asked again for its ballot, which it may give as a Ballot, and it reviews nobody. For a
    served agent's messages it is passed a Conversation instead, and gives the text of the reply.
    """

    def __init__(
        self, function: Callable[[Any], object], *, seconds: float = DEFAULT_SECONDS
    ) -> None:
        self._function, self._seconds = function, seconds
        self.label = f"function: {getattr(function, '__name__', type(function).__name__)}"[:200]

    async def speak(self, view: View) -> Position:
        return _position(await self._call(view), view)

    async def review(self, view: View) -> Sequence[Review]:
        return ()

    async def vote(self, view: View) -> Ballot:
        if isinstance(said := await self._call(view), Ballot):
            return said
        position = _position(said, view)
        # On an open question it votes for the answer that it backs, or else for its own.
        choice = position.choice or position.backs or view.label
        return Ballot(ranking=(choice,), confidence=position.confidence, reason=position.reason)

    async def reply(self, conversation: Conversation) -> str:
        said = await self._call(conversation)
        if isinstance(said, str | None):
            return said or ""
        return to_json(said).decode()

    async def _call(self, given: View | Conversation) -> object:
        try:
            async with asyncio.timeout(self._seconds) as limit:
                plain = not inspect.iscoroutinefunction(self._function)
                said = await _in_thread(self._function, given) if plain else self._function(given)
                return await said if inspect.isawaitable(said) else said
        except TimeoutError:
            if not limit.expired():  # it is the function's own
                raise
            message = f"The function gave no answer in {self._seconds:g} seconds"
            raise AlgoChatError("timed_out", message, "Raise `mind_seconds`") from None


async def _in_thread(function: Callable[[Any], object], given: object) -> object:
    """Call it in a daemon thread. One from `asyncio.to_thread` could keep the process alive."""
    outcome = Future[object]()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(function(given))
        except BaseException as error:  # noqa: BLE001  it is raised where it is awaited
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=(call,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


def load_mind(reference: str, directory: Path, seconds: float = DEFAULT_SECONDS) -> Mind:
    """The function, Mind or Mind class at `file.py:name` or `module:name`. Raises BadInput."""
    source, _, name = reference.rpartition(":")
    if not source:
        fix = 'Write "file.py:name" or "package.module:name"'
        raise BadInput("bad_mind", f"{reference} does not name a function", fix)
    try:
        found = getattr(import_source(source, directory), name)
        found = found() if inspect.isclass(found) else found
    except Exception as error:  # noqa: BLE001  it is the user's own code
        message = f"Cannot load {reference}: {type(error).__name__}: {error}"
        raise BadInput("bad_mind", message, "Correct the name, or the file") from None
    if all(hasattr(found, method) for method in ("label", "speak", "review", "vote")):
        return cast(Mind, found)
    if not callable(found):
        raise BadInput("bad_mind", f"{reference} is no function", "Name a function or a Mind")
    return FunctionMind(found, seconds=seconds)


def import_source(source: str, directory: Path) -> object:
    """A file is imported from its folder, so that it can import its neighbours."""
    path = (directory / source).resolve() if source.endswith(".py") else None
    folder = str(path.parent if path else directory.resolve())
    if path:
        path.stat()
    if folder not in sys.path:
        sys.path.append(folder)
    module = import_module(path.stem if path else source)
    if path and Path(module.__file__ or "").resolve() != path:
        raise ImportError(f"another module is called {path.stem}, so rename the file")
    if file := getattr(module, "__file__", None):
        own_files.scripts.add(Path(file))
        own_files.code.add(Path(file).parent)
    return module


def _position(said: object, view: View) -> Position:
    match said:
        case Position():
            return said
        case str() if view.options:
            return Position(choice=said, confidence=1, reason="")
        case str():
            return Position(confidence=1, reason=said)
        case (str(choice), str(reason)) if view.options:
            return Position(choice=choice, confidence=1, reason=reason)
    fix = "Return text, a Position or, where there are options, a pair of choice and reason"
    raise BadInput("bad_mind", f"The function returned a {type(said).__name__}", fix)
