"""A mind that is a command, such as a coding agent, which reads a prompt and prints an answer."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from algochat import AlgoChatError, BadInput, printable
from algochat.cli import own_files
from algochat.models import process
from algochat.models.conversation import Conversation
from algochat.models.endpoint import DEFAULT_SECONDS
from algochat.models.meter import Meter
from algochat.models.prompt import Prompt, estimate_tokens, recent, require_room, to_json
from algochat.sandbox.layout import Access
from algochat.sandbox.system import require_sandbox
from council.mind import Docket
from council.minds.prompted import ROOM_TOKENS, PromptedMind

log = logging.getLogger("council")

_LOGGED_CHARACTERS = 500


class CommandMind(PromptedMind):
    """The prompt goes to standard input, and its last line is JSON with all that others wrote.

    `env` names the variables that the command gets, beyond a few such as PATH and HOME. It runs in
    a sandbox, where it can read `directory` and installed software, and write nothing that lasts.
    `read` and `write` open more paths and `hide` closes some, each from `directory`.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        persona: str = "",
        directory: Path = Path(),
        env: Iterable[str] = (),
        seconds: float = DEFAULT_SECONDS,
        read: Iterable[str | os.PathLike[str]] = (),
        write: Iterable[str | os.PathLike[str]] = (),
        hide: Iterable[str | os.PathLike[str]] = (),
        network: bool = True,
        sandbox: bool = True,
    ) -> None:
        super().__init__(persona)
        if isinstance(command, str) or not command:
            raise BadInput("bad_command", "A command is a list of words", 'Give ["claude", "-p"]')
        process.require_program(command[0], directory)
        self._command, self._name = tuple(command), Path(command[0]).name
        self._directory, self._env, self._seconds = directory.absolute(), tuple(env), seconds
        read, write, hide = (_paths(given, self._directory) for given in (read, write, hide))
        access = Access(sandbox, read, write, hide, network, writes_directory=False)
        own_files.minds.add(self._directory)
        self._access = process.prepare([command], directory, access, strict=[command])
        require_sandbox(self._directory, self._access)
        self._tried = False
        self.label = f"command: {self._name}"[:200]

    async def check(self, docket: Docket | None = None) -> None:
        """Run it once, so that a missing login shows before any fee is paid."""
        if docket:
            require_room("The material", self._tokens_for(docket), ROOM_TOKENS, self._name)
        if not self._tried:
            await self._run(self._in_words(self._trial(), self._name))
            self._tried = True

    async def reply(self, conversation: Conversation) -> str:
        *history, _ = recent(conversation, ROOM_TOKENS, self._name)
        record = {
            "history": [{"you" if line.ours else "contact": line.text} for line in history],
            "question": conversation.question,
        }
        task = "Print only your answer to `question`, the contact's newest message."
        instructions = self._reply_instructions(conversation)
        return (await self._run(f"{instructions} {task}\n\n{to_json(record)}\n")).strip()

    async def _fill(self, prompt: Prompt) -> dict[str, Any]:
        output = await self._run(self._in_words(prompt, self._name))
        try:
            return prompt.read(output)
        except ValueError as error:
            message = f"What {self._name} printed is no answer: {error}"
            raise AlgoChatError("command_failed", message, "Have it print one object") from None

    async def _run(self, text: str) -> str:
        """Run the command. If it fails, its output is only logged, since errors go to the room."""
        meter, tokens = Meter.current(), estimate_tokens(text)
        meter.allow(tokens)
        meter.spend(tokens)  # even if it is then cut off
        done = await process.run(
            self._command,
            directory=self._directory,
            seconds=self._seconds,
            env=self._env,
            stdin=text,
            access=self._access,
        )
        meter.spend(estimate_tokens(done.out.decode(errors="ignore")))
        if done.status:
            log.warning("%s said: %s", self._name, printable(done.said[-_LOGGED_CHARACTERS:]))
            if done.advice:
                log.warning("%s: %s", self._name, printable(done.advice))
            message = f"{self._name} ended with status {done.status}"
            fix = "List the variables that it needs in `env`, and the files in `read` or `write`"
            raise AlgoChatError("command_failed", message, fix)
        if done.cut:
            message = f"{self._name} printed over {process.MAX_OUTPUT_BYTES:,} bytes"
            raise AlgoChatError("command_failed", message, "Have it print only its answer")
        try:
            return done.out.decode()
        except UnicodeDecodeError:
            message = f"What {self._name} printed is not UTF-8"
            raise AlgoChatError("command_failed", message, "Have it print UTF-8 text") from None


def _paths(given: Iterable[str | os.PathLike[str]], directory: Path) -> tuple[Path, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(directory / Path(path).expanduser() for path in listed)
