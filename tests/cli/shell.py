"""Runs commands as processes of their own, with or without a real pseudo-terminal.

Each is forked from a server that has done the imports, which are most of a command's time.
"""

import asyncio
import fcntl
import json
import multiprocessing
import os
import pty
import re
import sys
import tempfile
import termios
from pathlib import Path
from typing import NamedTuple

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.cli.preload"])
_PATIENCE_SECONDS = 120


class Run(NamedTuple):
    status: int
    out: str  # at a terminal, all that it showed
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def code(self):
        return self.json["error"]["code"]


def _child(arguments, environment, directory, streams, closed):
    from algochat.chain import http
    from algochat.cli import main
    from algochat.store import keystore

    keystore.PASSES, keystore.MEMORY_BYTES = 1, 1 << 13  # each file records its own costs
    http.BACKOFF_SECONDS = tuple(pause / 100 for pause in http.BACKOFF_SECONDS)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    os.setsid()
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    if closed:
        sys.stdin = None
        os.close(0)
    sys.exit(main(arguments))


class _Command:
    def _start(self, arguments, streams, variables, *, closed=False):
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"} | variables
        details = (list(map(str, arguments)), environment, Path.cwd(), streams, closed)
        self.process = _processes.Process(target=_child, args=details, daemon=True)
        self.process.start()

    async def _until(self, condition):
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not condition():  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
        except BaseException:
            self.process.kill()
            raise

    async def expect(self, text):
        """Wait until it has shown `text`, after all that was expected before."""
        await self._until(lambda: self._has_ended() | (text in self.shown()[self._seen :]))
        assert text in self.shown()[self._seen :], self.shown()
        self._seen = self.shown().index(text, self._seen) + len(text)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def _has_ended(self):
        return self.process.exitcode is not None


class Piped(_Command):
    """No terminal. Standard input holds `stdin`, and then its end, or is closed."""

    def __init__(self, *arguments, stdin=None, **variables):
        self._seen, self._folder = 0, tempfile.TemporaryDirectory()
        self._streams = [Path(self._folder.name, name) for name in ("in", "out", "err")]
        for path, text in zip(self._streams, (stdin or "", "", ""), strict=True):
            path.write_text(text)
        self._start(arguments, self._streams, variables, closed=stdin is None)

    def shown(self):
        return "".join(path.read_text() for path in self._streams[1:])

    async def end(self):
        with self._folder:
            await self._until(self._has_ended)
            return Run(self.process.exitcode, *(path.read_text() for path in self._streams[1:]))


class Terminal(_Command):
    def __init__(self, *arguments, **variables):
        self._seen, self.output = 0, b""
        self._keyboard, self._device = pty.openpty()
        os.set_blocking(self._keyboard, False)
        self._start(arguments, [os.ttyname(self._device)] * 3, variables)

    def shown(self):
        try:
            while data := os.read(self._keyboard, 1 << 16):
                self.output += data
        except BlockingIOError:
            pass
        text = self.output.decode(errors="replace").replace("\r\n", "\n")
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)

    def type(self, text):
        os.write(self._keyboard, text.encode())

    async def end(self):
        try:
            await self._until(lambda: self._has_ended() & (self.shown() is not None))
            self.echoes = bool(termios.tcgetattr(self._device)[3] & termios.ECHO)
            os.set_blocking(self._device, False)
            try:
                self.left_for_the_shell = os.read(self._device, 4096)
            except BlockingIOError:
                self.left_for_the_shell = b""
            return Run(self.process.exitcode, self.shown(), "")
        finally:
            os.close(self._keyboard)
            os.close(self._device)


async def piped(*arguments, **options):
    return await Piped(*arguments, **options).end()


async def typed(*arguments, answers=(), **variables):
    """At a terminal, with a line typed for each (prompt, answer)."""
    terminal = Terminal(*arguments, **variables)
    for prompt, answer in answers:
        await terminal.expect(prompt)
        terminal.type(f"{answer}\n")
    return await terminal.end()
