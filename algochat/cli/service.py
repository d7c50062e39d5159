"""The localnet as a background service: `algochat localnet run --dir`, detached.

The process that runs a directory's chain holds that directory's lock, which the system lets go
of however it dies. Once it is serving, it writes a record of where. The record counts only while
the lock is held, so a stale one never sends a signal to a process that has inherited its number.
Testing the lock means holding it for a moment, so a second lock lets only one process test at once.
"""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from algochat.chain.environment import (
    LOCALNET_RECORD,
    localnet_directory,
    localnet_ports,
    localnet_urls,
)
from algochat.chain.network import Network, means_localnet
from algochat.errors import BadInput, NodeUnavailable
from algochat.files import explained, make_private_directory, write_private
from algochat.store.lock import Lock

if TYPE_CHECKING:
    from localnet import Localnet

_FORMAT = 1
_WAIT_SECONDS = 30  # for a start or a stop, on a machine that is very busy


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `localnet run`, under the names that they have there."""

    ports: str | None = None
    consensus: str | None = None
    block_time: float = 0
    faults: str | None = None
    seed: int = 0
    real_money: bool = False
    host: str | None = None

    def localnet(self, directory: Path | None) -> "Localnet":
        from localnet import Faults, Localnet

        return Localnet(
            ports=localnet_ports(self.ports),
            consensus=self.consensus,
            block_time=self.block_time,
            faults=Faults.parse(self.faults or "", seed=self.seed),
            real_money=self.real_money,
            host=self.host,
            directory=directory,
        )

    def arguments(self) -> list[str]:
        given = asdict(replace(self, ports=",".join(map(str, localnet_ports(self.ports)))))
        return [
            f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in given.items()
            if value is not None and value is not False
        ]


class Running(NamedTuple):
    """What a running service records about itself."""

    pid: int
    network: str
    options: Options


async def reach(network: str | None) -> Network:
    """Return the network to use. If it is the localnet and nothing answers, start it first."""
    from algochat.agent import settings  # slow to import, and the service itself does without

    if means_localnet(network or settings.variable("NETWORK")):
        service, usual = Service(), localnet_urls()
        if not (await service.running() or (usual and await listens(usual[0]))):
            await service.start(Options())
            if sys.stderr and sys.stderr.isatty():
                print("Started the localnet. `algochat localnet stop` ends it.", file=sys.stderr)
    return settings.find_network(network)


class Service:
    """Starts, finds and stops the background localnet of one directory."""

    def __init__(self, directory: Path | None = None) -> None:
        self.directory = (directory or localnet_directory()).absolute()
        self._lock_file = self.directory / "localnet.lock"
        self._lock = Lock(self._lock_file)
        self._record = self.directory / LOCALNET_RECORD
        self._log = self.directory / "localnet.log"

    async def running(self) -> Running | None:
        """Return the service's record, or None if it is not running. A start is waited for."""
        async for _ in _attempts(_WAIT_SECONDS):
            if await self._is_free():
                return None
            if found := self._read():
                return found
        raise self._stuck("does not finish starting")

    async def start(self, options: Options) -> Running:
        """Return once it serves. If another command has just started it, that will do."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith("ALGOCHAT_")}
        # The child's advice depends on which directory the commands use when given none.
        variables["ALGOCHAT_LOCALNET_DIR"] = str(localnet_directory().absolute())
        with self._writable(), self._log.open("ab") as log:
            child = subprocess.Popen(  # noqa: ASYNC220  asyncio kills its children at exit
                [
                    *(sys.executable, "-P", "-m", "algochat.cli", "localnet", "run", "--json"),
                    *(f"--dir={self.directory}", *options.arguments()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.directory,
                env=variables,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),  # the same, on Windows
            )
        assert child.stdout
        with child.stdout as pipe:
            line = b""
            try:
                with suppress(TimeoutError):
                    line = await asyncio.wait_for(asyncio.to_thread(pipe.readline), _WAIT_SECONDS)
            finally:
                if not line:
                    child.kill()  # which also frees the thread
        error = json.loads(line).get("error") if line else None
        if error or not line:
            await asyncio.to_thread(child.wait)
        else:
            child.returncode = 0  # it is meant to outlive us, so Popen need not warn that it does
        if error and error["code"] != "already_running":
            raise BadInput(error["code"], error["message"], error["fix"])
        if found := await self.running():
            return found
        raise BadInput(**error) if error else self._stuck("did not start")

    async def stop(self) -> Running | None:
        """Stop the service and return its record, or None if it was not running."""
        if found := await self.running():
            for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
                with suppress(ProcessLookupError):
                    os.kill(found.pid, number)
                async for _ in _attempts(_WAIT_SECONDS / 6):
                    if await self._is_free() or ((now := self._read()) and now.pid != found.pid):
                        return found
            raise self._stuck("does not stop")
        return None

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[Callable[[Running], None]]:
        """Hold the service's lock during the block. Yields a function that writes the record."""
        with self._writable():
            if not await self._take_lock(keep=True):
                message = f"A localnet is already running in {self.directory}"
                fix = f"Use it, or {spell('stop', self.directory)}"
                raise BadInput("already_running", message, fix)

        def announce(running: Running) -> None:
            record = running._asdict() | {"format": _FORMAT, "options": asdict(running.options)}
            write_private(self._record, json.dumps(record).encode())

        try:
            yield announce
        finally:
            self._record.unlink(missing_ok=True)
            self._lock.release()

    async def _is_free(self) -> bool:
        return not self._lock_file.exists() or await self._take_lock(keep=False)

    async def _take_lock(self, *, keep: bool) -> bool:
        """Take the lock, and release it at once unless `keep`. False if the service holds it."""
        turn = Lock(self.directory / "localnet-turn.lock")
        async for _ in _attempts(_WAIT_SECONDS):
            if turn.acquire():
                break
        else:
            raise self._stuck("is held up by another command")
        with ExitStack() as stack:
            stack.callback(turn.release)
            if not self._lock.acquire():
                return False
            if not keep:
                stack.callback(self._lock.release)
            self._record.unlink(missing_ok=True)  # left by a process that was killed
            return True

    def _read(self) -> Running | None:
        with suppress(FileNotFoundError):
            record = json.loads(self._record.read_bytes())
            return Running(record["pid"], record["network"], Options(**record["options"]))
        return None

    @contextmanager
    def _writable(self) -> Iterator[None]:
        fix = "Choose another directory with --dir or ALGOCHAT_LOCALNET_DIR"
        with explained(f"keep the localnet in {self.directory}", fix):
            make_private_directory(self.directory)
            yield

    def _stuck(self, what: str) -> NodeUnavailable:
        return NodeUnavailable("localnet_failed", f"The localnet {what}", f"See {self._log}")


def is_usual(directory: Path) -> bool:
    """Whether this is the directory that the commands use when they are given none."""
    return directory.absolute() == localnet_directory().absolute()


def spell(command: str, directory: Path | None) -> str:
    """A `localnet` command to quote in advice, with --dir unless the directory is the usual one."""
    if directory and not is_usual(directory):
        command += f" --dir {shlex.quote(str(directory.absolute()))}"
    return f"`algochat localnet {command}`"


async def listens(url: str) -> bool:
    try:
        _, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
    except OSError:
        return False
    writer.close()
    return True


async def _attempts(seconds: float) -> AsyncIterator[None]:
    """Yield at once, and then every 10 ms until the time is up."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(0.01)
        yield
