"""What the environment says about networks: where the localnet is, and AlgoKit's variables."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from platformdirs import user_data_path

from algochat.chain.endpoint import is_url, may_share_key
from algochat.errors import BadInput, NodeUnavailable
from algochat.files import expand

LOCALNET_RECORD = "localnet.json"  # in the service's directory, while it runs
_ALGOKIT_PORTS = (4001, 8980, 4002)
_FREE_HOSTS = (".nodely.dev", ".algonode.cloud")


def localnet_ports(text: str | None = None) -> tuple[int, int, int]:
    """The ports of algod, the indexer and kmd, where 0 means any free port.

    They come from `text`, or else from ALGOCHAT_LOCALNET_PORTS, or else they are AlgoKit's.
    """
    if not (text := text or _read("ALGOCHAT_LOCALNET_PORTS")):
        return _ALGOKIT_PORTS
    with suppress(ValueError):
        algod, indexer, kmd = map(int, text.split(","))
        chosen = [port for port in (algod, indexer, kmd) if port]
        if all(0 < port < 2**16 for port in chosen) and len(set(chosen)) == len(chosen):
            return algod, indexer, kmd
    message = "The localnet needs three different ports: algod's, the indexer's and kmd's"
    fix = "Write --ports or ALGOCHAT_LOCALNET_PORTS like 4001,8980,4002, or 0,0,0 for any"
    raise BadInput("bad_ports", message, fix)


def localnet_urls(ports: str | None = None) -> list[str]:
    """The URLs of a localnet on `localnet_ports`, or none if one of those ports is 0."""
    chosen = localnet_ports(ports)
    return [f"http://127.0.0.1:{port}" for port in chosen] if all(chosen) else []


def localnet_directory() -> Path:
    """Where the service keeps its chain. Like its ports, that is the same for every home."""
    if chosen := _read("ALGOCHAT_LOCALNET_DIR"):
        return expand(chosen)
    ports = localnet_ports()
    name = "localnet" if ports == _ALGOKIT_PORTS else f"localnet-{ports[0]}"
    return user_data_path("algochat", appauthor=False) / name


def find_localnet() -> str:
    """The localnet's URLs, as text for `Network.of`.

    The record of a running service comes first, since it may have other ports or a token.
    """
    record = localnet_directory() / LOCALNET_RECORD
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(record.read_bytes())["network"])
    if urls := localnet_urls():
        return ",".join(urls)
    fix = "Start it with `algochat localnet start`"
    raise NodeUnavailable("node_unreachable", "The localnet is not running", fix)


def has_algokit_network() -> bool:
    return bool(_read("ALGOD_SERVER"))


def algokit_network(token: str | None) -> dict[str, Any]:
    """Network's fields, from the ALGOD_*, INDEXER_* and KMD_* variables."""
    algod = _url("ALGOD", _read("ALGOD_SERVER"), _read("ALGOD_PORT"))
    indexer = _url("INDEXER", _read("INDEXER_SERVER"), _read("INDEXER_PORT"))
    token = _read("ALGOD_TOKEN") or token or ""
    # AlgoKit looks for kmd beside algod. We assume its port only where algod has the usual one.
    usual_algod, _, usual_kmd = _ALGOKIT_PORTS
    kmd_server, kmd_port = _read("KMD_SERVER"), _read("KMD_PORT")
    if not (kmd_server or kmd_port) and urlsplit(algod).port == usual_algod:
        kmd_port = str(usual_kmd)
    kmd = _url("KMD", kmd_server or algod, kmd_port) if kmd_server or kmd_port else None

    def token_of(name: str, url: str | None) -> str:
        """A service's own token, or else algod's if it is on the same host and may have it."""
        is_shared = url and _host(url) == _host(algod) and may_share_key(algod, url)
        return _read(f"{name}_TOKEN") or (token if is_shared else "")

    return {
        "algod_url": algod,
        "indexer_url": indexer,
        "kmd_url": kmd,
        "token": token,
        "indexer_token": token_of("INDEXER", indexer),
        "kmd_token": token_of("KMD", kmd),
        "paced": not token and any(_host(url).endswith(_FREE_HOSTS) for url in (algod, indexer)),
    }


def _url(name: str, server: str, port: str) -> str:
    if is_url(server):
        url = urlsplit(server)
        host = url.netloc.rpartition(":")[0] if url.port else url.netloc
        if is_url(joined := url._replace(netloc=f"{host}:{port}").geturl() if port else server):
            return joined
    message = f"ALGOD_SERVER is set, but {name}_SERVER and {name}_PORT do not make a URL"
    fix = f"Set {name}_SERVER like http://localhost and {name}_PORT to a number, or name a network"
    raise BadInput("bad_network", message, fix)


def _host(url: str | None) -> str:
    return urlsplit(url or "").hostname or ""


def _read(name: str) -> str:
    return os.environ.get(name, "").strip()
