"""Strict reading of path and query parameters. A parser raises ValueError with its reason."""

import base64
import re
from collections.abc import Callable, Collection
from datetime import datetime
from typing import TypeVar

from aiohttp import web

from localnet.api.server import ApiError
from localnet.ledger.encoding import MAX_UINT64

T = TypeVar("T")

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)


class Parameters:
    """A request's parameters. Any outside `allowed` is refused, so none is silently ignored."""

    def __init__(self, request: web.Request, allowed: Collection[str] = ()) -> None:
        self._request = request
        for name in request.query:
            if name not in allowed and name != "pretty":  # which only asks for indentation
                raise ApiError(400, f"Unknown parameter detected: {name:.64}")
            if len(request.query.getall(name)) > 1:
                raise ApiError(400, f"parameter '{name}' was given more than once")

    def path(self, name: str, parse: Callable[[str], T]) -> T:
        return _parse(name, self._request.match_info[name], parse)

    def query(self, name: str, parse: Callable[[str], T]) -> T | None:
        text = self._request.query.get(name)
        return None if text is None else _parse(name, text, parse)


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
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"it is not one of {', '.join(sorted(choices))}")
        return text

    return parse


def boolean(text: str) -> bool:
    return one_of(("true", "false"))(text.lower()) == "true"


def standard_base64(text: str) -> bytes:
    """Padded, with + and /. A + that was not URL-escaped arrives as a space, and is refused."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError("it is not standard base64 data") from None


def rfc3339(text: str) -> float:
    if not _RFC3339.fullmatch(text):
        raise ValueError("it is not an RFC 3339 time")
    return datetime.fromisoformat(text).timestamp()
