"""The pydantic types that several of the TOML configuration files share."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from algochat.errors import BadInput
from algochat.files import expand
from algochat.own_files import own_files


class Table(BaseModel):
    """A table in a user's file. A key that we do not know is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


def listed(value: object) -> object:
    """As a `BeforeValidator`, lets a file give one value where it may give several."""
    return value if isinstance(value, list | tuple) else [value]


def _relative_to_config(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("directory", Path())
    own_files.named.add(path := (directory / expand(path)).absolute())
    return path.resolve()


def _argument_name(name: str) -> str:
    if not re.fullmatch(r"(?!model_)[A-Za-z][A-Za-z0-9_]*", name) or hasattr(BaseModel, name):
        fix = "Choose another, of letters, digits and _"
        raise BadInput("bad_task", "That name cannot be an argument's", fix)
    return name


def _not_one_string(value: object) -> object:
    if isinstance(value, str):
        fix = 'Give a list, such as ["make", "test"]'
        raise BadInput("bad_command", "No shell splits a command into words", fix)
    return value


def _not_a_key_variable(name: str) -> str:
    if name.startswith(("ALGOCHAT_MNEMONIC", "ALGOCHAT_PASSPHRASE")):
        raise BadInput("bad_command", f"{name} would hand over the agent's key", "Remove it")
    return name


File = Annotated[Path, AfterValidator(_relative_to_config)]
ArgumentName = Annotated[str, AfterValidator(_argument_name)]
Words = Annotated[tuple[str, ...], BeforeValidator(listed)]
Seconds = Annotated[float, Field(gt=0, le=24 * 3600, strict=True)]
Arguments = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    BeforeValidator(_not_one_string),
    Field(min_length=1),
]
Variable = Annotated[
    str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_a_key_variable)
]
