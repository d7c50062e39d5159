"""The two ways to reach an MCP server, each with a limit on what is read.

The library's own transport for a command has no such limit, and cannot enter the sandbox.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from algochat.models.process import INHERITED
from algochat.sandbox import system
from algochat.sandbox.advice import advise
from algochat.sandbox.layout import Access, lay_out
from algochat.serve.mcp_tables import McpTable

# A result has 1 MiB. A server may send it twice, as text and as structured content, and escaped.
MAX_MESSAGE_BYTES = 8 << 20
_TOO_LONG = f"It sent a message of over {MAX_MESSAGE_BYTES:,} bytes"
_LAST_BYTES = 2000  # of what a server prints beside its messages, which are kept for the log
_EXIT_SECONDS = 2  # for a server to end by itself once its input is closed
_CONNECT_SECONDS = 10


@asynccontextmanager
async def over_stdio(
    table: McpTable, access: Access, ended: Callable[[str], None]
) -> AsyncIterator[Any]:
    """Start the command. If it stops answering for good, `ended` is told why, for the log."""
    assert table.command
    with ExitStack() as stack:
        layout, launcher = None, []
        if access.sandbox:
            layout = await asyncio.to_thread(lay_out, table.directory, access)
            launcher = stack.enter_context(system.launcher(layout))
        process = await asyncio.create_subprocess_exec(
            *launcher,
            *table.command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=MAX_MESSAGE_BYTES,
            cwd=table.directory,
            env={key: os.environ[key] for key in (*INHERITED, *table.env) if key in os.environ},
            start_new_session=True,
            preexec_fn=system.before_exec if layout else None,
        )
        pipes = _Pipes(process)
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        for stream in (to_client, incoming, outgoing, from_client):
            stack.enter_context(stream)

        async def read() -> None:
            with to_client, suppress(anyio.BrokenResourceError):
                why = await pipes.read(to_client)
                await asyncio.wait([noting], timeout=0.1)  # for its last words
                said = " ".join(pipes.printed.decode(errors="backslashreplace").split())
                advice = advise(layout, said) if layout else ""
                ended(f"{why}. It printed: {said or 'nothing'}. {advice}".strip())

        noting = asyncio.create_task(pipes.note_errors())
        pumps = [asyncio.create_task(read()), asyncio.create_task(pipes.write(from_client))]
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            await pipes.stop(noting)


class _Pipes:
    """A server's process, which has one message on each line of its input and its output."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._process = process
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self.printed = b""

    async def read(self, to_client: ObjectSendStream[SessionMessage]) -> str:
        """Pass on messages for as long as that is possible, and return why it no longer is."""
        while True:
            try:
                line = await self._output.readline()
            except ValueError:
                return _TOO_LONG
            if not line:
                return "It ended"
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                if b'"jsonrpc"' in line:
                    return "It sent a malformed message"
                self._keep(line)  # Many servers print a banner or a log here.
                await asyncio.sleep(0)
            else:
                await to_client.send(SessionMessage(message))

    async def write(self, from_client: ObjectReceiveStream[SessionMessage]) -> None:
        async for each in from_client:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(OSError):  # It has ended, which `read` reports.
                self._input.write(f"{line}\n".encode())
                await self._input.drain()

    async def note_errors(self) -> None:
        while data := await self._errors.read(1 << 16):
            self._keep(data)

    async def stop(self, noting: asyncio.Task[None]) -> None:
        """Close its input, which asks it to end. Then kill it and its children."""
        self._input.close()
        try:
            await asyncio.wait([noting], timeout=_EXIT_SECONDS)
        finally:
            with suppress(OSError):
                if hasattr(os, "killpg"):
                    os.killpg(self._process.pid, signal.SIGKILL)
                else:
                    self._process.kill()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                while await self._output.read(1 << 16):  # or its pipe would stay open
                    pass
                await noting
                await self._process.wait()
        noting.cancel()

    def _keep(self, data: bytes) -> None:
        self.printed = (self.printed + data)[-_LAST_BYTES:]


@asynccontextmanager
async def over_http(table: McpTable, token: str) -> AsyncIterator[Any]:
    """It follows no redirect. A job's own time limit bounds the wait for an answer."""
    headers = {"Accept-Encoding": "identity"}
    async with (
        httpx2.AsyncClient(
            headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None),  # The agent limits its jobs.
            max_redirects=0,
            trust_env=not table.is_on_this_machine,  # for which no proxy is meant
            event_hooks={"response": [_check_response]},
        ) as http,
        streamable_http_client(
            str(table.url),
            http_client=http,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,  # so that one job's fault ends no other
        ) as streams,
    ):
        yield streams


async def _check_response(response: httpx2.Response) -> None:
    """Either error fails only its own request. A TransportError means that the server is down."""
    if response.status_code in (502, 503, 504):  # as a proxy answers for it
        raise httpx2.TransportError(f"It answered {response.status_code}")
    if response.status_code in (401, 403):
        raise httpx2.RequestError(f"It answered {response.status_code}, so check `token_env`")
    if response.headers.get("content-encoding", "identity") != "identity":
        raise httpx2.RequestError("It compressed its answer, though it was asked not to")
    # The library bounds each event of a stream.
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.RequestError(_TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
