"""The person of `drill.py`, who has only the command line. Each command is a fresh process."""

import asyncio
import json
import os
import subprocess
import sys

from tests.cli.shell import Terminal

ALGOCHAT = (sys.executable, "-m", "algochat.cli")
PATIENCE_SECONDS = 300


class _Process(subprocess.Popen):
    exitcode = property(subprocess.Popen.poll)


class _Fresh(Terminal):
    """Not forked from the tests' server, whose commands pause less before they try again."""

    def _start(self, arguments, streams, variables):
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self._device)
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"} | variables
        self.process = _Process([*ALGOCHAT, *arguments], env=environment, **ends)
        asyncio.get_running_loop().add_reader(self._keyboard, self.shown)  # or it would fill up

    async def _until(self, condition):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def end(self):
        asyncio.get_running_loop().remove_reader(self._keyboard)
        return await super().end()


class Person:
    def __init__(self, home, urls, show):
        self._variables = {"ALGOCHAT_HOME": str(home), "ALGOCHAT_NETWORK": urls}
        self._show = show
        self._terminals = []

    async def run(self, *words):
        """Run a command that must succeed, and return its JSON."""
        self._show("$ algochat", *(word[:60] for word in words))
        process = await asyncio.create_subprocess_exec(
            *(*ALGOCHAT, *words, "--json"),
            env=os.environ | self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0, output
        return json.loads(output)

    def watch(self, *words):
        """Start a command at a terminal."""
        self._show("$ algochat", *words)
        self._terminals.append(_Fresh(*words, **self._variables))
        return self._terminals[-1]

    def leave(self):
        for terminal in self._terminals:
            terminal.process.kill()
            terminal.process.wait()
