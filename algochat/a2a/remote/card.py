"""Reads from a server's card where to send requests, and how to log in. It does no I/O."""

import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from a2a.types import AgentCard

from algochat.a2a.remote_endpoint import HEADER_NAME
from algochat.chain.endpoint import origin

_CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")  # the second is older


@dataclass(frozen=True, repr=False)
class Login:
    """What carries the token in each request."""

    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)


def card_urls(url: str) -> list[str]:
    """Where to look for the card, given the server's URL or the card's own."""
    if urlsplit(url).path.endswith(".json"):
        return [url]
    return [url.rstrip("/") + path for path in _CARD_PATHS]


def at_origin(interface: str, url: str) -> str:
    """The URL of a card's interface, moved to the origin of the `url` that the operator wrote.

    A server that does not know its own origin may be behind a proxy, and so not know the folder
    that it is in either. A card's "http://0.0.0.0:80/rpc", read at "https://a.example/bots/x",
    becomes "https://a.example/bots/x/rpc".
    """
    path = "/" + urlsplit(interface).path.lstrip("/")
    folder = urlsplit(url).path.partition("/.well-known/")[0].rstrip("/")
    is_placed = origin(interface) == origin(url) or f"{path}/".startswith(f"{folder}/")
    return origin(url) + (path if is_placed or folder.endswith(".json") else folder + path)


def login_for(card: AgentCard, token: str, header: str | None) -> Login:
    """Use the operator's `header`, or the card's first scheme that takes a token, or a bearer's."""
    if not token:
        return Login()
    if header:
        return Login({header: token})
    required = [name for each in card.security_requirements for name in sorted(each.schemes)]
    for name in filter(
        card.security_schemes.__contains__, required or sorted(card.security_schemes)
    ):
        scheme = card.security_schemes[name]
        key = scheme.api_key_security_scheme
        if re.fullmatch(HEADER_NAME, key.name):
            if key.location.lower() == "query":
                return Login(query={key.name: token})
            if key.location.lower() == "cookie":
                return Login({"Cookie": f"{key.name}={token}"})
            return Login({key.name: token})
        if scheme.http_auth_security_scheme.scheme.lower() == "basic":
            return Login({"Authorization": f"Basic {b64encode(token.encode()).decode()}"})
        if not scheme.HasField("mtls_security_scheme"):
            break
    return Login({"Authorization": f"Bearer {token}"})
