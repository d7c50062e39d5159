"""Runs one operation to its end, or until a signal, and writes its results."""

import asyncio
import gc
import signal
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing

from algochat import terminal
from algochat.cli.context import Context, Result
from algochat.cli.operation import Exit
from algochat.cli.output import Stopped, emit, fields_of

Work = Awaitable[Result] | AsyncGenerator[Result, None]

STARTUP_SECONDS = 1  # Garbage collection stays off for this long, while imports run.


def run(work: Work, context: Context) -> int:
    """Return the exit status. A signal ends a stream normally, and raises Stopped otherwise."""
    status: int = Exit.OK
    signals: list[int] = []

    def write(result: Result) -> None:
        nonlocal status
        if context.json:
            emit(fields_of(result))
        else:
            result.show(context)
        status = getattr(result, "exit_code", status)

    async def perform() -> None:
        terminal.forbidden.set(context.non_interactive)
        terminal.pause_spinner.set(context.screen.still)
        loop, [task] = asyncio.get_running_loop(), asyncio.all_tasks()
        if not gc.isenabled():  # `main` turned it off.
            loop.call_later(STARTUP_SECONDS, gc.enable)

        def stop(number: int, _: object) -> None:
            signals.append(number)
            loop.call_soon_threadsafe(task.cancel)

        for number in before:
            signal.signal(number, stop)
        async with context.resources:
            if isinstance(work, Awaitable):
                write(await work)
            else:
                async with aclosing(work):
                    async for result in work:
                        write(result)

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        asyncio.run(perform())
    except asyncio.CancelledError:
        if not signals:
            raise
        if isinstance(work, Awaitable):
            raise Stopped(Exit(128 + signals[0]), context.underway) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status
