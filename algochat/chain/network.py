"""Where a network's services are, and whether its money is real."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from algochat.chain.environment import algokit_network, find_localnet, has_algokit_network, is_url
from algochat.errors import BadInput

if TYPE_CHECKING:  # slow to import, and the localnet's service starts without it
    from algochat.wire.payment import Genesis

LOCALNET_TOKEN = "a" * 64
TESTNET = ("testnet-v1.0", base64.b64decode("SGO1GKSzyE7IEPItTxCByw9x8FmnrCDexi9/cOUJOiI="))
# The ids that AlgoKit counts as local. We sign the id into every transaction, so a node that
# claims one of these falsely gets nothing that its real network would accept.
_LOCAL_IDS = frozenset({"dockernet-v1", "devnet-v1", "sandnet-v1"})
_TOKENS = ("token", "indexer_token", "kmd_token")
_EXTRAS = ("kmd_url", "state_dir", "paced", *_TOKENS[1:])
_FIX = 'Use "localnet", "testnet", "mainnet", or "ALGOD_URL,INDEXER_URL[,token=TOKEN]"'


class NetworkLike(Protocol):
    @property
    def algod_url(self) -> str: ...
    @property
    def indexer_url(self) -> str: ...
    @property
    def token(self) -> str: ...


@dataclass(frozen=True)
class Network:
    """An algod and an indexer.

    `token` is algod's, and also that of any service without one of its own. With `kmd_url`, agents
    on a localnet fund themselves from its dispenser. With `state_dir`, agents that were given no
    home keep their state for this network there.
    """

    algod_url: str
    indexer_url: str
    token: str = field(default="", repr=False)
    kmd_url: str | None = None
    state_dir: Path | None = None
    paced: bool = False  # keep within the request rates of a free public node
    indexer_token: str | None = field(default=None, repr=False)
    kmd_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not all(map(is_url, (self.algod_url, self.indexer_url, self.kmd_url or "http://-"))):
            message = "A node's URL is http:// or https:// and a host, with no password in it"
            raise BadInput("bad_network", message, _FIX)
        tokens = "".join(getattr(self, name) or "" for name in _TOKENS)
        if not (tokens.isascii() and tokens.isprintable()):
            raise BadInput(
                "bad_network", "The node's token is not one line of ASCII", "Copy it again"
            )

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
        if (name := network.strip().lower()) in ("testnet", "mainnet"):
            # Nodely's free service, which AlgoKit uses too. It is never sent the user's token.
            algod, indexer = (f"https://{name}-{part}.4160.nodely.dev" for part in ("api", "idx"))
            return cls(algod, indexer, paced=True)
        return cls._parse(network, token)

    def token_for(self, service: Literal["indexer", "kmd"]) -> str:
        own = self.indexer_token if service == "indexer" else self.kmd_token
        return self.token if own is None else own

    def as_text(self) -> str:
        """One string for `--network`. It holds the tokens, so share it as you would them."""
        parts = [url for url in (self.algod_url, self.indexer_url, self.kmd_url) if url]
        for name, usual in zip(_TOKENS, (LOCALNET_TOKEN, None, None), strict=True):
            if (token := getattr(self, name)) != usual:
                parts.append(f"{name.replace('_', '-')}={token}")
        return ",".join(parts)

    @classmethod
    def _parse(cls, text: str, token: str | None) -> Self:
        urls = []
        options: dict[str, Any] = {"token": token or LOCALNET_TOKEN}
        for part in filter(None, map(str.strip, text.split(","))):
            name, equals, value = map(str.strip, part.partition("="))
            if equals and (name := name.lower().replace("-", "_")) in _TOKENS:
                options[name] = value
            else:
                urls.append(part)
        match urls:
            case [algod, indexer, *kmd] if len(kmd) <= 1:
                return cls(algod, indexer, kmd_url=kmd[0] if kmd else None, **options)
        message = "The network is neither a known name nor a pair of URLs"
        raise BadInput("bad_network", message, _FIX)


def means_localnet(network: str | NetworkLike | None) -> bool:
    """Whether this is the machine's own localnet: our service, or AlgoKit's."""
    if not network:
        return not has_algokit_network()
    return isinstance(network, str) and network.strip().lower() == "localnet"


def is_local(genesis: "Genesis") -> bool:
    return genesis.id in _LOCAL_IDS


def is_free(genesis: "Genesis") -> bool:
    """Whether the money is play money. A network that we do not know counts as real."""
    return is_local(genesis) or genesis == TESTNET
