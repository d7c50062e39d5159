"""The `[tasks]` and `[policy]` of a configuration file, which `serve` and `mcp` both read.

This has their schema, the check of a task's paths, and what keeps the home in step with the file.
A file's policy is stored under the file's path as its label. So a file that no longer has a policy
takes back the one that it set, and leaves all others alone.
"""

import json
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic_core import to_json

from algochat.agent.agent import Agent
from algochat.agent.tasks.arguments import arguments_model as arguments_model
from algochat.agent.tasks.call import Call
from algochat.cli.config import blaming
from algochat.delegation.policy import Rule
from algochat.delegation.scope import folded
from algochat.errors import BadInput
from algochat.own_files import own_files
from algochat.tables import ArgumentName, File, Table, Words

log = logging.getLogger("algochat")

_CODE_SUFFIXES = frozenset(
    {".py", ".pyc", ".pth", ".so", ".js", ".cjs", ".mjs", ".ts", ".sh", ".bash", ".zsh"}
    | {".rb", ".pl", ".pm", ".php", ".lua", ".awk", ".ps1", ".jar"}
)


class TaskTable(Table):
    """The keys that every `[tasks.NAME]` has."""

    scope: Annotated[Words, Field(min_length=1)]
    description: str = ""
    arguments: Mapping[ArgumentName, Literal["text", "path", "number", "file"]] = {}
    directory: File = Field(Path(), validate_default=True)

    @model_validator(mode="after")
    def _has_directory(self) -> Self:
        if not self.directory.is_dir():
            message = f"There is no folder {self.directory}"
            raise BadInput("bad_task", message, "Make it, or correct `directory`")
        return self


class TaskFile(Table):
    """The keys of a file that declares tasks. None stands for a key that the file leaves out."""

    tasks: Mapping[str, TaskTable] = {}
    policy: tuple[Rule, ...] | None = None
    default_action: Literal["proceed", "block"] | None = None


def apply_policy(
    agent: Agent,
    file: Path,
    rules: Iterable[Rule] | None,
    default: Literal["proceed", "block"] | None,
) -> None:
    """None stands for a key that the file leaves out. The agent's store must be open."""
    label = str(file.resolve())
    if rules is not None or default is not None:
        with blaming(file, "policy"):
            agent.set_policy(rules or (), default=default or "proceed", label=label)
    elif agent.clear_policies(label):
        log.warning("%s no longer has a policy, so the one that it set is removed", file)


def take_back_tasks(agent: Agent, file: Path, names: Collection[str]) -> None:
    """Stop offering the tasks that have left the file. The agent's store must be open."""
    declared, key = agent.notebook("tasks/files"), str(file.resolve())
    for name in set(json.loads(declared.get(key, b"[]"))).difference(names):
        agent.remove_task(name)
    declared[key] = to_json(list(names))


def check_paths(
    call: Call, directory: Path, kinds: Mapping[str, object], scopes: Iterable[str]
) -> None:
    """Check the arguments of a task from a file, which works in `directory`. Raises Refused.

    `kinds` gives each argument's kind. Text that is part of a scope may be a path too.
    """
    values, scoped = dict(call.arguments), " ".join(scopes)
    for name, kind in kinds.items():
        if kind == "path" or (kind == "text" and f"{{{name}}}" in scoped):
            path = call.path(directory, values[name])
            if is_own(path, directory):
                message = f"`{name}` takes in the agent's own files"
                raise call.refusal("private_path", message, "Name another path")
            if link := _link_out_of(path):
                call.path(directory, link.relative_to(directory))


def is_own(path: Path, directory: Path) -> bool:
    """Whether the path overlaps the agent's secrets, or its code or settings in `directory`."""
    fixed = (own for own in _real(own_files.unwritable()) if own.is_relative_to(directory))
    if any(_overlap(path, own) for own in (*_real(own_files.unreadable()), *fixed)):
        return True
    folders = _real(own_files.code)
    return any(_is_importable(path, at) for at in folders if at.is_relative_to(directory))


def _is_importable(path: Path, folder: Path) -> bool:
    """Whether a script in the folder would find this as a module, or as part of a package."""
    inside = [part.casefold() for part in path.parts[len(folder.parts) :]]
    if not inside or not _overlap(path, folder):
        return False
    is_package = (folder / path.parts[len(folder.parts)] / "__init__.py").exists()
    is_module = len(inside) == 1 or is_package or inside[1].startswith("__init__.")
    return inside[0] in ("__pycache__", "node_modules") or (
        is_module and path.suffix.casefold() in _CODE_SUFFIXES
    )


def _real(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in list(paths)]


def _overlap(one: Path, other: Path) -> bool:
    """Whether either path contains the other. Case is ignored, as on some file systems."""
    parts = zip(one.parts, other.parts, strict=False)
    return all(folded(ours) == folded(theirs) for ours, theirs in parts)


def _link_out_of(folder: Path) -> Path | None:
    """A link inside the folder that leads out of it, which a command might follow."""
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = Path(parent, name)
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                return path
    return None
