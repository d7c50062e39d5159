"""One service over HTTP, with every wait, retry and size bounded."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlsplit

import aiohttp
from msgspec import Meta, Struct, json

from algochat.chain.pace import Pace
from algochat.errors import NodeUnavailable

REQUEST_SECONDS = 20
MAX_RESPONSE_BYTES = 64 << 20  # a full block is 5 MiB, and a page of large notes about 6
BACKOFF_SECONDS = (0.1, 0.3, 1.0)  # the pause before each further try of a request
_BAD_ANSWER_ATTEMPTS = 3
_THROTTLED_FACTOR = 5  # public nodes count requests by the second
_MAX_RETRY_AFTER_SECONDS = 30


class Shape(Struct, rename="kebab", gc=False):
    """The fields that we read from a JSON response, which spells names with hyphens.

    msgspec reads a page of transactions four times as fast as pydantic does.
    """


Number = Annotated[int, Meta(ge=0, lt=2**62)]
S = TypeVar("S", bound=Shape)
T = TypeVar("T")


def decode(data: bytes, shape: type[S]) -> S | None:
    try:
        return json.decode(data, type=shape)
    except (ValueError, RecursionError):
        return None


class TooLarge(NodeUnavailable):
    """An answer was over its limit, and was not read to its end."""


async def retry_bad_answers(ask: Callable[[], Awaitable[T]]) -> T:
    """Call `ask` again after an answer that cannot be right.

    Several servers may be behind one URL, and a sound one may take the next request.
    """
    for pause in BACKOFF_SECONDS[: _BAD_ANSWER_ATTEMPTS - 1]:
        try:
            return await ask()
        except NodeUnavailable as error:
            if isinstance(error, TooLarge) or error.code not in ("bad_node", "indexer_behind"):
                raise
        await asyncio.sleep(pause)
    return await ask()


class _ErrorBody(Shape):
    """The JSON that comes with an error status."""

    message: str


class Response(NamedTuple):
    """An HTTP answer that has been read whole."""

    status: int
    body: bytes
    retried: bool  # an earlier attempt may have taken effect

    @property
    def message(self) -> str:
        problem = decode(self.body, _ErrorBody)
        return problem.message if problem else f"HTTP {self.status}"


class Service:
    """An HTTP client for one service, such as algod. Its failures are all NodeUnavailable."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        name: str,
        url: str,
        token: Mapping[str, str],
        pace: Pace | None = None,
    ) -> None:
        self._pace = pace or Pace()
        self._session = session
        self._url = url.rstrip("/")
        self._headers = {header: value for header, value in token.items() if value}
        parts = urlsplit(url)
        self.name = f"The {name} at {parts.netloc}"  # some providers put a key in the path
        self._fix = "Check the URL and the connection, then try again"
        if parts.hostname in ("127.0.0.1", "localhost", "::1"):
            self._fix = "Start one with `algochat localnet start`, or choose another network"

    async def request(
        self,
        path: str,
        *,
        query: Mapping[str, str | int] | None = None,
        body: bytes | None = None,
        allow: tuple[int, ...] = (),
        retry: tuple[int, ...] = (),
        seconds: float = REQUEST_SECONDS,
        max_bytes: int | None = None,
    ) -> Response:
        """GET, or POST a `body` that is safe to repeat. Returns only a 200 or an allowed status.

        It tries again after a lost connection, a 429, a server's error or a status in `retry`.
        """
        max_bytes = max_bytes or MAX_RESPONSE_BYTES
        retried = False
        for pause in (*BACKOFF_SECONDS, None):
            await self._pace.wait(submission=body is not None)
            try:
                status, data, retry_after = await self._once(path, query, body, seconds, max_bytes)
            except TimeoutError:
                raise self._unreachable(f"did not answer in {seconds:g} seconds") from None
            except aiohttp.ClientError as error:
                status, data, retry_after = 0, b"", ""
                arrived = not isinstance(error, aiohttp.ClientConnectorError)
            else:
                arrived = status != 429
            response = Response(status, data, retried)
            retried |= arrived
            if status == 200 or status in allow:
                return response
            if pause is None or not (status in (0, 429, *retry) or status >= 500):
                break
            if status == 429:
                asked = float(retry_after) if retry_after.isdecimal() else 0
                pause = max(pause * _THROTTLED_FACTOR, min(asked, _MAX_RETRY_AFTER_SECONDS))
                self._pace.hold(pause)
            await asyncio.sleep(pause * random.uniform(1, 1.25))
        raise self._failure(response)

    async def get(
        self, path: str, shape: type[S], query: Mapping[str, str | int] | None = None
    ) -> S:
        return self.parse(await self.request(path, query=query), shape)

    def parse(self, response: Response, shape: type[S]) -> S:
        if (found := decode(response.body, shape)) is None:
            raise self.bad_answer("an answer that does not parse")
        return found

    def bad_answer(self, what: str) -> NodeUnavailable:
        """The error to raise when the service gave `what`, which cannot be right."""
        fix = "Check that the URL is the right service on the right network, or use another node"
        return NodeUnavailable("bad_node", f"{self.name} gave {what}", fix)

    async def _once(
        self,
        path: str,
        query: Mapping[str, str | int] | None,
        body: bytes | None,
        seconds: float,
        max_bytes: int,
    ) -> tuple[int, bytes, str]:
        async with self._session.request(
            "GET" if body is None else "POST",
            self._url + path,
            params=query,
            data=body,
            headers=self._headers
            if body is None
            else self._headers | {"Content-Type": "application/x-binary"},
            allow_redirects=False,  # a redirect would carry the token to another host
            timeout=aiohttp.ClientTimeout(total=seconds),
        ) as response:
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > max_bytes:
                    error = self.bad_answer(f"an answer of over {max_bytes >> 20} MiB")
                    raise TooLarge(error.code, error.message, error.fix)
            return response.status, bytes(data), response.headers.get("Retry-After", "")

    def _unreachable(self, what: str) -> NodeUnavailable:
        return NodeUnavailable("node_unreachable", f"{self.name} {what}", self._fix)

    def _failure(self, response: Response) -> NodeUnavailable:
        match response.status:
            case 0:
                return self._unreachable("cannot be reached")
            case 401:
                fix = "Set ALGOCHAT_TOKEN, or pass the right token in Network(...)"
                return NodeUnavailable("bad_token", f"{self.name} refused the API token", fix)
            case 403:
                message = f"{self.name} says that its daily quota is used up (HTTP 403)"
                return NodeUnavailable("rate_limited", message, "Wait, or use another node")
            case 429:
                message = f"{self.name} is limiting our requests (HTTP {response.status})"
                return NodeUnavailable("rate_limited", message, "Wait, or use another node")
        message = f"{self.name} answered: {response.message[:200]}"
        return NodeUnavailable("node_error", message, "Try again, or use another node")
