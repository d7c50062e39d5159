"""The `a2a serve` command."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from algochat.a2a.extra import require_a2a
from algochat.cli import Common, Context, Group, Operation, own_files
from algochat.cli.context import Seconds
from algochat.files import expand, explained, make_private_directory, read_text, write_private

_MAX_TOKEN_FILE_BYTES = 4096


@dataclass(frozen=True)
class Line:  # One line of the gateway's log. The first says where it listens.
    time: datetime
    level: str  # info, warning or error
    text: str
    url: str | None = None
    token_file: Path | None = None

    def show(self, context: Context) -> None:
        context.say((f"{self.time:%Y-%m-%dT%H:%M:%SZ} ", "dim"), self.text)


async def serve(
    who: str,
    /,
    *,
    port: int = 8722,
    allowance: str | None = None,
    grant: str | None = None,
    token_file: Path | None = None,
    start_within: Seconds = 3600,
    timeout: Seconds = 86400,
    max_open: int = 100,
    context: Common,
) -> AsyncIterator[Line]:
    """Let A2A clients on this machine call an AlgoChat agent, as one of your agents.

    It runs until SIGTERM or Ctrl-C. Its tasks go on, and are there again at its next start.

    Args:
        who: The agent that they call: an address, a contact, or another agent of this home.
        port: The port on 127.0.0.1, or 0 for any free one.
        allowance: The prices that it may pay in any 24 hours, such as "1 ALGO". Else it pays none.
        grant: The grant to ask with: its id or its text. Else a held one is picked.
        token_file: A file with the token that clients must send. Else ALGOCHAT_A2A_TOKEN is used,
            or a token is made and kept in the home.
        start_within: How long the agent has to take up a job, or to reply to a message.
        timeout: How long a job may take in all.
        max_open: How many tasks may be unfinished at once.
    """
    require_a2a("uvicorn", "sse_starlette")
    import asyncio

    from algochat.a2a import Gateway
    from algochat.a2a.gateway.log import logged

    context.household.refuse_person(context.whoami()[0])
    agent = await context.start()
    peer = agent.resolve(context.resolve(agent, who))
    token = None if token_file else os.environ.get("ALGOCHAT_A2A_TOKEN")
    if not token:
        folder = context.household.path.absolute() / "a2a" / f"{agent.name}-{peer[:8]}"
        token_file = expand(token_file) if token_file else _own_token(folder)
        own_files.secrets.add(token_file)
        token = read_text(token_file, "the token's file", _MAX_TOKEN_FILE_BYTES)
    gateway = Gateway(
        agent,
        peer,
        port=port,
        token=token.strip(),
        allowance=allowance,
        grant=None if grant is None else await agent.find_grant(grant),
        start_within=start_within,
        timeout=timeout,
        max_open=max_open,
    )
    async with gateway:
        with logged() as lines:
            paying = f"prices of up to {allowance} a day" if allowance else "no price"
            text = (
                f"A2A clients can call {who} at {gateway.url}, as {agent.name}, paying {paying}."
                f" The token is in {token_file or 'ALGOCHAT_A2A_TOKEN'}"
            )
            yield Line(datetime.now(UTC), "info", text, gateway.url, token_file)
            running = asyncio.create_task(agent.run())  # It ends only if the agent fails.
            running.add_done_callback(lambda _: lines.put_nowait(None))
            try:
                while line := await lines.get():
                    yield Line(datetime.now(UTC), *line)
                await running
            finally:
                running.cancel()


def _own_token(folder: Path) -> Path:
    """The file with the gateway's token, which is made the first time."""
    import secrets

    path = folder / "token"
    with explained(f"write {path}", "Give a token with --token-file"), suppress(FileExistsError):
        make_private_directory(folder)
        write_private(path, f"{secrets.token_urlsafe(32)}\n".encode(), replace=False)
    return path


OPERATIONS = (Group("a2a", "Let any A2A client call an agent."), Operation("a2a serve", serve))
