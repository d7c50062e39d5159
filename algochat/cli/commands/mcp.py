"""The command that serves a model."""

import json
import os
import shlex
import sys
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from algochat import terminal
from algochat.cli.config import read_config
from algochat.cli.context import Common, Context, SecondsOrNone
from algochat.cli.operation import Operation
from algochat.errors import BadInput
from algochat.files import expand

_NETWORK = "ALGOCHAT_NETWORK"
_COPIED_VARIABLES = (
    *("ALGOCHAT_BUDGET", "ALGOCHAT_CONTACT_BUDGET", "ALGOCHAT_POLL"),
    *("ALGOCHAT_MNEMONIC_FILE", "ALGOCHAT_PASSPHRASE_FILE"),
    *("ALGOCHAT_LOCALNET_DIR", "ALGOCHAT_LOCALNET_PORTS"),
    *("ALGOD_SERVER", "ALGOD_PORT", "INDEXER_SERVER", "INDEXER_PORT", "KMD_SERVER", "KMD_PORT"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NO_PROXY", "no_proxy"),
)
_SECRET_VARIABLES = (
    *("ALGOCHAT_MNEMONIC", "ALGOCHAT_PASSPHRASE", "ALGOCHAT_TOKEN"),
    *("ALGOD_TOKEN", "INDEXER_TOKEN", "KMD_TOKEN"),
    *("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"),  # which may hold a password
)
_URL_VARIABLES = (_NETWORK, "ALGOD_SERVER", "INDEXER_SERVER", "KMD_SERVER")  # may hold a key
_PATH_SUFFIXES = ("_FILE", "_DIR", "_BUNDLE")


@dataclass(frozen=True)
class Setup:  # The command and variables with which an MCP host starts the server.
    command: str
    args: list[str]
    env: dict[str, str]
    secrets_left_out: list[str]  # variables that are set here, and that the host will need

    def show(self, context: Context) -> None:
        variables = (f"--env={key}={value}" for key, value in self.env.items())
        line = shlex.join(["algochat", *variables, "--", self.command, *self.args])
        server = {"algochat": {"command": self.command, "args": self.args, "env": self.env}}
        context.say("An MCP host starts this command. To add it to one:")
        for host, text in (
            ("Claude Code", f"claude mcp add {line}"),
            ("Codex", f"codex mcp add {line}"),
            ("Claude Desktop, Cursor, .mcp.json", json.dumps({"mcpServers": server})),
            (".vscode/mcp.json", json.dumps({"servers": server})),
        ):
            context.say()
            context.say((host, "bold"))
            context.say(text)
        if self.secrets_left_out:
            context.say()
            context.say(
                f"These are secret, so add them yourself: {', '.join(self.secrets_left_out)}"
            )


async def mcp(
    *,
    config: Path | None = None,
    allowance: str | None = None,
    host_timeout: SecondsOrNone = None,
    setup: bool = False,
    context: Common,
) -> AsyncIterator[Setup]:
    """Serve the agent to a model as MCP tools, on standard input and output.

    At a terminal, it prints how to add it to a host instead.

    Args:
        config: A TOML file with the tasks that the model may take, their policy, and a council.
        allowance: The most that the model may pay for tasks in any 24 hours, such as "1 ALGO".
        host_timeout: The seconds after which the host gives up on a call, if not 60.
        setup: Only print how to add it to a host.
    """
    from importlib.util import find_spec

    from algochat.agent.agent import Agent
    from algochat.cli.mcp.config import Config, config_model
    from algochat.identity import Identity
    from algochat.units import parse_amount

    if not find_spec("mcp"):
        fix = 'Install the extra: pip install ".[mcp]" in a clone of the project'
        raise BadInput("no_mcp", "Serving MCP needs mcp, which is not installed", fix)
    chosen = read_config(config, config_model()) if config else Config()
    if allowance is not None:
        parse_amount(allowance)
    if host_timeout is not None and not 1 <= host_timeout <= 24 * 3600:
        raise BadInput("bad_timeout", "--host-timeout is from 1 second to a day", "Correct it")
    given = {"allowance": allowance, "host_timeout": host_timeout}
    flags = {key: value for key, value in given.items() if value is not None}
    chosen = chosen.model_copy(update=flags)
    name, _ = context.whoami()
    context.household.refuse_person(name)
    if setup or terminal.is_input():
        if config:  # a host seldom shows why a server would not start
            chosen.add_tasks(Agent(name, identity=Identity.generate(), home=context.home), config)
        yield _setup(context, name, config, flags)
        return
    if sys.stdin is None:
        message = "The server reads requests from standard input, which is closed"
        raise BadInput("input_needed", message, "Start it from an MCP host, or pass --setup")
    from algochat.cli.mcp.allowed import tools
    from algochat.cli.mcp.host import Host
    from algochat.cli.mcp.server import McpServer

    agent = await context.agent(name)
    if config:
        chosen.add_tasks(agent, config)
    await McpServer(Host(context, agent, chosen, config), tools(chosen)).run()


def _setup(context: Context, name: str, config: Path | None, flags: Mapping[str, object]) -> Setup:
    """Spell out all but the secrets, since a host has its own folder, PATH and variables."""
    from algochat.chain.network import without_secrets

    arguments = ["mcp", f"--as={name}", f"--home={context.household.path.absolute()}"]
    arguments += [f"--config={config.absolute()}"] if config else []
    arguments += [f"--{key.replace('_', '-')}={value}" for key, value in flags.items()]
    settings = {key: os.environ.get(key) for key in _COPIED_VARIABLES} | {_NETWORK: context.network}
    secrets = [key for key in _SECRET_VARIABLES if os.environ.get(key)]
    for key in _URL_VARIABLES:
        if (urls := settings[key]) and without_secrets(urls).strip() != urls.replace(" ", ""):
            secrets.append(key)
    env = {
        key: str(expand(value).absolute()) if key.endswith(_PATH_SUFFIXES) else value
        for key, value in settings.items()
        if value and key not in secrets
    }
    return Setup(sys.executable, ["-P", "-m", "algochat.cli", *arguments], env, secrets)


OPERATIONS = (Operation("mcp", mcp),)
