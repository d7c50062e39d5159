"""Starting and stopping a whole network, and the few things its owner can ask of it."""

import math
import os
import secrets
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localnet.api import algod, indexer, kmd, serve
from localnet.archive import Archive
from localnet.directory import STATE, open_chain
from localnet.dispenser import Dispenser
from localnet.errors import LocalnetError, bad_option
from localnet.faults import Faults
from localnet.ledger import CONSENSUS, Genesis, Refusal
from localnet.ledger.block import FIRST_TRANSACTION_COUNTER
from localnet.ledger.encoding import MAX_UINT64, decode_address
from localnet.listening import LOOPBACK, listen, url_of
from localnet.node import Node

# These follow AlgoKit's LocalNet, so that tools made for it take us for it.
ALGOKIT_PORTS = (4001, 8980, 4002)
_TOKEN = "a" * 64
_GENESIS_ID = "dockernet-v1"

_REAL_MONEY_ID = "rehearsal-v1"  # any id that tools do not know as a localnet's would do
_DISPENSER_MICROALGOS = 10**16  # MainNet's whole supply, so no balance can overflow 64 bits


@dataclass(frozen=True, kw_only=True)
class _Running:
    """The parts of a Localnet that exist only once it has started."""

    node: Node
    dispenser: Dispenser
    state_dir: Path
    token: str
    urls: list[str]
    cleanup: AsyncExitStack


