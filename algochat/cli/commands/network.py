"""Runs the localnet for other processes to use, in the foreground or as a service."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from cyclopts import Parameter

from algochat.cli.context import Common, Context
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput, NodeUnavailable

if TYPE_CHECKING:
    from algochat.cli.service import Options, Running, Service

_Directory = Annotated[Path | None, Parameter(name="--dir")]
_Consensus = Literal["v41", "v42"] | None


@dataclass(frozen=True, kw_only=True)
class Status:  # Whether a localnet is running, and where.
    running: bool
    ours: bool = True  # False for a node that these commands cannot control, such as AlgoKit's
    network: str | None = None  # for --network, on this machine
    share: str | None = None  # for --network, on the team's machines
    directory: Path | None = None
    pid: int | None = None
    round: int | None = None
    genesis_id: str | None = None
    block_time: float = 0
    faults: str | None = None
    seed: int = 0

    def show(self, context: Context) -> None:
        from algochat.cli.service import spell

        if not self.running:
            context.say(f"The localnet is not running. {spell('start', self.directory)} starts it.")
            return
        what = "The localnet" if self.ours else "Another Algorand node, such as AlgoKit's,"
        at = "" if self.round is None else f": {self.genesis_id}, at round {self.round:,}"
        context.say((f"{what} is running", "bold"), at)
        for label, value in (
            ("Network", self.network),
            ("Chain", self.directory or (self.ours and "gone when this process ends")),
            ("Process", self.pid),
            ("Blocks", self.block_time and f"every {self.block_time:g} seconds"),
            ("Faults", self.faults and f"{self.faults}, with seed {self.seed}"),
        ):
            if value:
                context.say((f"{label:<9}", "dim"), str(value))
        if self.share:
            context.say("Whoever has this can use it, and take its money:")
            context.say((f"--network {self.share}", "bold"))


@dataclass(frozen=True)
class Stopped:  # The outcome of `localnet stop`.
    was_running: bool
    directory: Path

    def show(self, context: Context) -> None:
        stopped = "The localnet has stopped. Its chain is kept."
        context.say(stopped if self.was_running else "The localnet service was not running.")


@dataclass(frozen=True, kw_only=True)
class Reset(Status):  # The status after the chain was erased.
    def show(self, context: Context) -> None:
        context.say("The chain is erased.")
        super().show(context)


async def run(
    *,
    consensus: _Consensus = None,
    block_time: float = 0,
    faults: str | None = None,
    seed: int = 0,
    real_money: bool = False,
    host: str | None = None,
    ports: str | None = None,
    free_ports: bool = False,
    directory: _Directory = None,
    context: Common,
) -> AsyncIterator[Status]:
    """Run a localnet in the foreground, until interrupted.

    Args:
        consensus: The version of Algorand's rules, for a new chain. The default is v42.
        block_time: Seconds between blocks; MainNet has 2.8. With 0, each submission makes one.
        faults: What goes wrong, such as mainnet-like, or lost-replies=0.2,filters-off.
        seed: Decides when the faults strike.
        real_money: Make a chain on which MainNet's rules for budgets and keys apply.
        host: Share it with a team on this address, such as 0.0.0.0, under a token.
        ports: ALGOD,INDEXER,KMD. The default is AlgoKit's, which are the default network's.
        free_ports: Take any free ports, or those that the chain in --dir had last.
        directory: Keep the chain here, and carry it on. Without this it ends with the process.
    """
    import asyncio

    from algochat.chain.network import Network
    from algochat.cli.service import Options, Running, Service

    _refuse_network(context)
    if ports and free_ports:
        raise BadInput("usage", "There is both --ports and --free-ports", "Give one")
    options = Options(
        ports="0,0,0" if free_ports else ports,
        consensus=consensus,
        block_time=block_time,
        faults=faults,
        seed=seed,
        real_money=real_money,
        host=host,
    )
    enter = context.resources.enter_async_context
    try:
        with _explained("start", directory):
            net = options.localnet(directory)
            announce = await enter(Service(directory).hold()) if directory else None
            await enter(net)
    except BadInput as error:
        raise await _with_port_holder(error, options.ports, directory) from None
    running = Running(os.getpid(), Network.of(net).as_text(), options)
    if announce:
        announce(running)
    status = _describe(running, directory and directory.absolute())
    if not context.json:
        print(f"Ready: --network {status.share or status.network}", file=sys.stderr, flush=True)
    yield status
    await asyncio.Event().wait()


async def start(
    *,
    consensus: _Consensus = None,
    block_time: float | None = None,
    faults: str | None = None,
    seed: int | None = None,
    real_money: bool = False,
    host: str | None = None,
    ports: str | None = None,
    directory: _Directory = None,
    context: Common,
) -> Status:
    """Start the localnet in the background, on the chain that it had. Returns when it is ready.

    If it is running, it restarts with the options that you give here and keeps the others.

    Args:
        consensus: The version of Algorand's rules, for a new chain. The default is v42.
        block_time: Seconds between blocks; MainNet has 2.8. With 0, each submission makes one.
        faults: What goes wrong, such as mainnet-like, lost-replies=0.2,filters-off, or none.
        seed: Decides when the faults strike.
        real_money: Make a chain on which MainNet's rules for budgets and keys apply.
        host: Share it with a team on this address, such as 0.0.0.0, under a token.
        ports: ALGOD,INDEXER,KMD, with 0 for any. The default is AlgoKit's.
        directory: Where the chain is kept, if not in your user data.
    """
    from algochat.cli.service import Options, Service

    _refuse_network(context)
    asked: dict[str, Any] = {
        "consensus": consensus,
        "block_time": block_time,
        "faults": faults,
        "seed": seed,
        "real_money": real_money or None,
        "host": host,
        "ports": ports,
    }
    service = Service(directory)
    running = await service.running()
    given = {name: value for name, value in asked.items() if value is not None}
    options = replace(running.options if running else Options(), **given)
    if not running or options != running.options:
        if running:
            with _explained("start", directory):
                options.localnet(directory)  # Refuse a bad option before stopping it.
        with context.progress("Starting the localnet"):
            await service.stop()
            try:
                running = await _start(service, options)
            except BadInput:
                if running:  # Bring it back as it was, since others may be using it.
                    await service.start(running.options)
                raise
    return _describe(running, service.directory)


async def stop(*, directory: _Directory = None, context: Common) -> Stopped:
    """Stop the localnet that runs in the background. Its chain is kept.

    Args:
        directory: As given to start.
    """
    from algochat.cli.service import Service

    _refuse_network(context)
    service = Service(directory)
    return Stopped(await service.stop() is not None, service.directory)


async def status(*, directory: _Directory = None, context: Common) -> Status:
    """Say whether a localnet is running, and where. This starts nothing.

    Args:
        directory: As given to start.
    """
    from algochat.cli.service import Service

    _refuse_network(context)
    service = Service(directory)
    if running := await service.running():
        described = _describe(running, service.directory)
        return await _with_round(described) or described
    other = None if directory else await _other_node(None)
    return other or Status(running=False, directory=service.directory)


async def reset(*, directory: _Directory = None, context: Common) -> Reset:
    """Erase the localnet's chain. If it is running, it starts again on a new one.

    Agents keep their keys, and start afresh on the new chain.

    Args:
        directory: As given to start.
    """
    from algochat.cli.service import Service
    from localnet import erase_chain

    _refuse_network(context)
    service = Service(directory)
    was = await service.stop()
    if not was and not directory and await _other_node(None):
        message = "The node that is running is not ours to reset"
        fix = "If it is AlgoKit's, run `algokit localnet reset`. Otherwise stop it, and try again"
        raise BadInput("other_node", message, fix)
    with _explained("reset", directory):
        erase_chain(service.directory)
    if not was:
        return Reset(running=False, directory=service.directory)
    return Reset(**vars(_describe(await service.start(was.options), service.directory)))


def _refuse_network(context: Context) -> None:
    from algochat.chain.network import means_localnet

    if "--network" in context.typed and not means_localnet(context.network):
        message = "This command manages this machine's localnet, and takes no other network"
        raise BadInput("usage", message, "Leave out --network")


async def _start(service: "Service", options: "Options") -> "Running":
    """Start the service. A chain of another kind gives way if it has no transactions to lose."""
    from localnet import Localnet, erase_chain

    try:
        return await service.start(options)
    except BadInput as error:
        if error.code != "other_chain":
            raise
        with _explained("start", service.directory):
            async with Localnet(directory=service.directory) as old:
                is_empty = not old.transactions
            if not is_empty:
                raise
            erase_chain(service.directory)
    return await service.start(options)


def _describe(running: "Running", directory: Path | None) -> Status:
    options = running.options
    return Status(
        running=True,
        network=running.network,
        share=options.host and _shared_network(running.network, options.host),
        directory=directory,
        pid=running.pid,
        block_time=options.block_time,
        faults=options.faults,
        seed=options.seed,
    )


def _shared_network(text: str, host: str) -> str:
    """Return the --network value for other machines. It leaves out kmd, the wallet service."""
    import socket

    from algochat.chain.network import Network

    network = Network.of(text)
    algod, indexer = (
        f"http://{socket.gethostname()}:{urlsplit(url).port}" if host in ("0.0.0.0", "::") else url
        for url in (network.algod_url, network.indexer_url)
    )
    return Network(algod, indexer, network.token).as_text()


async def _with_port_holder(error: BadInput, ports: str | None, directory: Path | None) -> BadInput:
    """If the error is that a port is taken, and an Algorand node has it, say so in the error."""
    from algochat.chain.environment import localnet_urls
    from algochat.cli.service import Service, is_usual, listens

    if error.code != "port_taken" or not (node := await _other_node(ports)):
        return error
    algod, indexer, _ = localnet_urls(ports)
    usual = None if directory and is_usual(directory) else await Service().running()
    stop = "stop it where it was started (AlgoKit's with `algokit localnet stop`)"
    if usual and usual.network.startswith(f"{algod},"):
        stop = "stop it with `algochat localnet stop`"
    message = f"{error.message}, by an Algorand node ({node.genesis_id})"
    if await listens(indexer):
        fix = f"Use that one as it is, {stop}, or {_on_free_ports(directory)}"
    else:
        message += " whose indexer is not running"
        fix = f"Start its indexer, {stop}, or {_on_free_ports(directory)}"
    return BadInput(error.code, message, fix)


def _on_free_ports(directory: Path | None) -> str:
    from algochat.cli.service import spell

    return f"take free ports, as in {spell('start --ports 0,0,0', directory)}"


async def _other_node(ports: str | None) -> Status | None:
    """The node that already answers where ours would."""
    from algochat.chain.environment import localnet_urls
    from algochat.cli.service import listens

    if not ((urls := localnet_urls(ports)) and await listens(urls[0])):
        return None
    return await _with_round(Status(running=True, ours=False, network=",".join(urls)))


async def _with_round(status: Status) -> Status | None:
    """Add the node's round and genesis, or return None if no Algorand node answers in time."""
    import asyncio

    from algochat.chain.connection import connect
    from algochat.chain.network import Network

    with suppress(NodeUnavailable, TimeoutError):
        async with asyncio.timeout(2), connect(Network.of(status.network)) as chain:
            return replace(status, round=chain.follower.round, genesis_id=chain.genesis.id)
    return None


@contextmanager
def _explained(action: str, directory: Path | None) -> Iterator[None]:
    """Turn the errors of the localnet's Python API into ours, with fixes for the command line."""
    from algochat.cli.service import spell
    from localnet import LocalnetError

    try:
        yield
    except LocalnetError as error:
        reset = spell("reset", directory)
        fixes = {
            "port_taken": f"Stop the program that is using it, or {_on_free_ports(directory)}",
            "other_chain": f"Leave that option out, or erase the chain with {reset} and try again",
            "bad_directory": f"Give --dir one that you can write to. If it is damaged, run {reset}",
        }
        fix = fixes.get(error.code, error.fix.rstrip("."))
        raise BadInput(error.code, f"Cannot {action} the localnet: {error}", fix) from None


OPERATIONS = (
    Group("localnet", "Run a free Algorand network on this machine."),
    Operation("localnet start", start),
    Operation("localnet stop", stop),
    Operation("localnet status", status),
    Operation("localnet reset", reset),
    Operation("localnet run", run),
)
