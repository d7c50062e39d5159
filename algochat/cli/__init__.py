"""The `algochat` command. Other packages add to it with the names here and an entry point."""

from importlib import import_module
from typing import TYPE_CHECKING

from algochat.cli.main import main

# The rest load on first use, so that the first page of help needs none of them.
_LAZY = {
    "cli.config": ("blaming", "read_config", "suggest"),
    "cli.context": ("Common", "Context", "Input", "Result"),
    "cli.health": ("Check", "Checkup"),
    "cli.operation": ("Exit", "Group", "Operation"),
    "cli.tables": ("ArgumentName", "File", "listed"),
    "files": ("read_bytes", "read_text", "write_text"),
}

if TYPE_CHECKING:
    from algochat.cli.config import blaming, read_config, suggest
    from algochat.cli.context import Common, Context, Input, Result
    from algochat.cli.health import Check, Checkup
    from algochat.cli.operation import Exit, Group, Operation
    from algochat.cli.tables import ArgumentName, File, listed
    from algochat.files import read_bytes, read_text, write_text
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"algochat.{module}"), name)
        raise AttributeError(f"module 'algochat.cli' has no attribute {name!r}")


__all__ = [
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
    "blaming",
    "listed",
    "main",
    "read_bytes",
    "read_config",
    "read_text",
    "suggest",
    "write_text",
]
