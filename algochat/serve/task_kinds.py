"""Makes each of a file's tasks, with the class for its kind."""

import asyncio
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from algochat import BadInput
from algochat.a2a.extra import require_a2a
from algochat.cli import blaming
from algochat.serve.command_task import CommandTask
from algochat.serve.config import AgentConfig
from algochat.serve.function_task import FunctionTask
from algochat.serve.log import Reporter
from algochat.serve.mcp_tables import McpTable
from algochat.serve.task import ServedTask
from algochat.serve.task_tables import A2ATable, CommandTable, FunctionTable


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
                case A2ATable():
                    require_a2a()
                    from algochat.serve.a2a_task import A2ATask

                    tasks[name] = A2ATask(table)
    for name, server in config.mcp.items():
        with blaming(file, f"mcp.{name}"):
            tasks |= _mcp_tasks(name, server, reporter, sandbox=config.sandbox)
    return tasks


def _mcp_tasks(
    name: str, table: McpTable, reporter: Reporter, *, sandbox: bool
) -> dict[str, ServedTask[Any]]:
    if not find_spec("mcp"):
        fix = 'Install the extra: pip install ".[mcp]" in a clone of the project'
        raise BadInput("no_mcp", "An MCP server's tools need mcp, which is not installed", fix)
    from algochat.serve.mcp.server import McpServer
    from algochat.serve.mcp.task import McpTask

    server = McpServer(name, table, reporter, sandbox=sandbox)
    return {task: McpTask(task, tool, server) for task, tool in table.tools.items()}
