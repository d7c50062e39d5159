"""Calls one tool of an MCP server as a task."""

import asyncio
import os
import unicodedata
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from pydantic_core import from_json

from algochat import BadInput, Call
from algochat.agent.tasks.answers import cut
from algochat.cli import check_paths, suggest
from algochat.serve.mcp.results import read_result, text_of
from algochat.serve.mcp.schemas import holes_of, task_schema
from algochat.serve.mcp.server import McpServer
from algochat.serve.mcp_tables import ToolTable
from algochat.serve.results import PUBLIC_RESULT_BYTES, Output, output_as_text
from algochat.serve.task import ServedTask

_DESCRIPTION_BYTES = _ERROR_BYTES = 1000


class McpTask(ServedTask[ToolTable]):
    """It learns its arguments, and its description unless the file has one, from the server."""

    result = Output

    def __init__(self, name: str, table: ToolTable, server: McpServer) -> None:
        super().__init__(table, public_result_bytes=PUBLIC_RESULT_BYTES)
        self._server, self._tool, self._holes = server, table.tool or name, holes_of(table.scope)

    def require_sandbox(self) -> None:
        self._server.require_sandbox()

    async def check(self) -> None:
        tools = await self._server.tools()
        if not (tool := tools.get(self._tool)):
            message = f"The server has no tool called {self._tool}"
            raise BadInput("bad_task", message, cut(suggest(self._tool, tools), _ERROR_BYTES))
        if tool.execution and tool.execution.task_support == "required":
            message = f"{self._tool} runs only as one of MCP's own tasks, which are not supported"
            raise BadInput("bad_task", message, "Leave the tool out")
        self.arguments = task_schema(tool.input_schema, self._holes, self.table.unscoped)
        said = " ".join((tool.description or tool.title or "").split())
        self.description = self.table.description or cut(said, _DESCRIPTION_BYTES)

    async def is_ready(self) -> bool:
        return await self._server.is_ready()

    async def close(self) -> None:
        await self._server.close()

    def in_words(self, result: Any) -> tuple[str, bool] | None:
        return output_as_text(result), False

    async def run(self, args: dict[str, Any], call: Call) -> Output:
        if self._holes:
            await asyncio.to_thread(self._check_names, args, call)
        result = await self._server.call(self._tool, self._to_send(args), call)
        if result.is_error:
            said = " ".join(self._server.for_a_caller(text_of(result)).split())
            message = cut(f"The tool failed: {said or 'it did not say why'}", _ERROR_BYTES)
            raise call.failure("tool_failed", message, "Put that right, and ask again")
        try:
            return await asyncio.to_thread(read_result, result, self.max_result_bytes)
        except ValueError:
            message = "The task's MCP server answered with a malformed file"
            raise call.failure("mcp_failed", message, "Tell the receiver's owner") from None

    def _check_names(self, args: dict[str, Any], call: Call) -> None:
        """Refuse a name in the scope that the server could take for another. Raises Refused."""
        texts = {name: args[name] for name in self._holes if isinstance(args[name], str)}
        for name, text in texts.items():
            if text.startswith("~") or _is_json(text):
                message = f"`{name}` starts with ~ or is JSON, so it could be read as another name"
                raise call.refusal("bad_scope", message, "Give the name itself")
        for folder in self._server.folders if texts else ():
            check_paths(call, folder, dict.fromkeys(texts, "path"), ())
            for name in (name for name, text in texts.items() if _has_twin(folder, text)):
                message = f"`{name}` is stored with its accents in another form of Unicode"
                raise call.refusal("bad_scope", message, "Have its owner rename it in the form NFC")

    def _to_send(self, args: dict[str, Any]) -> dict[str, Any]:
        """Leave out a null that only stands for no value, and whatever the schema does not list.

        In draft 7, a `$ref` at the top would switch off the rule against unlisted arguments.
        """
        listed = self.schema["properties"]
        is_open = self.schema.get("additionalProperties") is not False
        return {
            name: value
            for name, value in args.items()
            if (is_open or name in listed) and not (value is None and _is_null(listed.get(name)))
        }


def _has_twin(folder: Path, name: str) -> bool:
    """Whether a path is missing, but would be found if its accents were encoded another way.

    A scope's names are in NFC, and only that spelling is checked for links. A server may fall back
    on another, as the reference file server does.
    """
    for part in PurePath(name).parts:
        if not os.path.lexists(folder / part):
            with suppress(OSError):
                stored = (unicodedata.normalize("NFC", entry.name) for entry in folder.iterdir())
                return part in stored
            break
        folder /= part
    return False


def _is_null(about: object) -> bool:
    """Whether an argument's default is null."""
    return isinstance(about, dict) and about.get("default", ...) is None


def _is_json(text: str) -> bool:
    """Whether a server might unpack it, as Python's does with a list that is sent as text."""
    with suppress(ValueError):
        return isinstance(from_json(text), str | list | dict)
    return False
