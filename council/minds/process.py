"""Runs a command that a user has configured: with no shell, no secrets and a time limit."""

import asyncio
import os
import shutil
import signal
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from algochat import AlgoChatError, BadInput

MAX_OUTPUT_BYTES = 256 * 1024  # kept of each stream, from its end, where programs say how it went
_INHERITED = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER")
_DRAIN_SECONDS = 5  # for a pipe that something outside the command's process group holds open


def _not_one_string(value: object) -> object:
    if isinstance(value, str):
        fix = 'Give a list, such as ["make", "test"]'
        raise BadInput("bad_command", "No shell splits a command into words", fix)
    return value


def _not_the_agents(name: str) -> str:
    if name.startswith(("ALGOCHAT_MNEMONIC", "ALGOCHAT_PASSPHRASE")):
        raise BadInput("bad_command", f"{name} would hand over the agent's key", "Remove it")
    return name


Arguments = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    BeforeValidator(_not_one_string),
    Field(min_length=1),
]
Variable = Annotated[
    str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_the_agents)
]


class Finished(NamedTuple):
    status: int
    out: str
    err: str
    cut: bool  # the start of `out` was dropped


def require_program(program: str, directory: Path) -> None:
    """Raises BadInput unless `run` would find it."""
    if not shutil.which(directory.absolute() / program if os.sep in program else program):
        fix = "Install it, or give the path of a file that can be run"
        raise BadInput("bad_command", f"There is no program called {program}", fix)


async def run(
    arguments: Sequence[str],
    *,
    directory: Path,
    seconds: float,
    env: Iterable[str] = (),
    stdin: str = "",
) -> Finished:
    """`env` names variables to pass on. However this ends, the command's children end with it."""
    name = Path(arguments[0]).name
    # Cancelled while it starts a command, asyncio would kill that alone and wait for its children.
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Capture,
            *arguments,
            cwd=directory,
            env={key: os.environ[key] for key in (*_INHERITED, *env) if key in os.environ},
            start_new_session=True,
        )
    )
    try:
        transport, capture = await asyncio.shield(starting)
        pipe = transport.get_pipe_transport(0)
        assert isinstance(pipe, asyncio.WriteTransport)
        pipe.write(stdin.encode(errors="replace"))
        pipe.write_eof()
        async with asyncio.timeout(seconds):
            await capture.exited.wait()
    except TimeoutError:
        message = f"{name} was stopped after {seconds:g} seconds"
        raise AlgoChatError("timed_out", message, "Allow it longer") from None
    except OSError as error:
        message = f"{name} could not be started: {error.strerror}"
        raise AlgoChatError("command_failed", message, "Check the command") from None
    finally:
        await asyncio.shield(_end(starting))
    out, err = (stream.decode(errors="replace") for stream in capture.streams.values())
    return Finished(transport.get_returncode() or 0, out, err, capture.cut)


async def _end(starting: Awaitable[tuple[asyncio.SubprocessTransport, "_Capture"]]) -> None:
    with suppress(OSError):  # it never started, or its output is held open
        transport, capture = await starting
        with closing(transport):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            async with asyncio.timeout(_DRAIN_SECONDS):
                await capture.closed.wait()


class _Capture(asyncio.SubprocessProtocol):
    """Tells the command's exit from the closing of its pipes, which a child may have inherited."""

    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.cut = False
        self.exited, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        stream = self.streams[fd]
        stream += data
        self.cut |= fd == 1 and len(stream) > MAX_OUTPUT_BYTES
        del stream[:-MAX_OUTPUT_BYTES]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
