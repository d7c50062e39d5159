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
        keys |= {part for part in parts.path.split("/") if len(part) >= _SHORTEST_KEY_IN_PATH}
        self._keys = sorted(keys, key=len, reverse=True)

    def url(self, path: str) -> str:
        return f"{self.base_url}{path}?{self.query}" if self.query else self.base_url + path

    def without_keys(self, answer: bytes) -> bytes:
        """Blank out our credentials in an error from the service, which may quote the request."""
        for key in self._keys:
            answer = answer.replace(key.encode(), b"...")
        return answer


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


def is_same_site(url: str, other: str) -> bool:
    """Whether two URLs seem to have one owner, as api.example.com and idx.example.com do.

    This machine and names with no dot, such as those of containers, count as one site.
    """

    def site(hostname: str) -> str:
        if is_loopback(hostname):
            return ""
        if ip_address(hostname):
            return hostname
        return ".".join(hostname.split(".")[-2:]) if "." in hostname else ""

    return site(urlsplit(url).hostname or "") == site(urlsplit(other).hostname or "")
