"""One A2A server: its card, its connections and its token."""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import quote, urlsplit
from uuid import uuid4

from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, GetTaskRequest

from algochat.a2a.remote.card import at_origin, card_urls, login_for
from algochat.a2a.remote.errors import explain, http_status, malformed, too_slow
from algochat.a2a.remote.http import GuardedTransport
from algochat.a2a.remote_endpoint import A2AEndpoint, checked_url
from algochat.chain.endpoint import is_loopback, origin
from algochat.errors import AlgoChatError, BadInput
from algochat.text import printable

log = logging.getLogger("algochat.a2a")

CHECK_SECONDS = 15.0
_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_LOGGED_CHARACTERS = 500
_SHORTEST_SECRET = 12  # A shorter token may be an ordinary word of an answer.
_FIXES = {
    "remote_unreachable": "Check its URL, and that it is running",
    "remote_timeout": "Check its URL, and that it is running",
    "remote_login": "Give its token with `token_env`, and any header for it with `token_header`",
}


class RemoteServer:
    """Keeps the card and the connections between calls. Making it raises BadInput."""

    def __init__(self, source: str | A2AEndpoint) -> None:
        endpoint = A2AEndpoint(url=checked_url(source)) if isinstance(source, str) else source
        self._url, self._header = endpoint.url, endpoint.token_header
        self._token = endpoint.read_token()
        url = urlsplit(self._url)
        if self._token and url.scheme == "http" and not is_loopback(url.hostname or ""):
            message = f"The token would go to {origin(self._url)} in clear"
            raise BadInput("bad_remote", message, "Use https://, or a tunnel on 127.0.0.1")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._client: Client | None = None
        self.streams = False

    async def connect(self, *, afresh: bool = False) -> Client:
        """Fetch the card, unless it is known. Raises whatever `explain` takes."""
        if self._loop is not (loop := asyncio.get_running_loop()):  # A connection has one loop.
            login = login_for(AgentCard(), self._token, self._header)
            self._transport = GuardedTransport(self._url, login)
            self._http, self._loop, self._client = self._transport.client(), loop, None
        if afresh or not self._client:
            card = await self._fetch_card()
            for interface in card.supported_interfaces:
                interface.url = at_origin(interface.url, self._url)
            config = ClientConfig(httpx_client=self._http, supported_protocol_bindings=_BINDINGS)
            try:
                self._client = ClientFactory(config).create(card)
            except ValueError:
                raise malformed("offers neither JSON-RPC nor REST, in A2A 1.0 or 0.3") from None
            self._transport.login = login_for(card, self._token, self._header)
            self.streams = card.capabilities.streaming
        return self._client

    async def check(self) -> None:
        """Fetch the card and try the token. Raises BadInput, whose words are for the operator.

        Its cause is a ConnectionError if the server is down.
        """
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                await self._try_token(await self.connect(afresh=True))
        except Exception as error:  # noqa: BLE001  the SDK's parsers raise many classes
            is_late = isinstance(error, TimeoutError)
            problem = too_slow(CHECK_SECONDS) if is_late else explain(error)
            fix = _FIXES.get(problem.code, "Give the URL of an A2A server, or of its card")
            down = None
            if problem.code in ("remote_unreachable", "remote_timeout"):
                down = ConnectionError()
                down.__cause__ = error
            raise BadInput("bad_remote", self._described(problem, error), fix) from down

    async def aclose(self) -> None:
        if self._loop is asyncio.get_running_loop():
            await self._http.aclose()
        self._loop = None

    def report(self, problem: AlgoChatError, detail: object = "") -> AlgoChatError:
        """Log a failure with its detail, and give it back to be raised."""
        log.warning("%s", self._described(problem, detail))
        return problem

    def forget_card(self) -> None:
        """After a failure, the server may come back with another card."""
        self._client = None

    def has_token(self, data: bytes) -> bool:
        return len(self._token) >= _SHORTEST_SECRET and self._token.encode() in data

    def _described(self, problem: AlgoChatError, detail: object) -> str:
        text = "" if detail is problem else str(detail)
        login = self._transport.login.headers.values() if self._loop else ()
        for secret in filter(None, (*login, self._token, quote(self._token, safe=""))):
            text = text.replace(secret, "[token]")
        text = text.partition("\nFor more information")[0]  # httpx's link to a page on HTTP
        where = problem.message.replace("A2A server", f"A2A server at {origin(self._url)}", 1)
        return printable(f"{where}: {text[:_LOGGED_CHARACTERS]}" if text else where)

    async def _fetch_card(self) -> AgentCard:
        for url in card_urls(self._url):
            if (response := await self._http.get(url)).status_code not in (404, 405):
                response.raise_for_status()
                with suppress(Exception):  # the SDK's parsers raise many classes
                    if (card := parse_agent_card(response.json())).supported_interfaces:
                        return card
                raise malformed("has a card that is not A2A")
        raise malformed("has no card at /.well-known/agent-card.json")

    async def _try_token(self, client: Client) -> None:
        """Ask for a task that does not exist, which makes the server do no work."""
        try:
            await client.get_task(GetTaskRequest(id=str(uuid4())))
        except Exception as error:
            is_redirect = http_status(error) in range(300, 400)
            if is_redirect or explain(error).code in _FIXES:
                raise
