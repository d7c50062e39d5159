"""One service over HTTP, with every wait, retry and size bounded."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Annotated, NamedTuple, TypeVar

import aiohttp
from msgspec import Meta, Struct, json

from algochat.chain.diagnosis import Diagnosis, is_web_page, tells_of_quota
from algochat.chain.endpoint import Endpoint, Role
from algochat.chain.pace import Lane, Pace
from algochat.chain.route import tls_context
from algochat.errors import NodeUnavailable, stopped

REQUEST_SECONDS = 20  # of silence
MAX_RESPONSE_BYTES = 64 << 20  # a full block is 5 MiB, and a page of large notes about 6
BACKOFF_SECONDS = (0.1, 0.3, 1.0)  # the pause before each further try of a request
THROTTLED_SECONDS = 30  # how long a request waits out HTTP 429
CROWDED_SECONDS = 75  # the same if algod is full, where others' long polls last up to 60
CROWDED_POLL_SECONDS = 1.0
CROWD_CHECK_SECONDS = 15  # how often a process that holds a long poll sees whether algod is full
# In bytes a second. A slower answer counts as silence, since it might never end.
_SLOWEST_DOWNLOAD = 500
_SLOWEST_UPLOAD = 4000
_ERROR_BYTES = 1 << 20  # how much of an error's text is kept
_BAD_ANSWER_ATTEMPTS = 3
_HANG_UP_ATTEMPTS = 20  # further ones, to outlast the 15 seconds for which others keep a connection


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


@dataclass
class _Request:
    """A request, and what its attempts so far have left behind."""

    path: str
    query: Mapping[str, str | int] | None
    body: bytes | None
    allow: tuple[int, ...]
    retry: tuple[int, ...]
    seconds: float
    max_bytes: int
    lane: Lane
    queued_at: float = field(default_factory=time.monotonic)
    retried: bool = False  # an attempt may have taken effect
    throttled_at: float | None = None  # when it first got a 429


def new_session() -> aiohttp.ClientSession:
    """A session for Services. They bound its connections and its waits, so it need not.

    Its headers are few, since they are much of what an idle agent sends.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": "algochat", "Accept-Encoding": "gzip"},
        skip_auto_headers=["Accept"],
    )


