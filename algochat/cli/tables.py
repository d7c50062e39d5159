"""Kinds of value that more than one configuration file has."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ValidationInfo

from algochat.errors import BadInput
from algochat.files import expand
from algochat.own_files import own_files


def listed(value: object) -> object:
    """As a `BeforeValidator`, lets a file give one value where it may give several."""
    return value if isinstance(value, list | tuple) else [value]


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("directory", Path())
    own_files.named.add(path := (directory / expand(path)).absolute())
    return path.resolve()


def _argument_name(name: str) -> str:
    if not re.fullmatch(r"(?!model_)[A-Za-z][A-Za-z0-9_]*", name) or hasattr(BaseModel, name):
        fix = "Choose another, of letters, digits and _"
        raise BadInput("bad_task", "That name cannot be an argument's", fix)
    return name


File = Annotated[Path, AfterValidator(_beside_the_file)]
ArgumentName = Annotated[str, AfterValidator(_argument_name)]
