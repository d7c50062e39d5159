"""The `algochat` command. Other packages add to it with the names here and an entry point."""

from algochat.cli.config import read_config, suggest
from algochat.cli.context import Common, Context, Input, Result
from algochat.cli.health import Check, Checkup
from algochat.cli.main import main
from algochat.cli.operation import Exit, Group, Operation
from algochat.files import read_bytes, read_text, write_text

__all__ = [
    "Check",
    "Checkup",
    "Common",
    "Context",
    "Exit",
    "Group",
    "Input",
    "Operation",
    "Result",
    "main",
    "read_bytes",
    "read_config",
    "read_text",
    "suggest",
    "write_text",
]
