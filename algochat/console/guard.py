"""Decides which HTTP requests reach the console.

Other users of the machine can reach a loopback port, and so can any page in a browser. The token
keeps both out, and the checks of Host and Origin stop a page that has had its name pointed here.
A program that runs as the user can get a token, so a token never opens a key: see `locks.py`.

Nothing is kept in a cookie, since a browser would send that to every other port of this host.
"""

import asyncio
import hmac
import re
import secrets
from collections import deque
from urllib.parse import urlsplit

from aiohttp import web

from algochat.errors import BadInput

MAX_BODY_BYTES = 2 << 20  # room for the longest message, with JSON's escapes
MAX_BROWSERS = 32  # One more ends the token of the first.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_HOST = re.compile(r"([a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(:\d{1,5})?")

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def is_same_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def parse_origin(text: str) -> str:
    """A tunnel's address, as a browser writes it in the Origin header. Raises BadInput."""
    fix = "Give the tunnel's address with no path, such as https://box.example.ts.net"
    try:
        scheme, host, path, *rest = urlsplit(text.strip().lower())
    except ValueError:
        raise BadInput("usage", "The origin is not a URL", fix) from None
    if scheme not in ("http", "https") or not _HOST.fullmatch(host) or path.strip("/") or any(rest):
        raise BadInput("usage", "The origin is not a scheme and a host alone", fix)
    if scheme == "http" and not _LOOPBACK.fullmatch(host):
        message = "Over http, a passphrase would cross the network unencrypted"
        raise BadInput("usage", message, "Use a tunnel that gives an https address, or `ssh -L`")
    return f"{scheme}://{host.removesuffix(':443' if scheme == 'https' else ':80')}"


class Guard:
    """Knows the one link that has not been used, and the tokens that earlier ones were good for."""

    def __init__(self, origin: str | None) -> None:
        self.origin = None if origin is None else parse_origin(origin)
        self.code = secrets.token_urlsafe(24)
        self.code_used = asyncio.Event()  # Each code has its own.
        self._tokens = deque[str](maxlen=MAX_BROWSERS)

    def check_source(self, request: web.Request) -> None:
        """Raises BadInput unless the request is for this server, and from no other page."""
        host = request.headers.get("Host", "").lower()
        # Any port will do, since `ssh -L` may forward another.
        own = f"http://{host}" if _LOOPBACK.fullmatch(host) else None
        if not (own or (self.origin and host == urlsplit(self.origin).netloc)):
            fix = "Open it as 127.0.0.1 or localhost, or name the tunnel with --origin"
            raise BadInput("wrong_origin", "The console does not answer to that name", fix)
        if (origin := request.headers.get("Origin")) not in (None, own, self.origin):
            message = (
                f"A page at {origin[:100] if origin else 'no address'} cannot call the console"
            )
            raise BadInput("wrong_origin", message, "If that is your tunnel, name it with --origin")

    def check_token(self, request: web.Request) -> None:
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not any(is_same_secret(given, token) for token in self._tokens):
            raise _not_admitted("This browser has not been let in since the console started")

    def admit(self, code: str) -> str:
        """Use up the link's code, and return a token for its browser. Raises BadInput."""
        if not is_same_secret(code, self.code):
            raise _not_admitted("The link has been used, or is from an earlier run")
        self._tokens.append(secrets.token_urlsafe(32))
        self.code_used.set()
        self.code, self.code_used = secrets.token_urlsafe(24), asyncio.Event()
        return self._tokens[-1]


def _not_admitted(message: str) -> BadInput:
    return BadInput("link_needed", message, "Open the newest link that `algochat console` gives")
