"""Reads path and query parameters. A parser raises ValueError with its reason."""

import base64
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import TypeVar

from aiohttp import web

from localnet.api.server import ApiError
from localnet.ledger.encoding import MAX_UINT64

T = TypeVar("T")

_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d))?", re.ASCII)
_TRUE, _FALSE = ("1", "t", "T", "true", "True", "TRUE"), ("0", "f", "F", "false", "False", "FALSE")


class Parameters:
    """A request's parameters. As on a real node, one that the route does not know has no effect.

    Routes that share their code name in `ignored` the parameters that only the others take.
    """

    def __init__(self, request: web.Request, ignored: Collection[str] = ()) -> None:
        self._request = request
        self._ignored = ignored

    def path(self, name: str, parse: Callable[[str], T]) -> T:
        return _parse(name, self._request.match_info[name], parse)

    def query(self, name: str, parse: Callable[[str], T]) -> T | None:
        texts = [] if name in self._ignored else self._request.query.getall(name, [])
        if len(texts) > 1:
            raise ApiError(400, f"multiple values for single value parameter '{name}'")
        return _parse(name, texts[0], parse) if texts else None


def _parse(name: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ApiError(400, f"unable to parse '{name}': {error}") from None


def uint64(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) > MAX_UINT64:
        raise ValueError("it is not an unsigned 64-bit integer")
    return int(text)


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    """A parser for these words, in any case."""

    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"it is not one of {', '.join(sorted(choices))}")
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ValueError("it is not true or false")
    return text in _TRUE


def standard_base64(text: str) -> bytes:
    """Padded, with + and /. A + that was not URL-escaped arrives as a space, and is refused."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("it is not standard base64 data") from None


def rfc3339(text: str) -> float:
    """A time with its zone, or a date alone, which means its start in UTC."""
    if not _TIME.fullmatch(text):
        raise ValueError("it is not an RFC 3339 time")
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
