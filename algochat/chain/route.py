"""What the environment says about the way to a service: its proxy, and whom TLS is to trust.

aiohttp's own `trust_env` is not used. It would send logins from ~/.netrc to the node, take a proxy
to this machine's own ports, and start two threads for each request.
"""

import ipaddress
import os
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

from algochat.chain.endpoint import Endpoint, ip_address, is_loopback, is_url
from algochat.errors import NodeUnavailable

_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def proxy_for(endpoint: Endpoint) -> str | None:
    """The URL of the proxy to go through, which may hold a password, or None to go direct."""
    if is_loopback(endpoint.hostname):
        return None
    proxies = getproxies()
    proxy = proxies.get(endpoint.scheme, "").strip()
    if not proxy or proxy_bypass(endpoint.host) or _is_in_range(endpoint, proxies.get("no", "")):
        return None
    if not is_url(proxy := proxy if "://" in proxy else f"http://{proxy}"):
        raise NodeUnavailable(
            "proxy_failed",
            f"{proxy_variable(endpoint)} is not an http:// or https:// URL, as a proxy's must be",
            "Write it like http://USER:PASSWORD@HOST:PORT with the password percent-encoded, "
            f"or add {endpoint.hostname} to NO_PROXY",
        )
    return proxy


def proxy_variable(endpoint: Endpoint) -> str:
    """The variable that names this service's proxy. Its lower-case form wins, if that is set."""
    name = f"{endpoint.scheme}_proxy"
    return name if os.environ.get(name) else name.upper()


def tls_context() -> ssl.SSLContext:
    """Trusts the system's certificate authorities, and those that the usual variables name."""
    return _context(tuple(filter(None, map(os.environ.get, _AUTHORITY_VARIABLES))))


def unreadable_authorities() -> str | None:
    """A variable that should name certificate authorities and does not, if there is one."""
    for name in _AUTHORITY_VARIABLES:
        if path := os.environ.get(name):
            try:
                _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), path)
            except OSError:
                return name
    return None


@cache
def _context(authorities: tuple[str, ...]) -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in authorities:
        with suppress(OSError):  # It matters only if a certificate is refused, and is named then.
            _trust(context, path)
    return context


def _trust(context: ssl.SSLContext, path: str) -> None:
    if Path(path).is_dir():
        context.load_verify_locations(capath=path)
    else:
        context.load_verify_locations(cafile=path)


def _is_in_range(endpoint: Endpoint, no_proxy: str) -> bool:
    """Whether NO_PROXY has a range such as 10.0.0.0/8 that holds the host. urllib knows none."""
    if address := ip_address(endpoint.hostname):
        for entry in no_proxy.split(","):
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry.strip(), strict=False):
                    return True
    return False
