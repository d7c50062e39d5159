"""Serves the page, and the routes that it calls."""

import asyncio
import hashlib
import json
import logging
import os
import threading
import time
import webbrowser
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from algochat import terminal
from algochat.agent import settings
from algochat.agent.agent import Agent
from algochat.chain.network import NetworkLike, is_local
from algochat.cli.output import explain, fields_of_error
from algochat.cli.service import reach
from algochat.console import screens, state
from algochat.console.guard import HEADERS, MAX_BODY_BYTES, Guard
from algochat.console.home import ServedHome
from algochat.console.locks import Locks, Unlocked
from algochat.console.residents import RETRY_SECONDS, Resident, Residents
from algochat.console.visit import Visit
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable
from algochat.identity import Identity

log = logging.getLogger("algochat")

Fields = dict[str, Any]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`, which on Windows asks the registry, and may call a script plain text.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_STATUS = {
    "link_needed": HTTPStatus.UNAUTHORIZED,
    "wrong_origin": HTTPStatus.FORBIDDEN,
    "locked": HTTPStatus.FORBIDDEN,
    "no_route": HTTPStatus.NOT_FOUND,
    "too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "too_many_tries": HTTPStatus.TOO_MANY_REQUESTS,
    "internal_error": HTTPStatus.INTERNAL_SERVER_ERROR,
}
_LOOK_SECONDS = 0.25  # between looks for a change, while a page waits for one
_WAIT_SECONDS = 20  # after which it is answered anyway, before a tunnel gives up
_BODY_SECONDS = 30
_MAX_SECRETS = 32  # in one request


class Console:
    """Serves the console of a home on 127.0.0.1, while it is in `async with`.

    `origin` is the https address of a tunnel to it. `acting_as` is the agent that a page starts as.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        network: str | NetworkLike | None = None,
        *,
        port: int = 0,
        origin: str | None = None,
        acting_as: str | None = None,
    ) -> None:
        if not 0 <= port < 1 << 16:
            raise BadInput("usage", "A port is from 0 to 65535", "Pass 0 for any free one")
        self.port = port
        self._folder = settings.chosen_home(home)
        self._network = network or settings.variable("NETWORK")
        self._first = acting_as
        self._guard = Guard(origin)
        self._routes = screens.routes()
        self._files = {
            f"/static/{path.relative_to(_STATIC).as_posix()}": (
                _TYPES[path.suffix],
                path.read_bytes(),
            )
            for path in _STATIC.rglob("*")
            if path.suffix in _TYPES
        }
        self._files["/"] = self._files["/static/index.html"]
        self._fault: AlgoChatError | None = None  # that keeps the home's keys from being listed
        self._is_closing = False
        self._stack = AsyncExitStack()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def link(self) -> str:
        """Lets one browser in, once. Then this is a new one."""
        return f"{self.url}/#link={self._guard.code}"

    async def links(self) -> AsyncIterator[list[str]]:
        """The `link`, with its form for the tunnel if there is one: now, and after each use."""
        while True:
            used, places = self._guard.code_used, filter(None, (self.url, self._guard.origin))
            yield [f"{place}/#link={self._guard.code}" for place in places]
            await used.wait()

    def open_in_browser(self) -> None:
        """Hand the `link` to the user's browser, if there is one with a window of its own."""
        has_window = os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
        if has_window or os.name == "nt" or os.uname().sysname == "Darwin":
            threading.Thread(target=webbrowser.open, args=[self.link], daemon=True).start()

    async def __aenter__(self) -> Self:
        given = self._network
        name = given if isinstance(given, str) else None
        network = await reach(name) if name or not given else settings.find_network(given)
        self._home = home = ServedHome(self._folder, name, network)
        home.refuse_given()

        def make(name: str, identity: Identity) -> Agent:
            return Agent(name, identity=identity, network=network, home=self._folder, publish=False)

        self._residents, self._locks = Residents(home, make), Locks(home, make)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._residents.close)
            stack.push_async_callback(self._locks.close)
            await self._residents.look()
            stack.callback(asyncio.create_task(self._keep_looking()).cancel)
            await self._listen(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closing = True
        await self._stack.aclose()

    async def _listen(self, stack: AsyncExitStack) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2, auto_decompress=False)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port).start()
        except OSError as error:
            message = (
                f"The console cannot listen on port {self.port}: {os.strerror(error.errno or 0)}"
            )
            fix = "Use the console that may be there already, or choose another"
            raise BadInput("port_taken", message, fix) from None
        self.port = runner.addresses[0][1]

    async def _keep_looking(self) -> None:
        """Notice new keys in the home, which network this is, and a localnet's reset."""
        while True:
            if not (genesis := self._home.last_genesis) or is_local(genesis):
                with suppress(AlgoChatError):
                    await self._home.genesis()
            await asyncio.sleep(RETRY_SECONDS)
            try:
                await self._residents.look()
                self._fault = None
            except BadInput as error:
                self._fault = error

    async def _handle(self, request: web.Request) -> web.Response:
        terminal.forbidden.set(True)  # The person is at the page, and not at the terminal.
        try:
            self._guard.check_source(request)
            if request.method in ("GET", "HEAD") and (file := self._files.get(request.path)):
                kind, body = file
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=HEADERS)
            return web.json_response(await self._answer(request), headers=HEADERS)
        except Exception as failure:
            error = explain(failure)
            if error.code == "internal_error" and terminal.is_on("ALGOCHAT_DEBUG"):
                log.exception("A call from the page has failed")
            is_outage = isinstance(error, NodeUnavailable)
            usual = HTTPStatus.SERVICE_UNAVAILABLE if is_outage else HTTPStatus.BAD_REQUEST
            status = _STATUS.get(error.code, usual)
            return web.json_response(fields_of_error(error), status=status, headers=HEADERS)

    async def _answer(self, request: web.Request) -> Fields:
        path = request.path if request.method == "POST" else ""
        if path == "/enter":
            return {"token": self._guard.admit(_text(await _read(request), "code"))}
        if not path:
            raise _no_route()
        self._guard.check_token(request)
        body = await _read(request)
        match path.split("/")[1:]:
            case ["api", name] if name in self._routes:
                return await self._call(name, body, request)
            case ["state"]:
                return await self._next_state(request, body.get("seen"))
            case ["unlock"]:
                unlocked = await self._locks.unlock(_text(body, "name"), _text(body, "passphrase"))
                with suppress(AlgoChatError):  # which the state shows
                    await unlocked.resident.stored()
                return {"secret": unlocked.secret}
            case ["lock"]:
                for unlocked in self._held_by(request).values():
                    unlocked.lock()
                return {}
        raise _no_route()

    async def _call(self, name: str, arguments: Fields, request: web.Request) -> Fields:
        route, held = self._routes[name], self._held_by(request)
        visit = Visit(
            json=True,
            non_interactive=True,
            home=self._folder,
            network=self._network if isinstance(self._network, str) else None,
            name=request.query.get("as"),
            served=self._home,
            residents=self._open_with(held),
            acts=route.acts,
        )
        with ExitStack() as stack:
            for unlocked in held.values():
                stack.enter_context(unlocked.in_use())
            return await route.call(arguments, visit)

    async def _next_state(self, request: web.Request, seen: object) -> Fields:
        """What the frame shows, as soon as that is not what the page has `seen`."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            held, genesis = self._held_by(request), self._home.last_genesis
            until = {name: unlocked.until for name, unlocked in held.items()}
            members = state.members(self._residents.entries, self._open_with(held), until)
            fields = {
                "agents": list(map(asdict, members)),
                "first": self._first,
                "network": genesis and {"id": genesis.id, "local": is_local(genesis)},
                "screens": [n for n in screens.NAMES if f"/static/screens/{n}.js" in self._files],
                "trouble": self._fault and fields_of_error(self._fault)["error"],
            }
            version = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
            is_over = self._is_closing or not request.transport or time.monotonic() > deadline
            if version != seen or is_over:
                return fields | {"version": version, "now": time.time()}
            await asyncio.sleep(_LOOK_SECONDS)

    def _held_by(self, request: web.Request) -> dict[str, Unlocked]:
        return self._locks.held_by(request.headers.get("X-Unlocked", "").split()[:_MAX_SECRETS])

    def _open_with(self, held: dict[str, Unlocked]) -> dict[str, Resident]:
        return self._residents.open | {name: each.resident for name, each in held.items()}


async def _read(request: web.Request) -> Fields:
    """The body's JSON object. Raises BadInput."""
    fix = "Send one JSON object, as application/json"
    if request.content_type != "application/json":
        raise BadInput("usage", "The request is not JSON", fix)
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            body = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        message = f"A request has up to {MAX_BODY_BYTES:,} bytes"
        raise BadInput("too_large", message, "Send less at a time") from None
    except (ValueError, RecursionError, TimeoutError):
        body = None
    if not isinstance(body, dict):
        raise BadInput("usage", "The request is not a JSON object", fix)
    return body


def _text(body: Fields, name: str) -> str:
    if not isinstance(value := body.get(name), str):
        raise BadInput("usage", f"`{name}` is missing, or is not text", "Give it as text")
    return value.encode(errors="replace").decode()


def _no_route() -> BadInput:
    return BadInput("no_route", "The console has no such page or operation", "Use the command line")
