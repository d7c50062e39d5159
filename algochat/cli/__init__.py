"""The `algochat` command. Other packages add to it with the names here and an entry point.

Read `operation.py` first, for how a command is declared, and `commands/accounts.py` for an example.
A run passes through `main`, `command`, `parser` and `running`. Every command gets a `Context` from
`context.py`, and `mcp/` offers some of the commands to a model.
"""

from typing import TYPE_CHECKING

from algochat.cli.main import main
from algochat.lazy import lazy_exports

# The rest load on first use, so that the first page of help needs none of them.
if TYPE_CHECKING:
    from algochat.cli.config import blaming, read_config, suggest
    from algochat.cli.context import Common, Context, Input, Result
    from algochat.cli.operation import Check, Checkup, Exit, Group, Operation
    from algochat.cli.task_file import apply_policy, check_paths, take_back_tasks
    from algochat.files import read_bytes, read_text, write_text
    from algochat.own_files import (
        INTERPRETER,
        find_program,
        folders_of,
        named_files,
        own_files,
        scripts_of,
    )
    from algochat.tables import ArgumentName, File, listed
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "algochat.cli.config": ["blaming", "read_config", "suggest"],
            "algochat.cli.context": ["Common", "Context", "Input", "Result"],
            "algochat.cli.operation": ["Check", "Checkup", "Exit", "Group", "Operation"],
            "algochat.cli.task_file": ["check_paths", "apply_policy", "take_back_tasks"],
            "algochat.files": ["read_bytes", "read_text", "write_text"],
            "algochat.own_files": [
                "INTERPRETER",
                "find_program",
                "folders_of",
                "named_files",
                "own_files",
                "scripts_of",
            ],
            "algochat.tables": ["ArgumentName", "File", "listed"],
        },
    )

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
