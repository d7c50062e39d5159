"""Runs a command as a task, once the caller's grant and the policy have allowed it."""

import asyncio
import re
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from algochat import AlgoChatError, BadInput, Call
from algochat.cli import check_paths
from algochat.models import process
from algochat.sandbox.advice import why_read_only
from algochat.sandbox.layout import Access
from algochat.sandbox.system import require_sandbox
from algochat.serve.arguments import fill, model_of, with_choices
from algochat.serve.log import Reporter
from algochat.serve.task import ServedTask
from algochat.serve.task_tables import CommandTable

_LAST_CHARACTERS = 1000  # of a failed command's output, which go into its error
_KEYS_BYTES = 64  # that a result takes beside its output


@dataclass(frozen=True)
class Done:  # The result of a command whose output is text.
    output: str
    cut: bool  # `output` is only the end of what it printed
    checked: bool  # a check command ran, and passed


@dataclass(frozen=True)
class DoneWithBytes:
    """For output that is not UTF-8. It has no `output`, so that nobody takes it for text."""

    output_base64: str
    cut: bool
    checked: bool


class CommandTask(ServedTask[CommandTable]):
    """A task that runs a command. Tasks with the same directory share a lock.

    So none can plant a link after another's paths were checked, or spoil another's check.
    """

    result = Done | DoneWithBytes

    def __init__(
        self, config: CommandTable, lock: asyncio.Lock, reporter: Reporter, *, sandbox: bool
    ) -> None:
        super().__init__(config)
        self.timeout = None  # Each command is timed, and the wait for its turn is not.
        if config.public and not config.max_result_bytes:
            self.max_result_bytes = config.max_output_bytes + _KEYS_BYTES
        self._lock = lock
        self._reporter = reporter
        access = Access(**config.sandbox_options(sandbox))
        checks = with_choices(config.check, config.arguments) if config.check else []
        commands = [*with_choices(config.command, config.arguments), *checks]
        self._access = process.prepare(commands, config.directory, access, strict=checks)
        self.arguments = model_of(config.arguments, config.commands)

    def require_sandbox(self) -> None:
        layout = require_sandbox(self.table.directory, self._access)
        if layout and (warning := why_read_only(layout)):
            self._reporter.note("sandbox", warning, level="warning")

    def in_words(self, result: Any) -> tuple[str, bool] | None:
        return (result["output"], result["cut"]) if "output" in result else None

    async def run(self, args: BaseModel, call: Call) -> Done | DoneWithBytes:
        config, values = self.table, dict(args)
        if waited := self._lock.locked():
            self._reporter.note(
                "queued", f"Task {call.task} for {call.caller} waits its turn", call.caller
            )
        async with self._lock:
            if waited:
                await call.require(*call.scopes)
                if call.stop_asked:  # Only a command that has begun must finish.
                    message = "The caller cancelled the job, so its command never started"
                    raise call.failure("cancelled", message, "Ask again if it is still wanted")
            await asyncio.to_thread(
                check_paths, call, config.directory, config.arguments, config.scope
            )
            done = await self._run(config.command, values, call, "command_failed", "The command")
            if config.check:
                await self._run(config.check, values, call, "check_failed", "The check")
        return self._result(done)

    def _result(self, done: process.Finished) -> Done | DoneWithBytes:
        """As much of the output's end as fits. JSON and base64 make it longer than it was."""
        checked, first = bool(self.table.check), max(len(done.out) - self.table.max_output_bytes, 0)
        is_text = _as_text(done.out[first:], cut=done.cut or first > 0) is not None

        def from_byte(start: int) -> Done | DoneWithBytes:
            output, cut = done.out[start:], done.cut or start > 0
            if is_text:
                return Done(_as_text(output, cut=cut) or "", cut, checked)
            return DoneWithBytes(b64encode(output).decode(), cut, checked)

        def fits(start: int) -> bool:
            return len(to_json(from_byte(start))) <= self.max_result_bytes

        if not fits(first):
            first = bisect_left(range(len(done.out)), True, first, key=fits)
        return from_byte(first)

    async def _run(
        self, command: Sequence[str], values: dict[str, str], call: Call, code: str, what: str
    ) -> process.Finished:
        config = self.table
        piped = [values[name] for name, kind in config.arguments.items() if kind == "stdin"]
        try:
            done = await process.run(
                fill(command, config.arguments, values),
                directory=config.directory,
                seconds=config.seconds,
                env=config.env,
                stdin="".join(piped),
                access=self._access,
            )
        except BadInput as error:  # which names paths that are no business of the caller's
            self._reporter.note("sandbox", f"Task {call.task}: {error}", call.caller, "warning")
            message = f"{what} could not be put in its sandbox"
            raise call.failure("command_failed", message, "Tell the receiver's owner") from None
        except AlgoChatError as error:
            raise call.failure(error.code, error.message, "Tell the receiver's owner") from None
        if done.advice:
            text = f"Task {call.task} ended with status {done.status}. {done.advice}"
            self._reporter.note("sandbox", text, call.caller, "warning")
        if done.status:
            length = min(_LAST_CHARACTERS, config.max_output_bytes)
            said = " ".join(done.said.split())
            said = f": {said[-length:]}" if said and length else ""
            message = f"{what} ended with status {done.status}{said}"
            raise call.failure(code, message, "Put that right, and ask again")
        return done


def _as_text(output: bytes, *, cut: bool) -> str | None:
    """Decode UTF-8, or return None. Output that was cut may start in the middle of a character."""
    if cut:
        output = re.sub(rb"\A[\x80-\xbf]{1,3}", b"", output)
    try:
        return output.decode()
    except UnicodeDecodeError:
        return None
