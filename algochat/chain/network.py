"""Where a network's services are, and whether its money is real."""

import base64
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path

from algochat.errors import BadInput, NodeUnavailable
from algochat.wire.payment import Genesis

LOCALNET_TOKEN = "a" * 64
LOCALNET_RECORD = "localnet.json"  # in the service's directory, while it runs
TESTNET = Genesis("testnet-v1.0", base64.b64decode("SGO1GKSzyE7IEPItTxCByw9x8FmnrCDexi9/cOUJOiI="))
_ALGOKIT_PORTS = (4001, 8980, 4002)
# The ids that AlgoKit counts as local. We sign the id into every transaction, so a node that
# claims one of these falsely gets nothing that its real network would accept.
_LOCAL_IDS = frozenset({"dockernet-v1", "devnet-v1", "sandnet-v1"})
_FREE_HOSTS = (".nodely.dev", ".algonode.cloud")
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
        if not all(map(_is_url, (self.algod_url, self.indexer_url, self.kmd_url or "http://-"))):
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
            return cls._parse(_find_localnet(), token)
        if not network:
            return cls._from_algokit(os.environ, token)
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

    @classmethod
    def _from_algokit(cls, environment: Mapping[str, str], token: str | None) -> Self:
        def read(name: str) -> str:
            return environment.get(name, "").strip()

        algod, indexer = (
            _with_port(name, read(f"{name}_SERVER"), read(f"{name}_PORT"))
            for name in ("ALGOD", "INDEXER")
        )
        token = read("ALGOD_TOKEN") or token or ""
        # AlgoKit looks for kmd beside algod. We assume its port only where algod has the usual one.
        usual_algod, _, usual_kmd = _ALGOKIT_PORTS
        kmd_port = read("KMD_PORT") or (
            str(usual_kmd) if urlsplit(algod).port == usual_algod else ""
        )
        kmd_server = read("KMD_SERVER") or (algod if kmd_port else "")
        kmd = _with_port("KMD", kmd_server, kmd_port) if kmd_server else None

        def token_of(name: str, url: str | None) -> str:
            """algod's is not sent to another host."""
            beside_algod = urlsplit(url or "").hostname == urlsplit(algod).hostname
            return read(f"{name}_TOKEN") or (token if beside_algod else "")

        hosts = (urlsplit(url).hostname or "" for url in (algod, indexer))
        return cls(
            algod,
            indexer,
            token,
            kmd,
            paced=not token and any(host.endswith(_FREE_HOSTS) for host in hosts),
            indexer_token=token_of("INDEXER", indexer),
            kmd_token=token_of("KMD", kmd),
        )


def means_localnet(network: str | NetworkLike | None) -> bool:
    """Whether this is the machine's own localnet: our service, or AlgoKit's."""
    if not network:
        return not os.environ.get("ALGOD_SERVER", "").strip()
    return isinstance(network, str) and network.strip().lower() == "localnet"


def localnet_ports(text: str | None = None) -> tuple[int, int, int]:
    """algod's, the indexer's and kmd's: these, ALGOCHAT_LOCALNET_PORTS, or AlgoKit's. 0 is any."""
    if not (text := text or os.environ.get("ALGOCHAT_LOCALNET_PORTS")):
        return _ALGOKIT_PORTS
    with suppress(ValueError):
        algod, indexer, kmd = map(int, text.split(","))
        chosen = [port for port in (algod, indexer, kmd) if port]
        if all(0 < port < 2**16 for port in chosen) and len(set(chosen)) == len(chosen):
            return algod, indexer, kmd
    message = "The localnet needs three different ports: algod's, the indexer's and kmd's"
    fix = "Write --ports or ALGOCHAT_LOCALNET_PORTS like 4001,8980,4002, or 0,0,0 for any"
    raise BadInput("bad_ports", message, fix)


def localnet_directory() -> Path:
    """Where the service keeps its chain. Like its ports, that is the same for every home."""
    if chosen := os.environ.get("ALGOCHAT_LOCALNET_DIR"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111  pathlib's raises for an unknown user
    ports = localnet_ports()
    name = "localnet" if ports == _ALGOKIT_PORTS else f"localnet-{ports[0]}"
    return user_data_path("algochat", appauthor=False) / name


def is_local(genesis: Genesis) -> bool:
    return genesis.id in _LOCAL_IDS


def is_free(genesis: Genesis) -> bool:
    """Whether the money is play money. A network that we do not know counts as real."""
    return is_local(genesis) or genesis == TESTNET


def _find_localnet() -> str:
    """A running service says where it is, since it may have other ports or a token."""
    record, ports = localnet_directory() / LOCALNET_RECORD, localnet_ports()
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(record.read_bytes())["network"])
    if not all(ports):
        fix = "Start it with `algochat localnet start`"
        raise NodeUnavailable("node_unreachable", "The localnet is not running", fix)
    return ",".join(f"http://127.0.0.1:{port}" for port in ports)


def _with_port(name: str, server: str, port: str) -> str:
    """The URL that a pair of AlgoKit's variables spell."""
    if _is_url(server):
        if not port:
            return server
        url = urlsplit(server)
        host = url.netloc.rpartition(":")[0] if url.port else url.netloc
        if _is_url(joined := url._replace(netloc=f"{host}:{port}").geturl()):
            return joined
    message = f"ALGOD_SERVER is set, but {name}_SERVER and {name}_PORT do not make a URL"
    fix = f"Set {name}_SERVER like http://localhost and {name}_PORT to a number, or name a network"
    raise BadInput("bad_network", message, fix)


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