class Localnet:
    """A private Algorand network, for the length of an `async with` block.

    The servers run in the caller's event loop, so call blocking clients from a thread.

    Args:
        consensus: "v41" or "v42". A new chain takes the newest.
        block_time: With 0, each accepted submission makes a block at once, and there are no
            others. Otherwise submissions wait in a pool, and a block comes every so many seconds.
        faults: What goes wrong: a `Faults`, or text that it can parse, such as "mainnet-like".
        real_money: Take a genesis that agents do not know as free, so that MainNet's rules on
            budgets and keys apply.
        genesis: An id and a hash, to pass as one particular network.
        ports: algod's, the indexer's and kmd's; 0 takes any free one.
        directory: Keep the chain there, and carry on the one that is there, on its old ports.
        host: Share algod, the indexer and funding on this address, under a token of their own.
    """

    def __init__(
        self,
        *,
        consensus: str | None = None,
        block_time: float = 0,
        faults: Faults | str | None = None,
        real_money: bool = False,
        genesis: tuple[str, bytes] | None = None,
        ports: tuple[int, int, int] = (0, 0, 0),
        directory: str | os.PathLike[str] | None = None,
        host: str | None = None,
    ) -> None:
        if consensus is not None and consensus not in CONSENSUS:
            raise bad_option("consensus", consensus, " or ".join(map(repr, CONSENSUS)))
        if not (isinstance(block_time, int | float) and 0 <= block_time < math.inf):
            raise bad_option("block_time", block_time, "a number of seconds, or 0")
        if len(ports) != 3 or not all(type(port) is int and 0 <= port < 2**16 for port in ports):
            raise bad_option("ports", ports, "three port numbers: algod, indexer and kmd")
        if genesis and (real_money or not (genesis[0] and len(genesis[1]) == 32)):
            raise bad_option("genesis", genesis, "an id and a hash of 32 bytes, or real_money")
        if host == "":  # to a socket, that means everyone
            raise bad_option("host", host, "an address of this machine")
        genesis_id, genesis_hash = genesis or (_REAL_MONEY_ID if real_money else None, None)
        self._asked = {"consensus": consensus, "id": genesis_id, "hash": genesis_hash}
        self._block_time = block_time
        self._ports = ports
        self._directory = None if directory is None else Path(directory).absolute()
        self._host = host
        self._run: _Running | None = None
        self.faults = faults

    @property
    def algod_url(self) -> str:
        return self._started().urls[0]

    @property
    def indexer_url(self) -> str:
        return self._started().urls[1]

    @property
    def kmd_url(self) -> str:
        return self._started().urls[2]

    @property
    def token(self) -> str:
        return self._started().token if self._host else _TOKEN

    @property
    def state_dir(self) -> Path:
        """A private directory for state that should last as long as the chain, and no longer."""
        return self._started().state_dir

    @property
    def round(self) -> int:
        return self._started().node.ledger.round

    @property
    def transactions(self) -> int:
        """How many have been confirmed."""
        return self._started().node.ledger.last.counter - FIRST_TRANSACTION_COUNTER

    @property
    def faults(self) -> Faults:
        """Set it at any time. Its seed then starts afresh."""
        return self._faults

    @faults.setter
    def faults(self, faults: Faults | str | None) -> None:
        if not isinstance(faults, Faults | str | None):
            raise bad_option("faults", faults, 'a Faults, or text such as "mainnet-like"')
        self._faults = faults if isinstance(faults, Faults) else Faults.parse(faults or "")
        if self._run:
            self._run.node.change_faults(self._faults)

    @property
    def injected(self) -> Counter[str]:
        """How often each of the faults that go by chance has struck."""
        return self._started().node.injector.injected

    async def __aenter__(self) -> Self:
        if self._run and not self._run.node.stopped:
            raise LocalnetError(
                "this localnet is already running",
                code="already_running",
                fix="Use it as it is, or make another Localnet for a second network.",
            )
        async with AsyncExitStack() as stack:
            directory = self._directory or Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="localnet-"))
            )
            archive = open_chain(directory, durable=self._directory is not None)
            stack.callback(archive.close)
            hosts = (self._host or LOOPBACK, self._host or LOOPBACK, LOOPBACK)
            last_ports = archive.read_fact("ports") or (0, 0, 0)
            listeners = [
                stack.enter_context(listen(host, port, preferred=preferred))
                for host, port, preferred in zip(hosts, self._ports, last_ports, strict=True)
            ]
            archive.write_fact("ports", [listener.getsockname()[1] for listener in listeners])
            genesis, dispenser, secret = self._origin(archive)
            node = Node(genesis, archive, block_time=self._block_time, faults=self._faults)
            stack.callback(node.stop)
            token = secret if self._host else _TOKEN
            apps = (
                algod.application(node, token, faucet=dispenser if self._host else None),
                indexer.application(node, token),
                kmd.application(archive, dispenser, token),
            )
            for app, listener in zip(apps, listeners, strict=True):
                await stack.enter_async_context(serve(app, listener))
            self._run = _Running(
                node=node,
                dispenser=dispenser,
                state_dir=directory / STATE,
                token=token,
                urls=list(map(url_of, hosts, listeners)),
                cleanup=stack.pop_all(),
            )
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        run = self._started()
        run.node.stop()  # first, or the servers would wait for requests that wait for a block
        await run.cleanup.aclose()

    async def fund(self, address: str, microalgos: int) -> None:
        """Pay `address` from the dispenser, and return once the payment is in a block."""
        node = self._live_node()
        receiver = _receiver(address)
        if type(microalgos) is not int or not 0 <= microalgos <= MAX_UINT64:
            raise LocalnetError(
                f"cannot fund {microalgos!r} microalgos",
                code="bad_amount",
                fix="Give a whole number that is not negative; 1 ALGO is 1,000,000 microalgos.",
            )
        payment = self._started().dispenser.payment(node.ledger, receiver, microalgos)
        try:
            round_ = node.submit_own(payment)
        except Refusal as refusal:
            raise LocalnetError(
                f"the ledger refused to fund {address}: {refusal}",
                code="funding_refused",
                fix=f"Give a new account at least {node.ledger.consensus.min_balance(0):,} "
                "microalgos, and no more than the dispenser holds.",
            ) from None
        await node.wait_for_block_after(round_ - 1)
        if node.ledger.round < round_:
            raise _not_running()

    async def advance(self, rounds: int = 1) -> None:
        """Make so many blocks now."""
        node = self._live_node()
        if type(rounds) is not int or rounds < 0:
            raise bad_option("rounds", rounds, "a whole number that is not negative")
        for _ in range(rounds):
            node.make_block()

    def _started(self) -> _Running:
        if self._run is None:
            raise _not_running()
        return self._run

    def _live_node(self) -> Node:
        if (node := self._started().node).stopped:
            raise _not_running()
        return node

    def _origin(self, archive: Archive) -> tuple[Genesis, Dispenser, str]:
        """The chain's genesis, dispenser and token for sharing, which are fixed when it is made."""
        asked = {name: value for name, value in self._asked.items() if value}
        if not (origin := archive.read_fact("origin")):
            origin = {
                "consensus": max(CONSENSUS),
                "id": _GENESIS_ID,
                "hash": os.urandom(32),
                "timestamp": int(time.time()),
                "dispenser": os.urandom(32),
                "token": secrets.token_hex(32),
            } | asked
            archive.write_fact("origin", origin)
        if origin | asked != origin:
            raise LocalnetError(
                f"the chain in {self._directory} is {origin['id']} under {origin['consensus']}, "
                "and a chain keeps its genesis and its consensus",
                code="other_chain",
                fix="Reset it to start a new one, or leave those options out.",
            )
        dispenser = Dispenser(origin["dispenser"])
        genesis = Genesis(
            id=origin["id"],
            hash=origin["hash"],
            timestamp=origin["timestamp"],
            consensus=CONSENSUS[origin["consensus"]],
            dispenser=dispenser.address,
            dispenser_microalgos=_DISPENSER_MICROALGOS,
        )
        return genesis, dispenser, origin["token"]


def _receiver(address: object) -> bytes:
    try:
        if not isinstance(address, str):
            raise ValueError(f"it is of type {type(address).__name__}, not str")
        return decode_address(address)
    except ValueError as error:
        # The value is left out: what gets pasted here by mistake may be a secret phrase.
        raise LocalnetError(
            f"cannot fund something that is not an Algorand address: {error}",
            code="bad_address",
            fix="Give the account's address, all 58 characters of it.",
        ) from None


def _not_running() -> LocalnetError:
    return LocalnetError(
        "the localnet is not running",
        code="not_running",
        fix="Use it inside `async with Localnet() as net:`.",
    )
