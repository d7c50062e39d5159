"""Where a network's services are, and whether its money is real."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self
from urllib.parse import urlsplit

from algochat.errors import BadInput
from algochat.wire.payment import Genesis

LOCALNET_TOKEN = "a" * 64
TESTNET = Genesis("testnet-v1.0", base64.b64decode("SGO1GKSzyE7IEPItTxCByw9x8FmnrCDexi9/cOUJOiI="))
# The ids that AlgoKit counts as local. We sign the id into every transaction, so a node that
# claims one of these falsely gets nothing that its real network would accept.
_LOCAL_IDS = frozenset({"dockernet-v1", "devnet-v1", "sandnet-v1"})
_EXTRAS = ("kmd_url", "state_dir", "paced")
_FIX = 'Use "localnet", "testnet", "mainnet", or "ALGOD_URL,INDEXER_URL"'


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

    With `kmd_url`, agents on a localnet fund themselves from its dispenser. With `state_dir`,
    agents that were given no home keep their state for this network there.
    """

    algod_url: str
    indexer_url: str
    token: str = field(default="", repr=False)
    kmd_url: str | None = None
    state_dir: Path | None = None
    paced: bool = False  # keep within the request rates of a free public node

    def __post_init__(self) -> None:
        if not all(map(_is_url, (self.algod_url, self.indexer_url, self.kmd_url or "http://-"))):
            message = "A node's URL is http:// or https:// and a host, with no password in it"
            raise BadInput("bad_network", message, _FIX)
        if not (self.token.isascii() and self.token.isprintable()):
            raise BadInput(
                "bad_network", "The node's token is not one line of ASCII", "Copy it again"
            )

    @classmethod
    def of(cls, network: str | NetworkLike, token: str | None = None) -> Self:
        """Resolve a name, a list of URLs with commas between, or any object that has the URLs."""
        if not isinstance(network, str):
            extras = {name: getattr(network, name) for name in _EXTRAS if hasattr(network, name)}
            return cls(network.algod_url, network.indexer_url, network.token, **extras)
        name = network.strip().lower()
        if name in ("testnet", "mainnet"):
            # Nodely's free service, which AlgoKit uses too. It is never sent the user's token.
            algod, indexer = (f"https://{name}-{part}.4160.nodely.dev" for part in ("api", "idx"))
            return cls(algod, indexer, paced=True)
        if name == "localnet":
            network = ",".join(f"http://127.0.0.1:{port}" for port in (4001, 8980, 4002))
        match [url.strip() for url in network.split(",")]:
            case [algod, indexer, *kmd] if len(kmd) <= 1:
                return cls(algod, indexer, token or LOCALNET_TOKEN, kmd[0] if kmd else None)
        raise BadInput(
            "bad_network", "The network is neither a known name nor a pair of URLs", _FIX
        )


def is_local(genesis: Genesis) -> bool:
    return genesis.id in _LOCAL_IDS


def is_free(genesis: Genesis) -> bool:
    """Whether the money is play money. A network that we do not know counts as real."""
    return is_local(genesis) or genesis == TESTNET


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https")
            and bool(url.hostname)
            and url.port != 0
            and "@" not in url.netloc
        )
    except ValueError:
        return False
