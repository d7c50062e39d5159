"""An MCP server that a file names. It is started once, and again for the next job if it dies.

What went wrong with it may name its URL, its paths or its secrets. So that goes to the log, and the
caller learns only that the server failed.
"""

import asyncio
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from algochat import BadInput, Call
from algochat.models import process
from algochat.sandbox.layout import Access
from algochat.sandbox.system import require_sandbox
from algochat.serve.log import Reporter
from algochat.serve.mcp import connection
from algochat.serve.mcp.connection import Connection, Opener, described
from algochat.serve.mcp.transports import over_http, over_stdio
from algochat.serve.mcp_tables import McpTable
from algochat.serve.outages import causes

_READY_SECONDS = 20  # which is within what the agent allows
_MAX_PAGES = 100  # of its list of tools
_SHORTEST_SECRET = 8  # A shorter value of a variable is a setting, such as "true".


class McpServer:
    """Making it starts nothing. Raises BadInput."""

    def __init__(self, name: str, table: McpTable, reporter: Reporter, *, sandbox: bool) -> None:
        self._name, self._table, self._reporter = name, table, reporter
        self._token = _token(table.token_env) if table.token_env else ""
        self._access = access = Access(sandbox=False)
        self._opener: Opener = lambda ended: over_http(table, self._token)
        if table.command:
            access = replace(access, **table.sandbox_options(sandbox))
            self._access = process.prepare([table.command], table.directory, access)
            self._opener = partial(over_stdio, table, self._access)
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._tools: dict[str, types.Tool] | None = None
        self._is_closed = False

    @property
    def folders(self) -> list[Path]:
        """Where a relative path may start: its directory, and each folder in its command."""
        table = self._table
        if table.url and "directory" not in table.model_fields_set:
            return []
        words = (word.rpartition("=")[2] for word in table.command or ())
        named = filter(os.path.isdir, (table.directory / os.path.expanduser(w) for w in words))  # noqa: PTH111
        return list(dict.fromkeys([table.directory, *(path.resolve() for path in named)]))

    def require_sandbox(self) -> None:
        require_sandbox(self._table.directory, self._access)

    async def tools(self) -> dict[str, types.Tool]:
        """Its tools as they were when it was first asked.

        Raises BadInput, whose cause is a ConnectionError if its `url` is down.
        """
        if self._tools is None:
            session = await self._connected()
            try:
                client = await session.client()
                async with asyncio.timeout(connection.START_SECONDS):
                    tools: dict[str, types.Tool] = {}
                    cursor = None
                    for _ in range(_MAX_PAGES):
                        page = await client.list_tools(cursor=cursor)
                        tools |= {tool.name: tool for tool in page.tools}
                        if not (cursor := page.next_cursor):
                            break
            except Exception as error:  # noqa: BLE001  the library passes on those of every layer
                why = self._without_secrets(session.why_ended or described(error)).rstrip(".")
                fix = f"Check the server, and its `{'url' if self._table.url else 'command'}`"
                message = f"The MCP server {self._name} did not list its tools: {why}"
                is_down = any(isinstance(each, httpx2.TransportError) for each in causes(error))
                raise BadInput("mcp_failed", message, fix) from (error if is_down else None)
            self._tools = tools
        return self._tools

    async def is_ready(self) -> bool:
        """Whether it answers now. One that has died is started again first."""
        session = await self._connected()
        try:
            async with asyncio.timeout(_READY_SECONDS):
                await (await session.client()).list_tools()
        except Exception as error:  # noqa: BLE001  as above
            self._warn(f"is not ready: {session.why_ended or described(error)}")
            session.doubt()
            return False
        return True

    async def call(self, tool: str, arguments: dict[str, Any], call: Call) -> types.CallToolResult:
        """Raises TaskFailed, for the caller to get."""
        session = await self._connected()
        try:
            try:
                return await session.call(tool, arguments, call)
            except SessionNotFoundError:  # It has restarted, and has not run the tool.
                session.end("It has forgotten the session")
                session = await self._connected()
                return await session.call(tool, arguments, call)
        except Exception as error:  # noqa: BLE001  as above
            self._warn(f"failed {call.task}: {session.why_ended or described(error)}", call.caller)
            if isinstance(error, ConnectionError):
                what = "is down, so the task never started"
            elif isinstance(error, ConnectionClosedError):
                what = "is down or broke off, so the task may be partly done"
            else:
                what = "answered with an error, or with something malformed"
            fix = "Ask again later, or have the receiver's owner look in its log"
            raise call.failure("mcp_failed", f"The task's MCP server {what}", fix) from None

    def for_a_caller(self, text: str) -> str:
        """A tool's own words about a failure, without the server's secrets, URL or folders."""
        text = self._without_secrets(text)
        for folder in sorted(self.folders, reverse=True):
            if folder != folder.parent:
                text = text.replace(str(folder), ".")
        return text.replace(str(self._table.url), "[URL]") if self._table.url else text

    async def close(self) -> None:
        self._is_closed = True
        if self._connection:
            await self._connection.close()

    async def _connected(self) -> Connection:
        async with self._connecting:
            old = self._connection
            if old and (self._is_closed or await old.is_usable()):
                return old
            if old:
                if self._tools is not None:  # A start that waits for it has said so, once.
                    self._warn(f"is tried again. {old.why_ended}")
                await old.close()
            self._connection = Connection(self._opener)
            return self._connection

    def _warn(self, text: str, caller: str | None = None) -> None:
        text = f"The MCP server {self._name} {self._without_secrets(text)}"
        self._reporter.note("mcp", text, caller, "warning")

    def _without_secrets(self, text: str) -> str:
        values = (os.environ.get(name, "") for name in self._table.env)
        for secret in (self._token, *(one for one in values if len(one) >= _SHORTEST_SECRET)):
            text = text.replace(secret, "[secret]") if secret else text
        return text


def _token(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        message = f"{variable} is not set, or holds a character that no token has"
        raise BadInput("bad_task", message, "Set it to the server's token")
    return token
