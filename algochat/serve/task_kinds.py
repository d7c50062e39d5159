"""Makes each of a file's tasks, with the class for its kind."""

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Any

from algochat.cli import blaming
from algochat.serve.command_task import CommandTask
from algochat.serve.config import AgentConfig
from algochat.serve.function_task import FunctionTask
from algochat.serve.log import Reporter
from algochat.serve.task import ServedTask
from algochat.serve.task_tables import CommandTable, FunctionTable


def make_tasks(config: AgentConfig, file: Path, reporter: Reporter) -> dict[str, ServedTask[Any]]:
    """Starts and contacts nothing. Raises BadInput."""
    locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
    tasks: dict[str, ServedTask[Any]] = {}
    for name, table in config.tasks.items():
        with blaming(file, config.task_keys[name]):
            match table:
                case CommandTable():
                    lock = locks[table.directory]
                    tasks[name] = CommandTask(table, lock, reporter, sandbox=config.sandbox)
                case FunctionTable():
                    tasks[name] = FunctionTask(table, file.parent)
    return tasks
