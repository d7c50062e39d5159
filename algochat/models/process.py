"""Runs a command that a user has configured: in a sandbox, with no shell and a time limit."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from algochat.errors import AlgoChatError, BadInput
from algochat.own_files import find_program, folders_of, named_files, own_files, scripts_of
from algochat.sandbox import system
from algochat.sandbox.advice import advise
from algochat.sandbox.layout import Access, lay_out

MAX_OUTPUT_BYTES = 256 * 1024  # kept of each stream, from its end, where programs say how it went
INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"),
    # Windows has these instead, and many of its programs cannot start without them.
    *("COMSPEC", "PATHEXT", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
)
_DRAIN_SECONDS = 5  # for a pipe that something outside the command's process group holds open


class Finished(NamedTuple):
    """The exit status and the output of a command."""

    status: int
    out: bytes
    err: bytes
    cut: bool  # the start of `out` was dropped
    advice: str = ""  # for the owner of a command that failed in the sandbox

    @property
    def said(self) -> str:
        """Both streams, for an error or a log. A byte that is not UTF-8 is spelled out."""
        return b"\n".join((self.out, self.err)).decode(errors="backslashreplace").strip()


def require_program(program: str, directory: Path) -> None:
    """Raises BadInput unless `run` would find it."""
    if not find_program(program, directory):
        fix = "Install it, or give the path of a file that can be run"
        raise BadInput("bad_command", f"There is no program called {program}", fix)


def prepare(
    commands: Sequence[Sequence[str]],
    directory: Path,
    access: Access,
    *,
    strict: Sequence[Sequence[str]] = (),
) -> Access:
    """Record what the commands run and where they write, and give the access to run them with.

    `strict` lists those of them that are checks or minds. Every file that they name is read-only.
    """
    own_files.named.update((directory.absolute(), *access.read, *access.write))
    directory = directory.resolve()
    programs = frozenset(filter(None, (find_program(words[0], directory) for words in commands)))
    scripts = {path for command in commands for path in scripts_of(command, directory)}
    named = {at for one in commands for at in named_files(one, directory, every=one in strict)}
    written = {path.resolve() for path in access.write}
    named = {path for path in named if path.resolve() not in written}
    own_files.scripts.update(scripts, named)
    code = folders_of(scripts | {path for path in named if os.access(path, os.X_OK)})
    # What lies beside a confined task's script, in the task's own directory, is the task's work.
    work = {directory} if access.writes_directory and access.sandbox else set()
    own_files.code.update(folder for folder in code if folder.resolve() not in work)
    own_files.writable.update(access.write, [directory] if access.writes_directory else [])
    # A script that is a link is not made readable, since a task may have planted the link earlier.
    plain = {path for path in scripts if os.path.realpath(path) == os.path.normpath(path)}
    return replace(access, programs=programs, scripts=frozenset(plain))


async def run(
    arguments: Sequence[str],
    *,
    directory: Path,
    seconds: float,
    env: Iterable[str] = (),
    stdin: str = "",
    access: Access | None = None,
) -> Finished:
    """Run a command with the variables that `env` names, and the `access` that `prepare` gave.

    However this ends, the command's children end with it.
    """
    access = access or prepare([arguments], directory, Access())
    name = Path(arguments[0]).name
    if not access.sandbox:
        return await _run(name, arguments, directory, seconds, env, stdin)
    layout = await asyncio.to_thread(lay_out, directory, access)
    with system.launcher(layout) as launcher:
        words = [*launcher, *arguments]
        done = await _run(name, words, directory, seconds, env, stdin, system.before_exec)
    return done._replace(advice=advise(layout, done.said)) if done.status else done


async def _run(
    name: str,
    arguments: Sequence[str],
    directory: Path,
    seconds: float,
    env: Iterable[str],
    stdin: str,
    before_exec: Callable[[], None] | None = None,
) -> Finished:
    # The start is shielded: if cancelled, asyncio would kill only the command, not its children.
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Capture,
            *arguments,
            cwd=directory,
            env={key: os.environ[key] for key in (*INHERITED, *env) if key in os.environ},
            start_new_session=True,
            preexec_fn=before_exec,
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
    except (OSError, subprocess.SubprocessError) as error:
        message = f"{name} could not be started: {getattr(error, 'strerror', error)}"
        raise AlgoChatError("command_failed", message, "Check the command") from None
    finally:
        await asyncio.shield(_end(starting))
    out, err = map(bytes, capture.streams.values())
    return Finished(transport.get_returncode() or 0, out, err, capture.cut)


async def _end(starting: Awaitable[tuple[asyncio.SubprocessTransport, "_Capture"]]) -> None:
    # It may never have started, or its output may be held open.
    with suppress(OSError, subprocess.SubprocessError):
        transport, capture = await starting
        with closing(transport):
            with suppress(OSError, subprocess.SubprocessError):
                await _kill_tree(transport)
            async with asyncio.timeout(_DRAIN_SECONDS):
                await capture.closed.wait()


async def _kill_tree(transport: asyncio.SubprocessTransport) -> None:
    """Kill a command and its children. Windows can find those only while the command runs."""
    if hasattr(os, "killpg"):
        os.killpg(transport.get_pid(), signal.SIGKILL)
    elif transport.get_returncode() is None:
        # By its full path, since Windows would first look for it in the current folder.
        taskkill = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", "taskkill.exe")
        words = [str(taskkill), "/F", "/T", "/PID", str(transport.get_pid())]
        try:
            await asyncio.to_thread(
                subprocess.run, words, capture_output=True, timeout=_DRAIN_SECONDS
            )
        finally:
            transport.kill()


class _Capture(asyncio.SubprocessProtocol):
    """Collects output. It notes the exit separately, since a child may keep the pipes open."""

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
