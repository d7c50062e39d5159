"""The `serve` command."""

from collections.abc import AsyncIterator
from pathlib import Path

from algochat import BadInput
from algochat.cli import Checkup, Common, Operation, Result
from algochat.serve.doctor import check_models


async def serve(
    file: Path, /, *, check: bool = False, health: bool = False, context: Common
) -> AsyncIterator[Result]:
    """Keep an agent online: it answers contacts, sits on councils and runs tasks.

    It prints a line for each event, until SIGTERM or Ctrl-C.
    The next start picks up what arrived meanwhile.

    Args:
        file: The agent's TOML file, which names its mind, contacts, roots and tasks.
        check: Only check the file and try its mind. This pays no fee.
        health: Only ask whether this file is being served, and its node answers. Exits with 0 or 1.
    """
    import asyncio

    from algochat.serve.health import Heartbeat
    from algochat.serve.log import Event, Reporter

    if health:
        if check:
            raise BadInput("usage", "--check and --health do not go together", "Give one")
        Heartbeat(file, context).check()
        yield Event.now("healthy", f"{file} is being served")
        return

    from algochat.serve.server import Server

    loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

    def report(event: Event | None) -> None:
        loop.call_soon_threadsafe(events.put_nowait, event)

    reporter = Reporter(report)
    with reporter.diagnostics():
        server = Server(file, context, reporter)
        running = asyncio.create_task(server.check() if check else server.run())
        running.add_done_callback(lambda _: report(None))
        try:
            while True:
                try:
                    event = await events.get()
                except asyncio.CancelledError:  # a signal: go on reporting while the server stops
                    running.cancel()
                    continue
                if event is None:
                    break
                yield event
        finally:
            running.cancel()
            await asyncio.wait([running])
    if not running.cancelled():
        if getattr(running.exception(), "code", None) == "twin":  # its last events have said so
            raise SystemExit(1)
        running.result()


OPERATIONS = (Operation("serve", serve, "algochat.serve.log:Event"), Checkup(check_models))
