"""Where a network's services are, and whether its money is real."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from algochat.chain.endpoint import LOCALNET_TOKEN, Endpoint, Role, is_url, may_share_key, origin
from algochat.chain.environment import algokit_network, find_localnet, has_algokit_network
from algochat.errors import BadInput

if TYPE_CHECKING:  # slow to import, and the localnet's service starts without it
    from algochat.wire.payment import Genesis

GENESIS_HASHES = {
    "mainnet": "wGHE2Pwdvd7S12BL5FaOP20EGYesN73ktiC1qzkkit8=",
    "testnet": "SGO1GKSzyE7IEPItTxCByw9x8FmnrCDexi9/cOUJOiI=",
}
TESTNET = ("testnet-v1.0", base64.b64decode(GENESIS_HASHES["testnet"]))
# The ids that AlgoKit counts as local. We sign the id into every transaction, so a node that
# claims one of these falsely gets nothing that its real network would accept.
_LOCAL_IDS = frozenset({"dockernet-v1", "devnet-v1", "sandnet-v1"})
_TOKENS = ("token", "indexer_token", "kmd_token")
_HEADERS = {"header": "headers", "indexer_header": "indexer_headers"}  # in text, and as fields
_EXTRAS = ("kmd_url", "state_dir", "paced", *_TOKENS[1:], *_HEADERS.values())
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FIX = 'Use "localnet", "testnet", "mainnet", or "ALGOD_URL,INDEXER_URL[,token=TOKEN]"'


class NetworkLike(Protocol):
    @property
    def algod_url(self) -> str: ...
    @property
    def indexer_url(self) -> str: ...
    @property
    def token(self) -> str: ...


@dataclass(frozen=True, repr=False)
class Network:
    """An algod and an indexer.

    `token` is algod's, and `headers` go to it as well, for a provider that wants its key in one.
    A service with no token or headers of its own gets algod's, if it is on the same host or on one
    named like it, as idx.example.com is like api.example.com. A URL may hold a key too, in its
    path, its query, or as a user and a password.

    With `kmd_url`, agents on a localnet fund themselves from its dispenser. With `state_dir`,
    agents that were given no home keep their state for this network there.
    """

    algod_url: str
    indexer_url: str
    token: str = ""
    kmd_url: str | None = None
    state_dir: Path | None = None
    paced: bool = False  # keep within the request rates of a free public node
    indexer_token: str | None = None
    kmd_token: str | None = None
    headers: Mapping[str, str] | None = field(default=None, hash=False)
    indexer_headers: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not all(map(is_url, (self.algod_url, self.indexer_url, self.kmd_url or "http://-"))):
            message = (
                "A node's URL is http:// or https:// and a host, with any space, comma, # or @ in "
                "a key percent-encoded, and any / or ? in a password too"
            )
            raise BadInput("bad_network", message, _FIX)
        secrets = [getattr(self, name) or "" for name in _TOKENS]
        for name in _HEADERS.values():
            if (headers := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(headers))
                secrets += headers.values()
        if not all(text.isascii() and text.isprintable() for text in secrets):
            message = "The node's token or key is not one line of ASCII"
            raise BadInput("bad_network", message, "Copy it again")

    def __repr__(self) -> str:
        return f"Network({without_secrets(self.as_text())!r})"

    @classmethod
    def of(cls, network: str | NetworkLike | None = None, token: str | None = None) -> Self:
        """Resolve a name, the text that `as_text` gives, or any object that has the URLs.

        None is the network in AlgoKit's variables, if they are set, and otherwise the localnet.
        `token` serves where the network names none.
        """
        if means_localnet(network):
            return cls._parse(find_localnet(), token)
        if not network:
            return cls(**algokit_network(token))
        if not isinstance(network, str):
            extras = {name: getattr(network, name) for name in _EXTRAS if hasattr(network, name)}
            return cls(network.algod_url, network.indexer_url, network.token, **extras)
        if (name := _bare(network).lower()) in ("testnet", "mainnet"):
            # Nodely's free service, which AlgoKit uses too. It is never sent the user's token.
            algod, indexer = (f"https://{name}-{part}.4160.nodely.dev" for part in ("api", "idx"))
            return cls(algod, indexer, paced=True)
        return cls._parse(network, token)

    def token_for(self, service: Literal["indexer", "kmd"]) -> str:
        own, url = getattr(self, f"{service}_token"), getattr(self, f"{service}_url")
        if own is not None:
            return str(own)
        if service == "indexer" and self.indexer_headers:  # a token would hide a Bearer header
            return ""
        is_shared = self.token == LOCALNET_TOKEN or not url or may_share_key(self.algod_url, url)
        return self.token if is_shared else ""

    def endpoint(self, role: Role) -> Endpoint:
        """One of the services, with the credentials that are meant for it."""
        if role is Role.ALGOD:
            return Endpoint(role, self.algod_url, self.token, self.headers)
        if role is Role.KMD:
            return Endpoint(role, self.kmd_url or "", self.token_for("kmd"))
        headers = self.indexer_headers
        if headers is None and may_share_key(self.algod_url, self.indexer_url):
            headers = self.headers
        return Endpoint(role, self.indexer_url, self.token_for("indexer"), headers)

    def as_text(self) -> str:
        """One string for `--network`. It holds the keys, so share it as you would them."""
        parts = [url for url in (self.algod_url, self.indexer_url, self.kmd_url) if url]
        for name, usual in zip(_TOKENS, (_usual_token(self.headers), None, None), strict=True):
            if (token := getattr(self, name)) != usual:
                parts.append(f"{name.replace('_', '-')}={token}")
        for option, name in _HEADERS.items():
            if (headers := getattr(self, name)) is not None:
                lines = [f"{header}: {value}" for header, value in headers.items()] or [""]
                parts += (f"{option.replace('_', '-')}={line}" for line in lines)
        return ",".join(parts)

    @classmethod
    def _parse(cls, text: str, token: str | None) -> Self:
        urls = []
        options: dict[str, Any] = {}
        for part in filter(None, map(_bare, text.split(","))):
            name, equals, value = map(_bare, part.partition("="))
            name = name.lower().replace("-", "_")
            if equals and name in _TOKENS:
                options[name] = value
            elif equals and name in _HEADERS:
                headers = options.setdefault(_HEADERS[name], {})
                if value:  # with none, the service is to get no headers
                    header, _, value = map(_bare, value.partition(":"))
                    headers[header] = value
            elif equals and name.isidentifier():  # It is not repeated, since it may be a key.
                known = ", ".join((*_TOKENS, *_HEADERS)).replace("_", "-")
                message = f"The network has an option that is none of {known}"
                raise BadInput("bad_network", message, _FIX)
            else:
                urls.append(part)
        options.setdefault("token", _bare(token or "") or _usual_token(options.get("headers")))
        match urls:
            case [algod, indexer, *kmd] if len(kmd) <= 1:
                return cls(algod, indexer, kmd_url=kmd[0] if kmd else None, **options)
        message = "The network is neither a known name nor a pair of URLs"
        raise BadInput("bad_network", message, _FIX)


def without_secrets(text: str) -> str:
    """A network's text as it may be shown: a name, or URLs with `/...` for what may hold a key."""
    if _bare(text).lower() in ("localnet", "testnet", "mainnet"):
        return text
    urls = filter(is_url, map(_bare, text.split(",")))
    return ",".join(url if url.rstrip("/") == origin(url) else f"{origin(url)}/..." for url in urls)


