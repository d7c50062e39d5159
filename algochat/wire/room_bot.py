"""Which posts a bot answers in an AlgoChat 1.6 room, and the form of its commands.

    /name[@bot] arguments

A bot is known by its address, and by a name that is its own choice.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from algochat.wire.room_record import BotMode
from algochat.wire.room_text import RoomText, names

HELP = "help"  # the command that every bot has
LIST_START = "Commands for @"

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")
_COMMAND = re.compile(r"/([^\s@]+)(?:@(\S+))?(?:\s+(.*))?", re.DOTALL)
_GREETING = re.compile(r"\s*@([\w-]+)[,:]?\s")
_WORD = re.compile(r'(?:["“]([^"“”]*)["”]|(\S+))(?:\s+|\Z)')  # phones write curly quotes


class Command(NamedTuple):
    """A slash command. Its name is in lower case."""

    name: str
    arguments: str


class Listener(NamedTuple):
    """A bot, as posts speak of it. `commands` are the names that it declares, `HELP` included."""

    name: str
    address: str
    commands: Collection[str]

    def answers(self, mode: BotMode, post: RoomText, *, is_reply: bool) -> bool:
        """Whether the mode has it answer a person's post. `is_reply`: to a post of its own."""
        if mode is BotMode.COMMANDS:
            return self._command(post.text) is not None
        return mode is BotMode.EVERYTHING or is_reply or self.is_mentioned(post)

    def is_mentioned(self, post: RoomText) -> bool:
        return self.address in post.mentions or names(post.text, self.name)

    def command_in(self, text: str) -> Command | None:
        """The command of its own that a post gives, perhaps after `@` and its name."""
        greeting = _GREETING.match(text)
        return self._command(text[greeting.end() :] if greeting and self._is(greeting[1]) else text)

    def _command(self, text: str) -> Command | None:
        if not (match := _COMMAND.fullmatch(text.strip())):
            return None
        name, bot = match[1].lower(), match[2]
        is_ours = name in self.commands and (bot is None or self._is(bot))
        return Command(name, match[3] or "") if is_ours else None

    def _is(self, who: str) -> bool:
        return who.lower() in (self.name.lower(), self.address.lower())


def is_command_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def command_list(bot: str, descriptions: Mapping[str, str]) -> str:
    lines = (f"/{name} - {' '.join(text.split())}" for name, text in descriptions.items())
    return "\n".join([f"{LIST_START}{bot}:", *lines])


def split_arguments(text: str, count: int) -> list[str] | None:
    """So many words or quoted phrases, of which the last takes the rest. None if they are not."""
    values: list[str] = []
    rest = text.strip()
    while len(values) < count and (word := _WORD.match(rest)):
        if len(values) == count - 1 and word.end() < len(rest):
            return [*values, rest]
        values.append(word[2] or word[1])
        rest = rest[word.end() :]
    return values if len(values) == count and not rest else None
