"""Fills a task's arguments into its command, so that each stays one word and none is an option."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from algochat import BadInput
from algochat.cli import INTERPRETER, suggest
from algochat.cli.task_file import arguments_model

Kind = Literal["text", "path", "number", "stdin"] | tuple[str, ...]  # a tuple lists the choices

MAX_WORD = 8000  # characters in one argument, unless it goes to standard input
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|\{([A-Za-z_]\w*)\}")  # {{name}} stands for {name} itself
_RUNS_NEXT_WORD = re.compile(r"-[A-Za-z]*[ceEr]|--eval|--command|-Command")


def placeholders(word: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(word) if match[2]]


def check_command(command: Sequence[str], kinds: Mapping[str, Kind]) -> None:
    """Raises BadInput if a caller could choose the program, an option or a script."""
    interpreted = script = False  # the script is the first word after -c that is no option
    for place, (before, word) in enumerate(pairwise(("", *command))):
        interpreted |= bool(INTERPRETER.fullmatch(PurePath(before).name))
        runs_next = interpreted and bool(_RUNS_NEXT_WORD.fullmatch(before))
        script = runs_next or (script and before.startswith("-"))
        for name in placeholders(word):
            if (kind := kinds.get(name)) is None:
                fix = suggest(name, kinds) if kinds else "Declare it in `arguments`"
                raise BadInput("bad_task", f"{{{name}}} is not one of the `arguments`", fix)
            if kind == "stdin":
                fix = 'Remove it, or make it "text"'
                raise BadInput("bad_task", f"{{{name}}} goes to standard input", fix)
            if kind not in ("text", "path"):
                continue
            if place == 0:
                raise BadInput(
                    "bad_task", f"{{{name}}} would choose the program", "Name the program"
                )
            if word.startswith("-") and "=" not in word[: word.index(f"{{{name}}}")]:
                fix = "Make it a word of its own"
                raise BadInput("bad_task", f"{{{name}}} would choose an option", fix)
            if script:
                fix = 'Make it a word of its own after the script, which reads it as "$1"'
                raise BadInput("bad_task", f"{{{name}}} would be run as code", fix)


def with_choices(command: Sequence[str], kinds: Mapping[str, Kind]) -> list[Sequence[str]]:
    """The command, and what it becomes with each listed choice, which may name a script."""
    chosen = [
        (name, one) for name, kind in kinds.items() if isinstance(kind, tuple) for one in kind
    ]
    filled = ([word.replace(f"{{{name}}}", one) for word in command] for name, one in chosen)
    return [command, *filled]


def model_of(kinds: Mapping[str, Kind], commands: Sequence[Sequence[str]]) -> type[BaseModel]:
    leading = {
        match[2] for command in commands for word in command if (match := _PLACEHOLDER.match(word))
    }
    types = {name: _type_of(kind, leads=name in leading) for name, kind in kinds.items()}
    return arguments_model("Arguments", types)


def fill(command: Sequence[str], kinds: Mapping[str, Kind], values: Mapping[str, Any]) -> list[str]:
    """Fill in the values. A leading path gets ./, so that it cannot read as host:file or a=b."""

    def value(match: re.Match[str]) -> str:
        if not (name := match[2]):
            return f"{{{match[1]}}}"
        return f"{'./' if kinds[name] == 'path' and not match.start() else ''}{values[name]}"

    return [_PLACEHOLDER.sub(value, word) for word in command]


def _type_of(kind: Kind, *, leads: bool) -> Any:
    """`leads` says that the argument starts a word of the command."""
    if isinstance(kind, tuple):
        return Literal[kind]
    if kind == "stdin":
        return str
    if kind == "number":
        return Annotated[int, Field(ge=0, lt=2**63, strict=True)]

    def check(text: str) -> str:
        if "\0" in text:
            raise ValueError("it holds a NUL")
        # Programs read + as an option too, and @ as a file of options.
        if leads and kind == "text" and text.lstrip().startswith(("-", "+", "@")):
            raise ValueError("it starts with -, + or @, and so could pass for an option")
        return text

    return Annotated[str, Field(min_length=1, max_length=MAX_WORD), AfterValidator(check)]
