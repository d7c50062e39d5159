"""Runs a plain function in a thread, and lets a thread have a call made on an event loop.

Both directions keep two rules. Context variables go with the call, since the deputy rule and the
reply limits rest on them. And a wait that is interrupted goes on until the work has really ended,
so that nothing is reported as over while it still runs.

`asyncio.to_thread` and `asyncio.run_coroutine_threadsafe` break the second rule: each releases its
caller as soon as it is cancelled.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import Context, copy_context
from inspect import iscoroutine, iscoroutinefunction
from typing import Any

from algochat.errors import AlgoChatError, BadInput, forked

log = logging.getLogger("algochat")

Stop = Future[None]  # is done once a plain function has been asked to stop

_LOOK_SECONDS = 1  # between a waiting thread's looks at whether the loop has closed
SLOW_STOP_SECONDS = 2  # after which a function that has not stopped is named in the log


class _ThisThread(threading.local):
    """What `in_thread` tells the thread that it starts."""

    portal: "Portal | None" = None
    stop: Stop | None = None  # until the function has been told of it


this_thread = _ThisThread()


class Portal:
    """The way from other threads to one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether the loop is a parent process's. A fork copies no thread that could run it."""
        return self._process != os.getpid()

    def call(self, function: Callable[[], Any], context: Context, stop: Stop | None = None) -> Any:
        """Call `function` on the loop, await any coroutine that it gives, and return the result.

        Ctrl-C cancels it. So does `stop`, which raises CancelledError unless the call had finished.
        """
        if self.is_inherited:
            raise forked()
        if running_loop() is self._loop:
            return _without_waiting(context.run(function))
        try:
            return self._cross(function, context, stop)
        except asyncio.CancelledError:
            if stop is this_thread.stop and stop and stop.done():
                this_thread.stop = None  # as in async code, a `finally` can now clean up
            raise

    def _cross(self, function: Callable[[], Any], context: Context, stop: Stop | None) -> Any:
        if stop and stop.done():
            raise asyncio.CancelledError
        crossing = _Crossing(function, context)
        try:
            self._soon(crossing.start)
            self._wait(crossing.outcome, *filter(None, [stop]))
        finally:
            if not crossing.outcome.done():
                self._soon(crossing.cancel)
                self._wait(crossing.outcome)
        return crossing.outcome.result()

    def _soon(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed, which `_wait` reports
            self._loop.call_soon_threadsafe(callback)

    def _wait(self, *futures: Future[Any]) -> None:
        while not self._loop.is_closed():
            if wait(futures, _LOOK_SECONDS, FIRST_COMPLETED).done:
                return
        if not futures[0].done():
            raise AlgoChatError("not_running", "The agent has stopped", "Use it while it is open")


class _Crossing:
    """One call from a thread. Its methods run on the loop."""

    def __init__(self, function: Callable[[], Any], context: Context) -> None:
        self._function = function
        self._context = context
        self._task: asyncio.Task[Any] | None = None
        self.outcome: Future[Any] = Future()

    def start(self) -> None:
        try:
            result = self._context.run(self._function)
        except BaseException as error:  # noqa: BLE001  it is raised in the caller's thread
            self.outcome.set_exception(error)
            return
        if iscoroutine(result):
            self._task = asyncio.create_task(result, context=self._context)
            self._task.add_done_callback(lambda task: _settle(self.outcome, task.result))
        else:
            self.outcome.set_result(result)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        elif not self.outcome.done():  # Ctrl-C came before `start` was handed to the loop
            self.outcome.set_result(None)


async def in_thread(name: str, function: Callable[[], Any], stop: Stop | None = None) -> Any:
    """Run a plain function in a thread of its own, so that no pool can be used up.

    A thread cannot be stopped. So when this is cancelled it sets `stop`, and goes on waiting. It
    then ends as the function does. If that is with a result, the caller can still record it, and
    is cancelled when it next waits.
    """
    task = asyncio.current_task()
    assert task
    stop, outcome = stop or Stop(), Future[Any]()
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    portal, context = Portal(loop), copy_context()

    def work() -> None:
        this_thread.portal, this_thread.stop = portal, stop
        _settle(outcome, lambda: context.run(function))
        with suppress(RuntimeError):  # the loop was closed by force
            loop.call_soon_threadsafe(ended.set)

    # A daemon, so that a person who insists with Ctrl-C can end the process, and the work with it.
    threading.Thread(target=work, name=name, daemon=True).start()
    warning, cancels = None, task.cancelling()
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError:
            if not stop.done():
                stop.set_result(None)
                text = "%s was asked to stop and is still running in its thread. Waiting for it."
                warning = loop.call_later(SLOW_STOP_SECONDS, log.warning, text, name)
    error = outcome.exception()
    if warning:
        warning.cancel()
        if not isinstance(error, asyncio.CancelledError):
            loop.call_soon(_cancel_again, task, cancels)
    if isinstance(error, SystemExit):  # which would stop the whole loop
        raise RuntimeError(f"{name} called sys.exit") from error
    return _without_waiting(outcome.result())


def _cancel_again(task: asyncio.Task[Any], before: int) -> None:
    """Renew a cancellation, unless whoever asked for it has taken it back, as a timeout does."""
    if task.cancelling() > before:
        task.uncancel()
        task.cancel()


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine, as far as that can be told beforehand."""
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)


def _settle(outcome: Future[Any], function: Callable[[], Any]) -> None:
    try:
        outcome.set_result(function())
    except BaseException as error:  # noqa: BLE001  it is raised where the outcome is read
        outcome.set_exception(error)


def _without_waiting(result: Any) -> Any:
    """Refuse a coroutine where nothing can await it, so that it is not silently left undone."""
    if iscoroutine(result):
        result.close()
        raise BadInput(
            "wrong_thread",
            f"{result.__qualname__} is async, and cannot be waited for here",
            "Await it in an `async def`. A blocking handle has its async object as `.aio`",
        )
    return result


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
