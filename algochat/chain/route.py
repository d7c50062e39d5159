"""What the environment says about the way to a service: its proxy, and whom TLS is to trust.

aiohttp's own `trust_env` is not used. It would send logins from ~/.netrc to the node, take a proxy
to this machine's own ports, and start two threads for each request.
"""

import ipaddress
import os
import ssl
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

from algochat.chain.endpoint import Endpoint, ip_address, is_loopback, is_url
from algochat.errors import NodeUnavailable

_AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def proxy_for(endpoint: Endpoint) -> str | None:
    """The URL of the proxy to go through, which may hold a password, or None to go direct."""
    if is_loopback(endpoint.hostname):
        return None
    proxies = getproxies()
    proxy, no_proxy = proxies.get(endpoint.scheme, "").strip(), proxies.get("no", "")
    if not proxy or proxy_bypass(endpoint.host) or _matches_pattern(endpoint, no_proxy):
        return None
    if not is_url(proxy := proxy if "://" in proxy else f"http://{proxy}"):
        raise NodeUnavailable(
            "proxy_failed",
            f"{proxy_variable(endpoint)} is not an http:// or https:// URL, as a proxy's must be",
            "Write it like http://USER:PASSWORD@HOST:PORT with the password percent-encoded, "
            f"or add {endpoint.hostname} to NO_PROXY",
        )
    # aiohttp sends a login as Latin-1, so spell each of its bytes as a character of that.
    scheme, _, rest = proxy.partition("://")
    login, at, host = rest.rpartition("@")
    parts = (quote(unquote_to_bytes(part).decode("latin-1"), "") for part in login.split(":", 1))
    return f"{scheme}://{':'.join(parts)}{at}{host}"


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
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        # truststore would use the same file, but read it for each connection, in 20 ms.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_default_verify_paths()
    else:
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


def _matches_pattern(endpoint: Endpoint, no_proxy: str) -> bool:
    """Whether NO_PROXY has the host in a form that urllib does not know: 10.0.0.0/8 or *.a.com."""
    address = ip_address(endpoint.hostname)
    for entry in map(str.strip, no_proxy.lower().split(",")):
        with suppress(ValueError):
            if address and address in ipaddress.ip_network(entry, strict=False):
                return True
        if fnmatchcase(endpoint.hostname, entry):
            return True
    return False
