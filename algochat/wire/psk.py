"""The ratchet, replay window and links of classic AlgoChat's pre-shared-key mode."""

import base64
import re
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, quote, urlencode

from algochat.address import parse_address
from algochat.errors import BadInput
from algochat.identity import kdf
from algochat.wire.classic import Position

# These are fixed by the AlgoChat specification.
KEY_BYTES = 32
COUNTERS = 2**32
SESSION_LENGTH = 100
WINDOW = 200

# A link as it is pasted: perhaps in quotes, in brackets or in a sentence.
_LINK = re.compile(r"algochat-psk://([^?\s]*)\?([^\s\"<>`]*)", re.IGNORECASE)
_KEY = re.compile(r"[A-Za-z0-9_-]{43}=?")


@dataclass(frozen=True)
class PskLink:
    """A pre-shared key, and the address that issued it. Only `uri` shows the secret."""

    address: str
    key: bytes = field(repr=False)
    label: str | None = None  # chosen by the issuer, and not verified

    def __post_init__(self) -> None:
        if len(self.key) != KEY_BYTES:
            message = f"A pre-shared key is {KEY_BYTES} bytes, and this has {len(self.key)}"
            raise BadInput("bad_link", message, "Make one with `create_psk`")

    @property
    def uri(self) -> str:
        """The `algochat-psk://` text, to hand over privately and never on chain."""
        fields = {"addr": self.address, "psk": base64.urlsafe_b64encode(self.key).rstrip(b"=")}
        label = {"label": self.label} if self.label else {}
        return "algochat-psk://v1?" + urlencode(fields | label, quote_via=quote)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the one link in `text`. Raises BadInput, which never repeats any of it."""
        links = {(v.lower(), query.rstrip(".,;')]")) for v, query in _LINK.findall(text)}
        if len(links) != 1:
            raise _bad_link(f"The text holds {len(links)} algochat-psk:// links, and one is needed")
        [(version, query)] = links
        if version.rstrip("/") != "v1":
            raise _bad_link("The link is of a version other than v1")
        match parse_qs(query.replace("&amp;", "&")):
            case {"addr": [address], "psk": [key]} as fields if _KEY.fullmatch(key):
                secret = base64.urlsafe_b64decode(key + "=")
                return cls(parse_address(address), secret, fields.get("label", [None])[0])
        raise _bad_link("The link needs one addr, and one psk of 43 characters")


def _bad_link(message: str) -> BadInput:
    return BadInput("bad_link", message, "Copy the whole link again, on one line")


def ratchet(psk: bytes, counter: int) -> Position:
    """Derive the key for the message with this counter from the pre-shared key."""
    session, position = divmod(counter, SESSION_LENGTH)
    session_key = kdf(psk, b"AlgoChat-PSK-Session", session.to_bytes(4))
    return Position(counter, kdf(session_key, b"AlgoChat-PSK-Position", position.to_bytes(4)))


def is_fresh(counter: int, seen: Set[int]) -> bool:
    """Whether a counter is unused, and near enough to the highest one accepted."""
    return counter not in seen and abs(counter - max(seen, default=0)) <= WINDOW
