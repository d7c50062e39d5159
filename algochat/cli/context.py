"""What every command is given: the common options, input and output, and the home's agents."""

import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from cyclopts import Parameter, Token

from algochat import terminal
from algochat.cli.screen import Screen, Segment
from algochat.cli.underway import Underway, in_words
from algochat.errors import AlgoChatError, BadInput
from algochat.files import read_bytes, read_text

if TYPE_CHECKING:
    from algochat import attachment
    from algochat.agent.agent import Agent
    from algochat.chain.network import Network
    from algochat.cli.home import Home
    from algochat.identity import Identity

MAX_TEXT_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Context:  # The common options, and a command's way to the terminal and to its agent.
    json: Annotated[bool, Parameter(env_var="ALGOCHAT_JSON")] = False
    """Print one JSON object, errors included."""
    home: Annotated[Path | None, Parameter(env_var="ALGOCHAT_HOME")] = None
    """Where keys and state are kept."""
    network: Annotated[str | None, Parameter(env_var="ALGOCHAT_NETWORK")] = field(
        default=None, repr=False
    )
    """localnet (the default), testnet, mainnet, or ALGOD_URL,INDEXER_URL[,token=TOKEN]."""
    name: Annotated[str | None, Parameter(name="--as", env_var="ALGOCHAT_AS")] = None
    """The agent to act as, if the home has several."""
    non_interactive: Annotated[bool, Parameter(env_var="ALGOCHAT_NON_INTERACTIVE")] = False
    """Never prompt."""
    typed: Annotated[frozenset[str], Parameter(parse=False)] = frozenset()
    """The common options, such as "--network", that were typed and not taken from a variable."""

    @cached_property
    def resources(self) -> AsyncExitStack:
        """What is entered here stays open until the command's result has been written out."""
        return AsyncExitStack()

    @cached_property
    def underway(self) -> Underway:
        """The job and the payments that a timeout or a signal would leave going."""
        return Underway()

    # Output

    @cached_property
    def screen(self) -> Screen:
        return Screen()

    def say(self, *segments: Segment, indent: int = 0) -> None:
        """Print a line for a person, and nothing under --json. No text can act as markup.

        An indented line is wrapped. Any other stays whole, so that it can be copied.
        """
        if not self.json:
            self.screen.line(segments, indent)

    def quote(self, text: str, indent: int = 2) -> None:
        """Print someone's lines, indented so that none can pass for ours."""
        for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"):
            self.say(line, indent=indent)

    def progress(self, text: str) -> AbstractContextManager[Callable[[str], None]]:
        """Show a spinner while the block runs, if someone is watching. It yields an updater."""
        if self.json or not (sys.stderr and sys.stderr.isatty()):
            return nullcontext(lambda _: None)
        return self.screen.progress(text)

    # Input

    @property
    def interactive(self) -> bool:
        return not self.non_interactive and terminal.is_attended()

    def ask(self, question: str, *, option: str, secret: bool = False) -> str:
        """A line from the person. With nobody to ask, raises BadInput that names the option."""
        return terminal.ask(question, fix=f"Pass {option}", secret=secret)

    def confirm(self, question: str, *, option: str = "--yes") -> None:
        """Return if the person says yes, and raise BadInput otherwise."""
        if self.ask(f"{question} [y/N]", option=option).strip().lower() not in ("y", "yes"):
            raise BadInput("declined", "Nothing was done", f"Answer yes, or pass {option}")

    def text(
        self,
        argument: str | None,
        file: Path | None = None,
        *,
        what: str = "the text",
        limit: int = MAX_TEXT_BYTES,
    ) -> str:
        """The argument, or else the file, or else standard input, which `-` also means."""
        fix = f"Give {what} as an argument, with --file, or on standard input"
        if argument is not None and file is not None:
            raise BadInput("usage", f"There is both an argument and a file for {what}", "Give one")
        if argument not in (None, "-"):
            return str(argument)
        if not (text := read_text(file or Path("-"), what, limit)):
            raise BadInput("input_needed", f"There is nothing in {what}", fix)
        return text

    def attachment(self, path: Path) -> "attachment.File":
        """The file that is to be sent, which is standard input for `-`."""
        from algochat.attachment import MAX_FILE_BYTES, File

        if str(path) == "-":
            return File("", read_bytes(path, "the attached file", MAX_FILE_BYTES))
        file = File.read(path)
        if file.name != unicodedata.normalize("NFC", path.name):
            self.say(f"{path.name} is sent as {file.name}, a name that is safe to save anywhere.")
        return file

    def save_folder(self, given: Path | None) -> Path | None:
        """Where the files of a result are to be saved, if anywhere."""
        return given

    # Agents

    def addresses(self) -> dict[str, str]:
        """The name and address of each agent of this home."""
        return self.household.addresses

    def whoami(self, name: str | None = None) -> tuple[str, str]:
        """The name and address in use, with no node and no passphrase."""
        return self.household.whoami(name)

    def identity(self, name: str | None = None) -> "Identity":
        """The key in use, with no node. This may prompt for its passphrase."""
        return self.household.identity(name)

    @property
    def network_name(self) -> str:
        """What the network was called, which proves nothing. `Network.of` drops quotes too."""
        return (self.network or "").strip().strip("\"'").strip().lower()

    async def find_network(self) -> "Network":
        """The network in use."""
        return await self.household.find_network()

    async def agent(self, name: str | None = None, **options: Any) -> "Agent":
        """An agent that has yet to start, with Agent's `options`. A new name gets a new key."""
        return await self.household.agent(name, **options)

    async def start(self, agent: "str | Agent | None" = None, *, publish: bool = False) -> "Agent":
        """Run the agent in use, a named one or one from `agent`, until the output is out."""
        if agent is None or isinstance(agent, str):
            agent = await self.household.agent(agent, publish=publish)
        with self.progress(f"Starting {agent.name}"):
            try:
                await self.resources.enter_async_context(agent)
            except BadInput as error:
                if error.code != "recovery_needed" or not await self.household.recover(agent):
                    raise
                await self.resources.enter_async_context(agent)
        self.resources.callback(self._note_payments, agent)  # just before the agent stops
        self.household.introduce(agent)
        return agent

    def _note_payments(self, agent: "Agent") -> None:
        with suppress(AlgoChatError):  # the store has failed, or the command has stopped the agent
            stored = agent.account.unsettled()
            self.underway.payments += [in_words(p) for p in stored if p.status == "sending"]

    async def open(self) -> "Agent":
        """As `start`, for a command that needs only the store: nothing is fetched or sent."""
        agent = await self.household.agent(publish=False)
        await self.resources.enter_async_context(agent.offline())
        self.household.introduce(agent)
        return agent

    async def open_without_node(self) -> "Agent | None":
        """As `open`, if the home alone shows which network is meant."""
        if not (genesis_hash := self.household.stored_network(self.network_name)):
            return None
        agent = await self.household.agent(publish=False)
        return await self.resources.enter_async_context(agent.offline(genesis_hash))

    def resolve(self, agent: "Agent", who: str) -> str:
        """Turn the name of one of this home's agents into its address, and never guess."""
        return self.household.resolve(agent, who)

    def names(self, agent: "Agent") -> dict[str, str]:
        """What to call each address that has a name here."""
        return self.household.names(agent)

    @cached_property
    def household(self) -> "Home":
        from algochat.cli.home import Home

        return Home(self.home, self.name, self.network)


# The type of an operation's `context`, which is filled from the common options and not its own.
Common = Annotated[Context, Parameter(parse=False)]
# For an argument or option that may be `-`: Annotated[Path, Input].
Input = Parameter(allow_leading_hyphen=True)
Text = Annotated[str | None, Input]
File = Annotated[Path | None, Input]


def _seconds(_: type, tokens: Sequence[Token]) -> float:
    from algochat.units import parse_duration

    try:
        return float(tokens[-1].value)
    except ValueError:
        return parse_duration(tokens[-1].value)


# A time to wait. On the command line it may have a unit, as in 90s or 2h.
Seconds = Annotated[float, Parameter(converter=_seconds)]
SecondsOrNone = Annotated[float | None, Parameter(converter=_seconds)]


class Result(Protocol):
    """A dataclass. Its fields are the command's JSON, and `show` is what a person sees."""

    def show(self, context: Context) -> None: ...
