"""`Gateway`, which puts the parts together and listens."""

import asyncio
import re
import secrets
import socket
import sys
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from typing import NoReturn, Self

import uvicorn
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from algochat import Agent, Allowance, BadInput, Grant, StoreUnavailable
from algochat.a2a.gateway.card import Cards
from algochat.a2a.gateway.delivery import Terms
from algochat.a2a.gateway.guard import CARD_PATHS, Guard
from algochat.a2a.gateway.handler import Handler
from algochat.a2a.gateway.tasks import Tasks
from algochat.agent.tasks.outgoing import check_timeout
from algochat.store.lock import Lock
from algochat.units import check_limit

_TOKEN = re.compile(r"[!-~]{16,512}")
_DAY_SECONDS = 24 * 3600
_LAST_REQUESTS_SECONDS = 2
# Clients keep an idle connection for up to 90 seconds, and fail if it closes as they use it again.
_IDLE_SECONDS = 120


class Gateway:
    """While it is in `async with`, A2A clients at `url` call the agent `to` as a running `agent`.

    They must send `token`, which is made if none is given. Prices are paid only within
    `allowance`, an amount for any 24 hours. The peer has `start_within` seconds to take up a job or
    reply to a message, and `timeout` to finish. Port 0 is any free one. Raises BadInput.
    """

    def __init__(
        self,
        agent: Agent,
        to: str,
        *,
        port: int = 0,
        token: str | None = None,
        allowance: str | None = None,
        grant: Grant | str | None = None,
        start_within: float = 3600,
        timeout: float = _DAY_SECONDS,
        max_open: int = 100,
    ) -> None:
        self.token = secrets.token_urlsafe(32) if token is None else token
        if not _TOKEN.fullmatch(self.token):
            message = "A token is 16 to 512 ASCII characters, with no spaces"
            raise BadInput("usage", message, "Give a long random one, or none to have one made")
        if not 0 <= port < 2**16:
            raise BadInput("usage", "A port is from 0 to 65535", "Give 0 for any free one")
        check_limit(max_open)
        self._agent, self._peer, self._port = agent, agent.resolve(to), port
        if self._peer == agent.address:
            message = "The gateway would call the agent that it acts as"
            raise BadInput("self_send", message, "Act as another agent")
        self._terms = Terms(
            grant=grant,
            allowance=None if allowance is None else Allowance(allowance, name=f"a2a-{self._peer}"),
            start_within=min(check_timeout(start_within), check_timeout(timeout)),
            timeout=timeout,
            max_open=max_open,
        )
        self.url = ""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.callback(_claim(self._agent, self._peer).release)
            listener = stack.enter_context(_listen(self._port))
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            tasks = Tasks(self._agent, self._peer, self._terms)
            cards = Cards(self._agent, self._peer, self._terms.grant, self.url)
            stack.push_async_callback(cards.close)
            server = _Server(Guard(_with_known_type(_application(tasks, cards)), self.token))
            stack.push_async_callback(server.stop, asyncio.create_task(server.serve([listener])))
            stack.push_async_callback(tasks.close)  # first, so that no request is left waiting
            tasks.resume()
            cards.ask_for_list()
            stack.callback(asyncio.create_task(_forget_daily(tasks)).cancel)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()


class _Server(uvicorn.Server):
    """Leaves the program's signals and logging alone."""

    def __init__(self, app: Guard) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
        )
        super().__init__(config)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def stop(self, serving: asyncio.Task[None]) -> None:
        self.should_exit = True
        await serving


def _application(tasks: Tasks, cards: Cards) -> Starlette:
    async def card(request: Request) -> Response:
        shown = await (cards.private() if request.scope["has_token"] else cards.public())
        is_current = request.headers.get("a2a-version", "").startswith("1.")
        fields = MessageToDict(shown) if is_current else agent_card_to_dict(shown)  # with 0.3's
        return JSONResponse(fields, headers={"Cache-Control": "no-store"})

    handler = Handler(tasks, cards)
    return Starlette(
        routes=[
            *(Route(path, card) for path in CARD_PATHS),
            *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
            *create_rest_routes(handler, enable_v0_3_compat=True),
        ]
    )


def _with_known_type(app: ASGIApp) -> ASGIApp:
    """Give REST's JSON the type that the client knows.

    A2A 1.0.0 has `application/json`, and 1.0.1 prefers a type of its own. The SDK uses only that.
    """

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def relabel(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type") == A2A_JSON_MEDIA_TYPE:
                    headers["content-type"] = "application/json"
            await send(message)

        asked = Headers(scope=scope)
        named = asked.get("accept", "") + asked.get("content-type", "")
        await app(scope, receive, send if A2A_JSON_MEDIA_TYPE in named else relabel)

    return serve


def _claim(agent: Agent, peer: str) -> Lock:
    """Keep a second gateway off the same tasks, which it would take for interrupted ones."""
    lock = agent._services.runtime.db.lock(f"a2a-{peer[:16]}")
    if not lock.acquire():
        message = f"{agent.name} already has a gateway to {peer}"
        raise BadInput("already_running", message, "Use that one, or act as another agent")
    return lock


def _listen(port: int) -> socket.socket:
    # Unless the protocol is named, asyncio leaves Nagle's algorithm on, which adds 40 ms a reply.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        if sys.platform != "win32":  # where it would let another program take the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen()
    except OSError as error:
        listener.close()
        message = f"Cannot listen on port {port}: {error.strerror}"
        raise BadInput("port_taken", message, "Choose another with --port") from None
    return listener


async def _forget_daily(tasks: Tasks) -> NoReturn:
    while True:
        with suppress(StoreUnavailable):
            await tasks.forget_old()
        await asyncio.sleep(_DAY_SECONDS)
