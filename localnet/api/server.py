"""What the three servers share: tokens, error bodies, outages, body limits and a quick stop."""

import asyncio
import hmac
import json
import socket
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from localnet.faults import FaultInjector
from localnet.ledger.encoding import Fields, text_bytes

_MAX_BODY_BYTES = 10_000_000  # as on algod
BODY_SECONDS = 15  # algod's default RestReadTimeoutSeconds
_SHUTDOWN_SECONDS = 0.05  # our choice: only a stalled client keeps a handler busy this long


class ApiError(Exception):
    """Ends a request with this status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=to_json(body), status=status, content_type="application/json")


def unmodelled(path: str, feature: str) -> web.RouteDef:
    async def refuse(request: web.Request) -> web.Response:
        raise ApiError(404, f"localnet does not model {feature}")

    return web.route("*", path, refuse)


def guarded_application(
    routes: Iterable[web.RouteDef],
    *,
    token: str,
    token_header: str,
    injector: FaultInjector | None = None,
    accept_bearer: bool = True,
    bad_token: str = "Invalid API Token",
    public_paths: Collection[str] = (),
    error_body: Callable[[str], Fields] = lambda message: {"message": message},
) -> web.Application:
    """An application that wants a token outside `public_paths` and reports errors in JSON.

    As on a real node, a path that it does not serve is a 404 with or without the token.
    """

    def authorized(request: web.Request) -> bool:
        given = request.headers.get(token_header, "")
        if not given and accept_bearer:
            scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
            given = credential if scheme.lower() == "bearer" else ""
        return hmac.compare_digest(given.encode(errors="replace"), token.encode())

    def failure(status: int, message: str) -> web.Response:
        # A message may quote a client's text, which need not be UTF-8.
        return json_response(error_body(text_bytes(message).decode(errors="replace")), status)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            public = request.path in public_paths or request.match_info.http_exception
            if not public and not authorized(request):
                raise ApiError(401, bad_token)
            if injector and (outage := _outage(injector)) is not None:
                return outage
            return await handler(request)
        except ApiError as error:
            return failure(error.status, str(error))
        except web.HTTPClientError as error:
            return failure(error.status, error.reason)

    app = web.Application(middlewares=[guard], client_max_size=_MAX_BODY_BYTES)
    for route in routes:  # not `add_routes`, which would answer HEAD as well as GET
        app.router.add_route(route.method, route.path, route.handler)
    return app


def _outage(injector: FaultInjector) -> web.Response | None:
    """What the proxy in front of a public node may answer in its place."""
    if injector.strikes("over_quota"):
        return web.Response(status=403, text="Daily API quota exceeded")
    if injector.strikes("rate_limited"):
        status = 429
    elif injector.strikes("server_errors"):
        status = injector.generators["server_errors"].choice((500, 502, 503, 504))
    else:
        return None
    page = f"<html><body><h1>{status} {HTTPStatus(status).phrase}</h1></body></html>"
    return web.Response(status=status, text=page, content_type="text/html")


async def read_body(request: web.Request) -> bytes:
    if (request.content_length or 0) > _MAX_BODY_BYTES:  # no need to wait for it
        raise ApiError(413, "Request Entity Too Large")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except TimeoutError:
        raise ApiError(408, "Request Timeout") from None


async def read_json(request: web.Request) -> dict[str, object]:
    """kmd reads JSON whatever the content type says, and the Python SDK relies on that."""
    try:
        body = json.loads(await read_body(request))
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise ApiError(400, "could not decode request body")
    return body


@asynccontextmanager
async def serve(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        handler_cancellation=True,  # a client that stops waiting for a block frees its handler
        auto_decompress=False,  # a node does not inflate request bodies
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
