"""The `algochat` command. Other packages add to it with the names here and an entry point."""

from importlib import import_module
from typing import TYPE_CHECKING

from algochat.cli.main import main

# The rest load on first use, so that the first page of help needs none of them.
_LAZY = {
    "own_files": (
        "INTERPRETER",
        "find_program",
        "folders_of",
        "named_files",
        "own_files",
        "scripts_of",
    ),
    "agent.tasks.paths": ("check_paths",),
    "cli.config": ("blaming", "read_config", "suggest"),
    "cli.context": ("Common", "Context", "Input", "Result"),
    "cli.file_settings": ("apply_policy", "take_back_tasks"),
    "cli.health": ("Check", "Checkup"),
    "cli.operation": ("Exit", "Group", "Operation"),
    "cli.tables": ("ArgumentName", "File", "listed"),
    "files": ("read_bytes", "read_text", "write_text"),
}

if TYPE_CHECKING:
    from algochat.agent.tasks.paths import check_paths
    from algochat.cli.config import blaming, read_config, suggest
    from algochat.cli.context import Common, Context, Input, Result
    from algochat.cli.file_settings import apply_policy, take_back_tasks
    from algochat.cli.health import Check, Checkup
    from algochat.cli.operation import Exit, Group, Operation
    from algochat.cli.tables import ArgumentName, File, listed
    from algochat.files import read_bytes, read_text, write_text
    from algochat.own_files import (
        INTERPRETER,
        find_program,
        folders_of,
        named_files,
        own_files,
        scripts_of,
    )
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"algochat.{module}"), name)
        raise AttributeError(f"module 'algochat.cli' has no attribute {name!r}")


__all__ = [
    "INTERPRETER",
    "ArgumentName",
    "Check",
    "Checkup",
    "Common",
    "Context",
    "Exit",
    "File",
    "Group",
    "Input",
    "Operation",
    "Result",
    "apply_policy",
    "blaming",
    "check_paths",
    "find_program",
    "folders_of",
    "listed",
    "main",
    "named_files",
    "own_files",
    "read_bytes",
    "read_config",
    "read_text",
    "scripts_of",
    "suggest",
    "take_back_tasks",
    "write_text",
]