def _bare(text: str) -> str:
    """Without spaces or quotes round it. Windows's `set` and Docker's --env-file keep quotes."""
    return text.strip().strip("\"'").strip()


def _usual_token(headers: Mapping[str, str] | None) -> str:
    """The token where text names none. Beside a Bearer header, a node reads only the token."""
    return "" if headers else LOCALNET_TOKEN


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    if isinstance(headers, Mapping) and all(
        isinstance(name, str) and _HEADER_NAME.fullmatch(name) and isinstance(value, str) and value
        for name, value in headers.items()
    ):
        return dict(headers)
    fix = 'Write `header=X-API-Key: KEY` in the network\'s text, or headers={"X-API-Key": key}'
    raise BadInput("bad_network", "A header for the node needs a name and a value", fix)


def means_localnet(network: str | NetworkLike | None) -> bool:
    """Whether this is the machine's own localnet: our service, or AlgoKit's."""
    if not network:
        return not has_algokit_network()
    return isinstance(network, str) and _bare(network).lower() == "localnet"


def name_of(genesis_hash: bytes) -> str:
    """What to call a network of which only the hash is known."""
    text = base64.b64encode(genesis_hash).decode()
    names = {known: name for name, known in GENESIS_HASHES.items()}
    return names.get(text, f"the network {text[:8]}")


def is_local(genesis: "Genesis") -> bool:
    return genesis.id in _LOCAL_IDS


def is_free(genesis: "Genesis") -> bool:
    """Whether the money is play money. A network that we do not know counts as real."""
    return is_local(genesis) or genesis == TESTNET


def funding_hint(network: Network, genesis: "Genesis") -> str:
    """More advice for an account that lacks money, if only kmd's URL kept it from being funded."""
    if is_local(genesis) and not network.kmd_url:
        return ". For free money on this private network, add kmd's URL to it as a third"
    return ""
