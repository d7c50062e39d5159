"""Where one service is, and the credentials that go with each request to it."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from enum import Enum
from urllib.parse import parse_qsl, unquote, urlsplit

# Anything shorter is likelier to be an ordinary word of an error message than a key.
_SHORTEST_KEY = 6
_SHORTEST_KEY_IN_PATH = 12
_SERVICE_WORDS = {"algod", "api", "node", "idx", "index", "indexer", "kmd"}
LOCALNET_TOKEN = "a" * 64  # AlgoKit's, and so no secret


class Role(Enum):
    """A kind of service: what errors call it, its token's header, and that token's setting."""

    ALGOD = "Algorand node", "X-Algo-API-Token", ""
    INDEXER = "indexer", "X-Indexer-API-Token", "indexer-"
    KMD = "wallet service (kmd)", "X-KMD-API-Token", "kmd-"

    def __init__(self, title: str, token_header: str, setting_prefix: str) -> None:
        self.title = title
        self.token_header = token_header
        self.setting_prefix = setting_prefix


class Endpoint:
    """A service's URL and credentials, taken apart for an HTTP client.

    A key may be in any part of the URL but the scheme, host and port. So `host` is all that a
    message may show of it.
    """

    def __init__(
        self, role: Role, url: str, token: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        parts = urlsplit(url)
        self.role = role
        self.scheme = parts.scheme
        self.hostname = parts.hostname or ""
        self.host = parts.netloc.rpartition("@")[2]  # with the port, if the URL has one
        self.base_url = f"{self.scheme}://{self.host}{parts.path.rstrip('/')}"
        self.query = parts.query
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        usual = {role.token_header: token}
        if user or password:
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            usual["Authorization"] = f"Basic {login}"
        given = {name.lower() for name in headers or ()}
        self.headers = {n: value for n, value in usual.items() if value and n.lower() not in given}
        self.headers |= headers or {}

        words = [user, password, *(value for _, value in parse_qsl(self.query))]
        words += re.split("[&=]", self.query) + " ".join(self.headers.values()).split()
        keys = {word for word in words if len(word) >= _SHORTEST_KEY}
        folders = map(unquote, parts.path.split("/"))
        keys |= {folder for folder in folders if len(folder) >= _SHORTEST_KEY_IN_PATH}
        self._keys = "|".join(map(_any_spelling, sorted(keys, key=len, reverse=True))).encode()

    def url(self, path: str) -> str:
        return f"{self.base_url}{path}?{self.query}" if self.query else self.base_url + path

    def without_keys(self, answer: bytes) -> bytes:
        """Blank out our credentials in an error from the service, which may quote the request."""
        return re.sub(self._keys, b"...", answer) if self._keys else answer


def is_url(text: str) -> bool:
    """Whether this is an HTTP URL whose host is beyond doubt.

    A password with a bare `/`, `?` or `#` in it would make its first half pass for the host.
    """
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https")
            and bool((url.hostname or "").encode("idna"))
            and url.port != 0
            and "@" not in url.path + url.query
            and not re.search(r"[#\s\\]", text)
            and text.isprintable()
        )
    except ValueError:
        return False


def origin(url: str) -> str:
    """The part of a URL that is safe to show: its scheme, host and port."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def ip_address(hostname: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(hostname)
    except ValueError:
        return None


def is_loopback(hostname: str) -> bool:
    """Whether the name or address means this machine."""
    if address := ip_address(hostname):
        return address.is_loopback or address.is_unspecified
    return hostname.rpartition(".")[2] == "localhost"


def may_share_key(url: str, other: str) -> bool:
    """Whether a key that was given for `url` may go to `other`, which is another service's URL.

    The hosts must be one, or differ only in a word for the service in their first labels. A common
    domain is not enough, since strangers share co.uk and fly.dev. Nor may a key lose its TLS.
    """
    ours, theirs = urlsplit(url), urlsplit(other)
    loses_tls = (ours.scheme, theirs.scheme) == ("https", "http")
    return _site(ours.hostname or "") == _site(theirs.hostname or "") and not loses_tls


def _site(hostname: str) -> tuple[str, ...]:
    """What a host's name says of its owner. This machine and containers' names count as one."""
    if is_loopback(hostname) or not ("." in hostname or ip_address(hostname)):
        return ()
    first, *domain = hostname.rstrip(".").split(".")
    if len(domain) >= 2:
        first = "-".join(word for word in first.split("-") if word not in _SERVICE_WORDS)
    return tuple(filter(None, (first, *domain)))


def _any_spelling(key: str) -> str:
    """A pattern for a key as it is, or with its punctuation escaped for a URL or for JSON."""
    return "".join(
        c if c.isalnum() else rf"(?:\\?{re.escape(c)}|(?i:%|\\u00)(?i:{ord(c):02x}))" for c in key
    )
