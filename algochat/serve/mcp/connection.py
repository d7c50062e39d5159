"""One session with an MCP server, which the jobs of all callers share."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

from mcp import Client, types

from algochat import Call
from algochat.serve.mcp.questions import DECLINED, ask_caller

START_SECONDS = 60  # A command such as `npx` may first have to download the server.
PROBE_SECONDS = 5

Opener = Callable[[Callable[[str], None]], AbstractAsyncContextManager[Any]]

_asking: ContextVar[Call | None] = ContextVar("asking", default=None)


class Connection:
    """Opens at once. The library wants it opened and closed by one task, so it has its own."""

    def __init__(self, opener: Opener) -> None:
        self.why_ended = ""  # for the log
        self._failure: Exception | None = None
        self._client: Client | None = None
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        self._calls: list[Call] = []
        self._left: set[str] = set()  # the callers of unanswered calls, which may still be running
        self._is_in_doubt = False
        # With an empty context, since the job that happens to open it is not its only user.
        self._holder = asyncio.create_task(self._hold(opener), context=Context())

    async def client(self) -> Client:
        """Raises ConnectionError if the server did not start, or has ended."""
        await self._settled.wait()
        if self._ending.is_set() or not self._client:
            raise ConnectionError(self.why_ended) from self._failure
        return self._client

    async def is_usable(self) -> bool:
        """After a call that got no result, see that an idle server still answers."""
        if self._is_in_doubt and not self._calls and not self._ending.is_set():
            try:
                async with asyncio.timeout(PROBE_SECONDS):
                    await (await self.client()).list_tools()
            except Exception as error:  # noqa: BLE001  whatever it is, a new session is the cure
                self.end(f"It no longer answers: {described(error)}")
            self._is_in_doubt = False
        return not self._ending.is_set()

    async def call(self, tool: str, arguments: dict[str, Any], call: Call) -> types.CallToolResult:
        """If this is cancelled, the library tells the server."""
        client = await self.client()
        self._calls.append(call)
        token = _asking.set(call)
        try:
            return await client.call_tool(tool, arguments, None, partial(_progress, call))
        except BaseException:
            self._is_in_doubt = True
            if len(self._left) < 2:  # With two, no question can be tied to either.
                self._left.add(call.caller)
            raise
        finally:
            _asking.reset(token)
            self._calls.remove(call)

    def doubt(self) -> None:
        """Have the next `is_usable` see that the server still answers."""
        self._is_in_doubt = True

    def end(self, why: str) -> None:
        if not self._ending.is_set():
            self.why_ended = why
            self._ending.set()

    async def close(self) -> None:
        if not self._settled.is_set():
            self._holder.cancel()
        self.end("It was stopped")
        await asyncio.wait([self._holder])

    async def _hold(self, opener: Opener) -> None:
        client = Client(
            opener(self.end),
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(),  # forms, and no URLs
            validate_tool_results=False,  # which would run the server's patterns with no limit
            cache=None,
        )
        try:
            async with asyncio.timeout(START_SECONDS) as limit, client:
                limit.reschedule(None)
                self._client = client
                self._settled.set()
                await self._ending.wait()
                limit.reschedule(asyncio.get_running_loop().time() + PROBE_SECONDS)
        except Exception as error:  # noqa: BLE001  the library passes on those of every layer
            self._failure = error
            self.end(described(error))
        finally:
            self._ending.set()
            self._settled.set()

    async def _elicit(self, context: object, params: Any) -> types.ElicitResult:
        """Put a question to the caller whose job it is about, if that is certain.

        One that comes in answer to a call has that call's context. An older server sends it as a
        request of its own, which over stdio names no call.
        """
        call = _asking.get()
        if call is None and len(self._calls) == 1 and self._left <= {self._calls[0].caller}:
            [call] = self._calls
        return await ask_caller(call, params) if call and call in self._calls else DECLINED


async def _progress(call: Call, progress: float, total: float | None, message: str | None) -> None:
    is_known = total is not None and 0 <= progress <= total and 0 < total < float("inf")
    await call.progress(message or "", fraction=progress / total if total and is_known else None)


def described(error: BaseException) -> str:
    """The cause of an error, for the log. It may name the server's URL."""
    if isinstance(error, BaseExceptionGroup):
        return described(error.exceptions[0])
    if isinstance(error, TimeoutError):
        return "It gave no answer in time"
    if error.__cause__ and str(error.__cause__):
        return described(error.__cause__)
    return " ".join(str(error).split())[:2500] or type(error).__name__
