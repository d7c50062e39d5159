"""Runs a command as a task, once the caller's grant and the policy have allowed it."""

import asyncio
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from algochat import AlgoChatError, Call
from council.minds import process
from council.served.arguments import fill, holes, model_of
from council.served.config import TaskConfig
from council.served.events import note

_LAST_CHARACTERS = 1000  # of a failed command's output, which go into its error


@dataclass(frozen=True)
class Done:
    output: str
    cut: bool  # `output` is only the end of what it printed
    checked: bool  # a check command ran, and passed


class CommandTask:
    """Tasks that share a `turn` run one at a time.

    So none can plant a link after another's paths were checked, or spoil another's check.
    `private` holds the agent's own files and folders, which no argument may name.
    """

    def __init__(self, config: TaskConfig, turn: asyncio.Lock, private: Collection[Path]) -> None:
        self._config = config
        self._turn = turn
        self._private = private
        self.arguments = model_of(config.arguments, config.commands)

    async def run(self, args: BaseModel, call: Call) -> Done:
        config, values = self._config, dict(args)
        if waited := self._turn.locked():
            note("queued", f"Task {call.task} for {call.caller} waits its turn", call.caller)
        async with self._turn:
            if waited:
                await call.require(*call.scopes)
            await asyncio.to_thread(self._confine, values, call)
            done = await self._run(config.command, values, call, "command_failed", "The command")
            if config.check:
                await self._run(config.check, values, call, "check_failed", "The check")
        output = done.out.encode()
        dropped = max(len(output) - config.max_output_bytes, 0)
        text = output[dropped:].decode(errors="ignore")
        return Done(text, done.cut or bool(dropped), bool(config.check))

    def _confine(self, values: dict[str, str], call: Call) -> None:
        """A scope matches names, so it says nothing of where a link leads. Raises Refused."""
        config = self._config
        scoped = {name for scope in config.scope for name in holes(scope)}
        for name, kind in config.arguments.items():
            if kind == "path" or (kind == "text" and name in scoped):  # which may be a path too
                path = call.path(config.directory, values[name])
                if any(_overlap(path, private) for private in self._private):
                    message = f"`{name}` takes in the agent's own files"
                    raise call.refusal("private_path", message, "Name another path")
                if link := _link_out_of(path):
                    call.path(config.directory, link.relative_to(config.directory))

    async def _run(
        self, command: Sequence[str], values: dict[str, str], call: Call, code: str, what: str
    ) -> process.Finished:
        config = self._config
        piped = [values[name] for name, kind in config.arguments.items() if kind == "stdin"]
        try:
            done = await process.run(
                fill(command, config.arguments, values),
                directory=config.directory,
                seconds=config.seconds,
                env=config.env,
                stdin="".join(piped),
            )
        except AlgoChatError as error:
            raise call.failure(error.code, error.message, "Tell the receiver's owner") from None
        if done.status:
            length = min(_LAST_CHARACTERS, config.max_output_bytes)
            said = " ".join(f"{done.out} {done.err}".split())
            said = f": {said[-length:]}" if said and length else ""
            message = f"{what} ended with status {done.status}{said}"
            raise call.failure(code, message, "Put that right, and ask again")
        return done


def _overlap(one: Path, other: Path) -> bool:
    """Without regard to case, as on some file systems."""
    parts = zip(one.parts, other.parts, strict=False)
    return all(ours.casefold() == theirs.casefold() for ours, theirs in parts)


def _link_out_of(folder: Path) -> Path | None:
    """A link inside the folder that leads out of it, which a command might follow."""
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = Path(parent, name)
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                return path
    return None
