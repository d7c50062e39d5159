"""The HTTP that is under the A2A SDK's client. It holds an untrusted server to our limits."""

import asyncio
import re
from collections.abc import AsyncIterator

import httpx

from algochat.a2a.remote.card import Login
from algochat.a2a.remote.errors import malformed
from algochat.chain.endpoint import Endpoint, Role
from algochat.chain.route import proxy_for, tls_context

MAX_ANSWER_BYTES = 4 << 20  # of one answer or event. A job's whole result is at most 1 MiB.
MAX_STREAM_BYTES = 32 << 20  # about 100,000 events, for a server that sends each word alone
# In one answer or event. The SDK parses each value in Python, which holds up all other work. About
# 190,000 numbers already fill the limit on output.
MAX_VALUES = 200_000
CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # uvicorn and Node close an idle connection after 5
_STRING = re.compile(rb'"(?:[^"\\\r\n]++|\\[^\r\n])*+(["\\]?)')  # which a line's end breaks off


class GuardedTransport(httpx.AsyncBaseTransport):
    """Reaches one origin, adds the login, and bounds what is read.

    The login is added to a copy of each request, so httpx's logs and errors never have it.
    """

    def __init__(self, url: str, login: Login) -> None:
        self.login = login
        self._url = httpx.URL(url)
        self._inner = httpx.AsyncHTTPTransport(
            verify=tls_context(),
            proxy=proxy_for(Endpoint(Role.ALGOD, url)),  # by the same rules as for a node
            limits=httpx.Limits(max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS),
        )

    def client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            transport=self,
            trust_env=False,
            follow_redirects=False,
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),  # each caller limits the rest
            headers={"Accept-Encoding": "identity"},
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        if (url.scheme, url.netloc) != (self._url.scheme, self._url.netloc):
            raise malformed("named another host, which is never called")
        headers = request.headers.copy()
        headers.pop("Cookie", None)  # A session's cookie would be shared by every caller.
        headers.update(self.login.headers)
        response = await self._inner.handle_async_request(
            httpx.Request(
                request.method,
                url.copy_merge_params(self.login.query) if self.login.query else url,
                headers=headers,
                stream=request.stream,
                extensions=request.extensions,
            )
        )
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity"):
            await response.aclose()  # httpx would expand it with no limit
            raise malformed("compressed its answer, though it was asked not to")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        response.stream = _Bounded(response.stream, has_events=media_type == "text/event-stream")
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, *, has_events: bool) -> None:
        self._stream = stream
        self._has_events = has_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        total = in_answer = values = 0
        counter = _ValueCounter()
        async for chunk in self._stream:
            total += len(chunk)
            in_answer += len(chunk)
            for size, most in ((in_answer, MAX_ANSWER_BYTES), (total, MAX_STREAM_BYTES)):
                if size > most:
                    raise malformed(f"sent over {most:,} bytes in one answer")
            if (values := values + counter.count(chunk)) > MAX_VALUES:
                raise malformed(f"sent over {MAX_VALUES:,} JSON values in one answer")
            if self._has_events and (b"\n\n" in chunk or b"\r\n\r\n" in chunk):
                in_answer = values = 0
            yield chunk
            await asyncio.sleep(0)  # A server that never pauses must not hold up other work.

    async def aclose(self) -> None:
        await self._stream.aclose()


class _ValueCounter:
    """Counts the values in JSON that comes in chunks, by the marks that are outside its strings."""

    def __init__(self) -> None:
        self._open = b""  # the quote of a string that the last chunk left open, and any backslash

    def count(self, chunk: bytes) -> int:
        data, self._open = self._open + chunk, b""

        def drop(string: re.Match[bytes]) -> bytes:
            if string.end() == len(data) and string[1] != b'"':
                self._open = b'"' + string[1]
            return b""

        return sum(map(_STRING.sub(drop, data).count, b",[{"))
