"""The command that serves a model."""

import json
import shlex
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from algochat import terminal
from algochat.cli.config import read_config
from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.errors import BadInput


@dataclass(frozen=True)
class Setup:
    command: str
    args: list[str]

    def show(self, context: Context) -> None:
        line = shlex.join([self.command, *self.args])
        server = {"command": self.command, "args": self.args}
        context.say("An MCP host starts this command. To add it to one:")
        for host, text in (
            ("Claude Code", f"claude mcp add algochat -- {line}"),
            ("Codex", f"codex mcp add algochat -- {line}"),
            ("Claude Desktop, Cursor, .mcp.json", json.dumps({"mcpServers": {"algochat": server}})),
            (".vscode/mcp.json", json.dumps({"servers": {"algochat": server}})),
        ):
            context.say()
            context.say((host, "bold"))
            context.say(text)


async def mcp(
    *, config: Path | None = None, setup: bool = False, context: Common
) -> AsyncIterator[Setup]:
    """Serve the agent to a model as MCP tools, on standard input and output.

    At a terminal, it prints how to add it to a host instead.

    Args:
        config: A TOML file with the tasks that the model may take, their policy, and a council.
        setup: Only print how to add it to a host.
    """
    from importlib.util import find_spec

    from algochat.cli.mcp.config import Config

    if not find_spec("mcp"):
        raise BadInput("no_mcp", "MCP is an extra", "Run: pip install 'algochat[mcp]'")
    chosen = read_config(config, Config) if config else Config()
    home, (name, _) = context.household, context.whoami()
    if (entry := home.keystore.entry(name)) and entry.role == "person":
        message = f"{name} is a person, whose authority a model must not have"
        raise BadInput("person_key", message, "Make an agent with `algochat init`, and pass --as")
    if setup or terminal.is_input():
        yield _setup(context, name, config)
        return
    from algochat.cli.mcp.allowed import tools
    from algochat.cli.mcp.host import Host
    from algochat.cli.mcp.server import Service

    agent = await context.agent(name)
    try:
        chosen.apply(agent)
    except BadInput as error:
        raise BadInput(error.code, f"{config}: {error.message}", error.fix) from None
    await Service(Host(context, agent, chosen), tools(chosen)).run()


def _setup(context: Context, name: str, config: Path | None) -> Setup:
    """Everything is spelled out, since a host has its own folder, PATH and variables."""
    options = {
        "--as": name,
        "--home": context.home and context.home.absolute(),
        "--network": context.network,
        "--config": config and config.absolute(),
    }
    given = [f"{option}={value}" for option, value in options.items() if value]
    return Setup(sys.executable, ["-P", "-m", "algochat.cli", "mcp", *given])


OPERATIONS = (Operation("mcp", mcp),)
