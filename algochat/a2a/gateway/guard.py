"""Decides which HTTP requests reach the gateway, which spends as the user's agent.

Other users of the machine can reach a loopback port, and so can any web page in a browser. The
token keeps both out. The checks of Host and Origin also keep a page from reading the public card.
"""

import asyncio
import hmac
import re
from http import HTTPStatus

from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 4 << 20  # room for a mebibyte of arguments, in base64 or with JSON's escapes
CARD_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")  # and its name before 0.3
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """An ASGI application in front of another. It tells that one `has_token`, in the scope."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._token)
        scope["has_token"] = is_right and scheme.lower() == "bearer"
        try:
            body = _refusal(request) or await _read(request)
        except ClientDisconnect:
            return
        if isinstance(body, Response):
            await body(scope, receive, send)
        else:
            await self._pass_on(scope, body, receive, send)

    async def _pass_on(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Stop the application if its client leaves, or it would wait for as long as the job."""
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        working = asyncio.ensure_future(self._app(scope, replay, send))
        gone = asyncio.ensure_future(receive())  # which also returns once the response is out
        try:
            await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            gone.cancel()
            await asyncio.wait([working, gone])
        if not working.cancelled():
            working.result()


def _refusal(request: Request) -> Response | None:
    headers, scope = request.headers, request.scope
    if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
        return _error(HTTPStatus.FORBIDDEN, "Call the gateway as 127.0.0.1 or localhost.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return _error(HTTPStatus.FORBIDDEN, "A web page cannot call the gateway.")
    wants_public_card = scope["path"] in CARD_PATHS and "authorization" not in headers
    if not (scope["has_token"] or (wants_public_card and request.method == "GET")):
        message = "Send the gateway's token, in the header `Authorization: Bearer TOKEN`."
        return _error(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})
    if "json" not in headers.get("content-type", "json").lower():
        message = "Send JSON, with the header `Content-Type: application/json`."
        if scope["path"] == "/":  # JSON-RPC
            return JSONResponse(build_error_response(None, ContentTypeNotSupportedError(message)))
        return _error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    return _too_large() if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else None


async def _read(request: Request) -> bytes | Response:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return _too_large()
    return bytes(body)


def _too_large() -> Response:
    message = f"A request has up to {MAX_BODY_BYTES:,} bytes. Send less at a time."
    return _error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def _error(status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"code": int(status), "message": message}}, status, headers)
