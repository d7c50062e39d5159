"""Offers a file's tasks as slash commands, and words their answers. It does no I/O.

Every member of a room reads what is posted there. So what a task printed is posted only if the
file shares it. Of a failure or a refusal, whose words name paths, scopes and people, only the code
is posted.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from algochat import AlgoChatError, TaskFailed
from algochat.serve.task import ServedTask
from algochat.wire import room_bot, room_text
from algochat.wire.room_bot import HELP, Command

CUT = " [cut short]"
_BY_PEOPLE = ("denied", "not_approved")  # refusals that the caller has waited for
_ADVICE = {
    "no_grant": "Being in this room gives no rights: you need a grant.",
    "not_contact": "Only this agent's contacts may run it.",
    "busy": "Wait for the results of your other commands.",
    "stale": "Try again.",
}


class Answer(NamedTuple):
    """What to say to a post's author."""

    text: str  # for the room
    private: str = ""  # for direct mail
    is_owed: bool = False  # a task may have run, so the author is told even if the room cannot be


class SlashCommands:
    """A task's command is its name in lower case.

    The task is `left_out` if that is too long or is `help`. Of names that differ only in case, only
    one that is in lower case already has a command, so the order of the file decides nothing.
    """

    def __init__(self, tasks: Mapping[str, ServedTask[Any]]) -> None:
        self._served = tasks
        self._required = {name: _required(task.schema) for name, task in tasks.items()}
        self.tasks: dict[str, str] = {}  # by command
        self.left_out: list[str] = []
        lowered = [name.lower() for name in tasks]
        for name, command in zip(tasks, lowered, strict=True):
            if not tasks[name].table.has_slash_command:
                continue
            is_clear = name == command or lowered.count(command) == 1
            if is_clear and command != HELP and room_bot.is_command_name(command):
                self.tasks[command] = name
            else:
                self.left_out.append(name)

    def listing(self, bot: str) -> str:
        descriptions = {HELP: "List these commands."}
        for command, task in self.tasks.items():
            usage = self._usage(command) if self._required[task] else ""
            descriptions[command] = f"{self._served[task].description or f'Run {task}.'} {usage}"
        return room_bot.command_list(bot, descriptions)

    def arguments(self, command: Command) -> dict[str, Any] | Answer:
        """The task's arguments, which it has yet to check, or else how to call it."""
        required = self._required[self.tasks[command.name]]
        if (words := room_bot.split_arguments(command.arguments, len(required))) is None:
            return Answer(self._usage(command.name))
        pairs = zip(required.items(), words, strict=True)
        return {name: _value(word, about) for (name, about), word in pairs}

    def done(self, command: str, result: Any) -> Answer:
        task, text = self._served[self.tasks[command]], f"/{command} is done."
        if not (words := task.in_words(result)):
            return Answer(f"{text} Its output is not text, and cannot be shown.", is_owed=True)
        output, is_end = words
        if not (output := output.strip("\n")):
            return Answer(text, is_owed=True)
        whole = f"{text} Its output {'ends' if is_end else 'is'}:\n{output}"
        if task.table.in_rooms == "shared":
            return Answer(whole, is_owed=True)
        return Answer(text, whole, is_owed=True)

    def not_done(self, command: str, error: AlgoChatError) -> Answer:
        if isinstance(error, TaskFailed):
            text = f"/{command} failed ({error.code})."
            return Answer(text, f"{text} {error}", is_owed=True)
        if error.code in ("bad_arguments", "bad_scope"):
            why = error.message if error.code == "bad_arguments" else "An argument is not allowed"
            return Answer(f"{why}. {self._usage(command)}")
        return refusal(command, error.code)

    def _usage(self, command: str) -> str:
        holes = (_hole(*argument) for argument in self._required[self.tasks[command]].items())
        return " ".join([f"Usage: /{command}", *holes])


def refusal(command: str, code: str) -> Answer:
    text = f"/{command} was refused ({code}). {_ADVICE.get(code, '')}"
    return Answer(text.strip(), is_owed=code in _BY_PEOPLE)


def cut_off(command: str) -> Answer:
    text = f"/{command} was interrupted, and may have run. Check before you send it again."
    return Answer(text, is_owed=True)


def fit(text: str, reply_to: str | None, capacity: int) -> str:
    """The text, or its start and `CUT`, in at most `capacity` bytes as a post."""
    text = text.encode(errors="replace").decode()  # a model can give half of a character
    if room_text.fitting(text, reply_to, capacity) == text:
        return text
    return room_text.fitting(text, reply_to, capacity - len(CUT)) + CUT


def _required(schema: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The schema of each argument that must be given, in order."""
    return {
        name: about if isinstance(about, dict) else {}
        for name, about in schema.get("properties", {}).items()
        if name in schema.get("required", ())
    }


def _value(word: str, about: Mapping[str, Any]) -> object:
    """A word is text, unless the argument's type is another of JSON's."""
    with suppress(ValueError):
        if about.get("type") == "integer":
            return int(word)
        if about.get("type") in ("number", "boolean", "array", "object"):
            return from_json(word, allow_inf_nan=False)
    return word


def _hole(name: str, about: Mapping[str, Any]) -> str:
    choices = about.get("enum", [about["const"]] if "const" in about else [name])
    return f"<{'|'.join(map(str, choices))}>"
