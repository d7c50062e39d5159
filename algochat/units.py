"""Amounts of money and spans of time, as people write them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from algochat.errors import BadInput

MICROALGOS_PER_ALGO = 1_000_000
_TOTAL_SUPPLY = 10**16
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = (
    r"(\d{1,9})\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)"
)


def parse_amount(text: str) -> int:
    """Read "2 ALGO" or "500 microALGO" as microalgos. The unit is never guessed."""
    match = re.fullmatch(
        r"(\d{1,17}(?:\.\d*)?|\.\d+)\s*(micro|[uµμ])?algos?", str(text).strip().lower()
    )
    if match:
        amount = Decimal(match[1]) * (1 if match[2] else MICROALGOS_PER_ALGO)
        if amount == int(amount) <= _TOTAL_SUPPLY:
            return int(amount)
    message = (
        "An amount needs a unit and a point for decimals, in whole microALGO within the supply"
    )
    raise BadInput("bad_amount", message, 'Write it like "2 ALGO", "0.5 ALGO" or "500 microALGO"')


def format_amount(microalgos: int) -> str:
    return f"{(Decimal(microalgos) / MICROALGOS_PER_ALGO).normalize():f} ALGO"


def parse_duration(span: str | timedelta) -> int:
    """Read "90s", "2h", "1h30m" or "7 days" as a positive number of seconds."""
    seconds = 0
    if isinstance(span, timedelta):
        seconds = int(span.total_seconds())
    elif re.fullmatch(rf"(?:{_SPAN}\s*)+", text := str(span).strip().lower()):
        seconds = sum(int(count) * _SECONDS[unit[0]] for count, unit in re.findall(_SPAN, text))
    if seconds <= 0:
        message = "A duration is a whole number above zero, with a unit"
        raise BadInput("bad_duration", message, 'Write it like "90s", "15m", "2h" or "7d"')
    return seconds


def to_datetime(seconds: float) -> datetime:
    """A Unix time as a datetime. It is capped, since a node or a peer may give any number."""
    # `fromtimestamp` would fail on Windows beyond the year 3000.
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=min(seconds, 2**35))


def check_limit(limit: int | None) -> None:
    """Raise BadInput unless a limit on results is at least 1, or None for no limit."""
    if limit is not None and not (isinstance(limit, int) and limit >= 1):
        message = "A limit is a whole number, 1 or more"
        raise BadInput("bad_limit", message, "Leave it out to get everything")
