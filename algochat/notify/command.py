"""The `notify` command."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from algochat.cli import Common, Context, Operation


@dataclass(frozen=True)
class Told:  # One line of the log.
    time: datetime
    text: str

    def show(self, context: Context) -> None:
        context.say((f"{self.time:%Y-%m-%dT%H:%M:%SZ} ", "dim"), self.text)


async def notify(file: Path, /, *, context: Common) -> AsyncIterator[Told]:
    """Tell webhooks, or a bridge, of this agent's reviews and other events.

    It runs beside whatever serves the agent, until SIGTERM or Ctrl-C, and takes no mail or task.

    Args:
        file: A TOML file of [[notify]] tables.
    """
    import asyncio

    from algochat.cli import blaming, read_config
    from algochat.notify.notifier import Notifier
    from algochat.notify.table import NotifyFile

    targets, lines = read_config(file, NotifyFile).notify, asyncio.Queue[str | None]()
    context.household.refuse_person(context.whoami()[0])
    agent = await context.start()
    with blaming(file, "notify"):
        resolved = [each.resolved(lambda who: context.resolve(agent, who)) for each in targets]
        notifier = Notifier(agent, resolved, on_told=lines.put_nowait)
    async with notifier:
        yield Told(datetime.now(UTC), f"Following the events of {agent.name}")
        running = asyncio.create_task(agent.run())  # It ends only if the agent fails.
        running.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            while line := await lines.get():
                yield Told(datetime.now(UTC), line)
            await running
        finally:
            running.cancel()


OPERATIONS = (Operation("notify", notify),)