class Service:
    """An HTTP client for one service, such as algod. Its failures are all NodeUnavailable.

    A request's time runs only once it is sent, and not while it waits behind our own. But if the
    service answers nothing for all of one request's attempts, those in its queue fail with it.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession,
        endpoint: Endpoint,
        pace: Pace,
        proxy: str | None = None,
    ) -> None:
        self.pace = pace
        self._session = session
        self._endpoint = endpoint
        self._proxy = proxy
        is_secure = endpoint.scheme == "https" or (self._proxy or "").startswith("https:")
        self._tls = tls_context() if is_secure else None
        self.diagnosis = Diagnosis(endpoint, self._proxy)
        self.name = self.diagnosis.name
        self._answered_at = 0.0  # when it last gave an answer that we could use
        self._outages: dict[Lane, tuple[float, NodeUnavailable]] = {}  # the last, and its time
        self._crowded_until = 0.0
        self._crowd_checked_at = time.monotonic()
        self._polls: set[asyncio.Timeout] = set()
        self._dated = ("", 0.0)  # the last answer's Date header, and this machine's time then

    @property
    def clock_lag(self) -> float | None:
        """The seconds by which this machine's clock was behind the service's, at its last answer.

        It is negative if ours is ahead, and None if the service does not date its answers.
        """
        date, received = self._dated
        return None if (theirs := _timestamp(date)) is None else theirs - received

    async def request(
        self,
        path: str,
        *,
        query: Mapping[str, str | int] | None = None,
        body: bytes | None = None,
        allow: tuple[int, ...] = (),
        retry: tuple[int, ...] = (),
        seconds: float | None = None,
        max_bytes: int | None = None,
        lane: Lane | None = None,
    ) -> Response:
        """GET, or POST a `body` that is safe to repeat. Returns only a 200 or an allowed status.

        It waits out a 429, and tries again after a lost connection, a server's error or a status
        in `retry`. `seconds` limits silence, and `max_bytes` the answer once it is unpacked.
        """
        usual = Lane.INDEX if self._endpoint.role is Role.INDEXER else Lane.READ
        lane = lane or (usual if body is None else Lane.SUBMIT)
        seconds, max_bytes = seconds or REQUEST_SECONDS, max_bytes or MAX_RESPONSE_BYTES
        request = _Request(path, query, body, allow, retry, seconds, max_bytes, lane)
        async with self.pace.lanes[lane]:
            self._share_outage(request)
            return await self._persist(request)

    async def long_poll(self, path: str, seconds: float) -> Response | None:
        """Make a request that algod holds until it has news. None means: ask for the news now.

        algod serves only so many requests at once, and a held one takes a place from everyone
        else. So while it is full this holds none, and only pauses.
        """
        if time.monotonic() < self._crowded_until:
            await asyncio.sleep(CROWDED_POLL_SECONDS * random.uniform(0.5, 1))
            return None
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as poll:
                self._polls.add(poll)
                checking = asyncio.create_task(self._check_for_crowd())
                try:
                    return await self.request(path, seconds=seconds, lane=Lane.POLL)
                finally:
                    self._polls.discard(poll)
                    checking.cancel()
        return None

    async def get(
        self, path: str, shape: type[S], query: Mapping[str, str | int] | None = None
    ) -> S:
        return self.parse(await self.request(path, query=query), shape)

    def parse(self, response: Response, shape: type[S]) -> S:
        if (found := decode(response.body, shape)) is not None:
            return found
        if self._endpoint.role is Role.INDEXER and response.body.strip() == b"null":
            raise self.diagnosis.of_other_role(Role.ALGOD)  # that is algod's answer to /health
        if is_web_page(response.body):
            raise self.diagnosis.of_web_page()
        raise self.bad_answer("an answer that does not parse")

    def bad_answer(self, what: str) -> NodeUnavailable:
        """The error to raise when the service gave `what`, which cannot be right."""
        fix = "Check that the URL is the right service on the right network, or use another node"
        return NodeUnavailable("bad_node", f"{self.name} gave {what}", fix)

    async def _check_for_crowd(self) -> None:
        """Beside a long poll, ask for one more place now and then.

        If long polls hold every place, only newcomers are refused, and those who could make room
        would never learn of it. A public provider has other limits, and counts our requests.
        """
        health = _Request("/health", None, None, (), (), REQUEST_SECONDS, 1 << 20, Lane.READ)
        while not self.pace.is_public:
            due = self._crowd_checked_at + CROWD_CHECK_SECONDS - time.monotonic()
            await asyncio.sleep(max(due, CROWDED_POLL_SECONDS))  # by when the poll has its place
            self._crowd_checked_at = time.monotonic()
            await self.pace.wait(health.lane)
            with suppress(aiohttp.ClientError, TimeoutError, TooLarge):
                self._make_room(*await self._send(health))

    def _make_room(self, response: Response, headers: Mapping[str, str]) -> bool:
        """If algod says that it is full, end our long polls and return True.

        It says so with a bare 429. A provider's gateway has more to say.
        """
        is_bare = response.status == 429 and not (response.body or "Retry-After" in headers)
        if is_full := is_bare and self._endpoint.role is Role.ALGOD:
            self._crowded_until = time.monotonic() + CROWDED_SECONDS
            while self._polls:
                self._polls.pop().reschedule(0)
        return is_full

    async def _persist(self, request: _Request) -> Response:
        """Send a request until it is answered, or another attempt would be of no use."""
        began, pauses = time.monotonic(), iter(BACKOFF_SECONDS)
        spare_pauses = iter(BACKOFF_SECONDS[-1:] * _HANG_UP_ATTEMPTS)
        pause: float | None = 0
        while True:
            await self.pace.wait(request.lane)
            if not pause:  # It has waited behind others, and not for a retry of its own.
                self._share_outage(request)
            sent_at, is_outage = time.monotonic(), True
            try:
                response, headers = await self._send(request)
            except TimeoutError:
                failure = self.diagnosis.of_silence(request.seconds)
                pause = None
            except aiohttp.ClientError as error:
                failure = self.diagnosis.of_exception(error)
                pause = self._pause_after(error, request, pauses, spare_pauses)
            else:
                status = response.status
                if status == 200 or status in request.allow:
                    self._answered_at = time.monotonic()
                    self.pace.answered(request.lane)
                    return response
                failure = self._failure(request, response, headers.get("Location", ""))
                if status == 429:
                    pause = self._throttled(request, response, headers, sent_at)
                elif status >= 500 or status in request.retry:
                    request.retried, pause, is_outage = True, next(pauses, None), status >= 500
                else:
                    raise failure
            if pause is None:
                if is_outage and self._answered_at < began:
                    self._outages[request.lane] = time.monotonic(), failure
                raise failure
            await asyncio.sleep(pause * random.uniform(1, 1.25))

    def _share_outage(self, request: _Request) -> None:
        """Raise the error of any request in the same lane that gave up while this one waited."""
        found_at, error = self._outages.get(request.lane, (0.0, None))
        if error and found_at > max(request.queued_at, self._answered_at):
            raise NodeUnavailable(error.code, error.message, error.fix)

    async def _send(self, request: _Request) -> tuple[Response, Mapping[str, str]]:
        """Make one attempt. Each byte of the answer wins back some of the time that it has."""
        if self._session.closed:
            raise stopped()
        headers, body, data = self._endpoint.headers, request.body, bytearray()
        if body is not None:
            headers = headers | {"Content-Type": "application/x-binary"}
        now = asyncio.get_running_loop().time
        due = now() + request.seconds + len(body or b"") / _SLOWEST_UPLOAD
        async with (
            asyncio.timeout_at(due) as deadline,
            self._session.request(
                "GET" if body is None else "POST",
                self._endpoint.url(request.path),
                params=request.query,
                data=body,
                headers=headers,
                proxy=self._proxy,
                ssl=self._tls or True,
                allow_redirects=False,  # a redirect would carry the key to another host
            ) as answer,
        ):
            self._dated = answer.headers.get("Date", ""), time.time()
            async for chunk in answer.content.iter_any():
                data += chunk
                if len(data) > request.max_bytes:
                    error = self.bad_answer(f"an answer of over {request.max_bytes >> 20} MiB")
                    raise TooLarge(error.code, error.message, error.fix)
                due = min(due + len(chunk) / _SLOWEST_DOWNLOAD, now() + request.seconds)
                deadline.reschedule(due)
        text = bytes(data)
        if answer.status != 200:
            text = self._endpoint.without_keys(text[:_ERROR_BYTES])
        return Response(answer.status, text, request.retried), answer.headers

    def _failure(self, request: _Request, response: Response, location: str) -> NodeUnavailable:
        if response.status in (404, 405) and not (self._answered_at or request.retry):
            return self.diagnosis.of_missing_route(response.status)
        return self.diagnosis.of_status(response.status, response.body, response.message, location)

    def _pause_after(
        self,
        error: aiohttp.ClientError,
        request: _Request,
        pauses: Iterator[float],
        spare_pauses: Iterator[float],
    ) -> float | None:
        """How long to wait after an attempt that got no answer, or None to give up."""
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return next(pauses, None) if error.status >= 500 else None
        if isinstance(error, aiohttp.ClientConnectorError):
            return next(pauses, None)
        request.retried = True
        # An algod with all the connections that it takes hangs up on each further one, so a read
        # waits its turn. A submission's sender is told sooner, since the group may have landed.
        hung_up = isinstance(error, aiohttp.ClientConnectionError) and request.body is None
        pause = next(pauses, None)
        return next(spare_pauses, None) if pause is None and hung_up else pause

    def _throttled(
        self, request: _Request, response: Response, headers: Mapping[str, str], sent_at: float
    ) -> float | None:
        """Slow down after a 429. Returns 0, since the Pace does the waiting, or None to give up."""
        now, asked = time.monotonic(), _retry_after(headers)
        patience = CROWDED_SECONDS if self._make_room(response, headers) else THROTTLED_SECONDS
        self.pace.refused(request.lane, sent_at, min(asked, patience))
        request.throttled_at = request.throttled_at or now
        is_hopeless = now + asked > request.throttled_at + patience
        return None if is_hopeless or (tells_of_quota(response.body) and not asked) else 0


def _retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a Retry-After header asks for, as a number or a date. 0 if it is neither."""
    if (header := headers.get("Retry-After", "")).isdecimal():
        return float(header)
    now = _timestamp(headers.get("Date", "")) or time.time()  # The two clocks may differ.
    return max((_timestamp(header) or 0) - now, 0)


def _timestamp(date: str) -> float | None:
    try:
        when = parsedate_to_datetime(date)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()  # HTTP has no local time
    except (ValueError, OverflowError):
        return None
