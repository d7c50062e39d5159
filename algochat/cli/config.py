"""Reads a TOML file into a pydantic model, and explains its mistakes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

from algochat.errors import AlgoChatError, BadInput
from algochat.files import read_text

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic_core import ErrorDetails

Model = TypeVar("Model", bound="BaseModel")
Location = Sequence[str | int]

MAX_CONFIG_BYTES = 1 << 20
_LONGEST_KEY = 40  # A longer key is not shown in an error, since it may be a misplaced secret.
_SYNTAX_FIXES = {  # Each pattern is looked for in the line that did not parse.
    r"[\u2018-\u201f]": "Use straight quotes",
    r"\xa0": "Replace its non-breaking spaces",
    r"\r.": "Save it with LF or CRLF line ends",
    r"^\s*```": "Remove the Markdown fence",
    r'"[^"]*\\': "Put single quotes round text with backslashes",
    r"^[^=]*:": "Write key = value",
    r"=\s*\w": "Put quotes round text, and give each key once",
}


def read_config(path: Path, model: type[Model]) -> Model:
    """Raises BadInput, naming the file and the key. Unknown keys are mistakes, at every depth.

    Validators find the file's folder, for relative paths, in `info.context["directory"]`.
    """
    import tomllib

    from pydantic import ValidationError

    from algochat.own_files import own_files

    own_files.configs.add(path.absolute())
    name = "standard input" if str(path) == "-" else str(path)
    text = read_text(path, name, MAX_CONFIG_BYTES)
    try:
        data = tomllib.loads(text)
        return model.model_validate(data, extra="forbid", context={"directory": path.parent})
    except tomllib.TOMLDecodeError as error:
        fix = _syntax_fix(text, str(error))
        raise BadInput("bad_config", f"{name} is not valid TOML: {error}", fix) from None
    except RecursionError:
        raise BadInput("bad_config", f"{name} is nested too deeply", "Flatten it") from None
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the better clue.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        message, fix = _explain(first, model, data)
        raise BadInput("bad_config", f"{name}: {message}", fix) from None


@contextmanager
def blaming(file: Path, key: str = "") -> Iterator[None]:
    """Name the file and the key in a BadInput, for a mistake that shows once the file is read."""
    try:
        yield
    except BadInput as error:
        where = f"{file}: `{key}`" if key else file
        raise BadInput(error.code, f"{where}: {error.message}", error.fix) from None


def suggest(wrong: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A fix for a word that is none of the choices: the nearest, or `otherwise`, or them all."""
    from difflib import get_close_matches

    choices = list(choices)
    # All options start with hyphens, which make none of them closer.
    bare = {choice.lstrip("-"): choice for choice in choices}
    if close := get_close_matches(wrong.lower().lstrip("-")[:_LONGEST_KEY], bare, 1):
        return f"Change it to `{bare[close[0]]}`"
    return otherwise or (f"Use one of: {', '.join(choices)}" if choices else "Remove it")


def _syntax_fix(text: str, error: str) -> str:
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    fixes = (fix for sign, fix in _SYNTAX_FIXES.items() if re.search(sign, line))
    return next(fixes, "Correct that line")


def _explain(error: "ErrorDetails", model: type, data: Any) -> tuple[str, str]:
    location, details = error["loc"], error.get("ctx", {})
    key = _key_in_file(location, data, missing=error["type"] == "missing")
    where = f"`{key}`: " if key else ""
    match error["type"]:
        case "extra_forbidden":
            known = dict.fromkeys(_keys_at(model, location[:-1]))
            if location[-1] in _keys_at(model, ()):  # TOML gives a line to the section above it
                return f"`{key}` is not a setting", "Move it above the first [section]"
            return f"`{key}` is not a setting", suggest(str(location[-1]), known)
        case "missing":
            return f"`{key}` is missing", "Add it"
        case "literal_error" | "enum" if choices := re.findall("'(.*?)'", details["expected"]):
            return f"`{key}` must be {details['expected']}", suggest(str(error["input"]), choices)
        case "list_type" | "tuple_type" | "set_type" | "frozen_set_type":
            tables = isinstance(error["input"], dict)
            return f"`{key}` must be a list", f"Write [[{key}]]" if tables else "Write it in [ ]"
        case "model_type" | "dict_type":
            return f"`{key}` must be a table", "Write it as a [section] or in { }"
        case "string_type":
            return f"`{key}` must be text", "Write it in quotes"
        case "int_type" | "int_parsing" | "float_type" | "float_parsing":
            number = "a whole number" if error["type"].startswith("int") else "a number"
            return f"`{key}` must be {number}", "Write it with no quotes and no unit"
        case _ if isinstance(cause := details.get("error"), AlgoChatError):
            return f"{where}{cause.message}", cause.fix
    return f"{where}{details.get('error', error['msg'])}", "Correct it"


def _key_in_file(location: Location, data: Any, *, missing: bool) -> str:
    """Return the dotted key as the file has it, without pydantic's names for union members."""
    key = ""
    for depth, step in enumerate(location, 1):
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            key, data = f"{key}[{step + 1}]", data[step]
        elif isinstance(data, dict) and (step in data or (missing and depth == len(location))):
            key, data = f"{key}.{step if len(str(step)) <= _LONGEST_KEY else '...'}", data.get(step)
    return key.removeprefix(".")


def _keys_at(kind: Any, location: Location) -> list[str]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is None and hasattr(kind, "model_fields"):
        fields = {field.alias or name: field for name, field in kind.model_fields.items()}
        for depth, step in enumerate(location, 1):  # A step may name a member of a union.
            if step in fields:
                return _keys_at(fields[step].annotation, location[depth:])
        return list(fields)
    if isinstance(origin, type) and issubclass(origin, Mapping):
        location = location[1:]
    return [key for argument in arguments for key in _keys_at(argument, location)]
