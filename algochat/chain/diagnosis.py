"""Turns a failed request into an error that names its cause, and a fix.

The text of aiohttp's exceptions is never used, since it holds the whole URL, and so perhaps a key.
"""

import errno
import os
import re
import ssl
from urllib.parse import urlsplit

import aiohttp

from algochat.chain.endpoint import LOCALNET_TOKEN, Endpoint, Role, is_loopback, is_url, origin
from algochat.chain.route import proxy_variable, unreadable_authorities
from algochat.errors import NodeUnavailable

_QUOTA = re.compile(rb"quota|credits|(daily|monthly|usage|plan)\W.{0,30}limit", re.IGNORECASE)
_BRIEF = re.compile(rb"(\b(per|a|each|every)\W|/)(sec|second|min|minute)\b", re.IGNORECASE)
_RATE = re.compile(rb"rate.?limit|limit (exceeded|reached)|too many requests", re.IGNORECASE)
_WANTS_TLS = re.compile(rb"HTTP request (to an HTTPS server|was sent to HTTPS)|speaking plain HTTP")
_WEB_PAGE = re.compile(rb"\s*<")
_EXCERPT_BYTES = 4096  # how much of an answer is searched for those signs
_ORDER = "Give algod's URL first, then the indexer's, and then any kmd's"

# OpenSSL's numbers for the faults of a certificate, from its x509_vfy.h.
_NOT_YET_VALID, _EXPIRED, _OTHER_NAME, _OTHER_ADDRESS = 9, 10, 62, 64


def is_web_page(body: bytes) -> bool:
    return bool(_WEB_PAGE.match(body))


def tells_of_quota(body: bytes) -> bool:
    """Whether an answer says that a day's or a month's allowance is gone."""
    excerpt = body[:_EXCERPT_BYTES]
    return bool(_QUOTA.search(excerpt) and not _BRIEF.search(excerpt))


class Diagnosis:
    """Makes the errors of one service."""

    def __init__(self, endpoint: Endpoint, proxy: str | None) -> None:
        self._endpoint = endpoint
        self._proxy = proxy and origin(proxy)
        self.name = f"The {endpoint.role.title} at {endpoint.host}"
        if proxy:
            self.name += f", through the proxy {self._proxy},"

    def of_silence(self, seconds: float) -> NodeUnavailable:
        fix = "Check that it is working and that no firewall drops the connection, then try again"
        return self._unreachable(f"did not answer in {seconds:g} seconds", fix)

    def of_exception(self, error: aiohttp.ClientError) -> NodeUnavailable:
        """The error for a request that got no whole answer."""
        match error:
            case aiohttp.ClientConnectorCertificateError():
                return self._of_certificate(error.certificate_error)
            case aiohttp.ClientHttpProxyError():
                return self._of_proxy_status(error.status)
            case aiohttp.ClientSSLError():
                return self._of_handshake(getattr(error.os_error, "reason", None) or "unknown")
            case aiohttp.ClientConnectorError() if error.errno in (errno.EMFILE, errno.ENFILE):
                what = "cannot be reached: this process has too many open files"
                return self._unreachable(what, "Raise the limit with `ulimit -n`")
            case aiohttp.ClientProxyConnectionError() | aiohttp.ClientConnectorDNSError() if (
                self._proxy
            ):
                return self._proxy_failed(f"cannot be reached: {_reason(error)}")
            case aiohttp.ClientConnectorError():
                what = f"cannot be reached: {_reason(error)}"
                return self._unreachable(what, self._connection_fix(error))
            case aiohttp.InvalidURL():
                fix = "Check the host in its URL, and in any proxy's"
                return self._wrong_service("has no valid name or address", fix)
            case aiohttp.ClientResponseError():
                return self._wrong_service("does not speak HTTP", self._scheme_fix())
            case aiohttp.ClientPayloadError():
                return self._unreachable(
                    "gave an answer that was cut short or garbled", "Try again"
                )
        fix = f"{self._scheme_fix()}. If both are right it is restarting or full, so try again"
        return self._unreachable("closed the connection without an answer", fix)

    def of_status(self, status: int, body: bytes, message: str, location: str) -> NodeUnavailable:
        """The error for an answer. `message` is the service's own, and `location` its redirect."""
        body = body[:_EXCERPT_BYTES]
        if 300 <= status < 400:
            return self._of_redirect(status, location)
        if status == 407:
            return self._of_proxy_status(status)
        if status == 400 and _WANTS_TLS.search(body):
            return self._wrong_service("takes only HTTPS", "Start its URL with https://")
        if status == 402 or (status in (401, 403, 429) and tells_of_quota(body)):
            message = f"{self.name} says that our quota is used up (HTTP {status})"
            fix = "Wait until it is renewed, or use another plan or node"
            return NodeUnavailable("rate_limited", message, fix)
        if status == 429 or (status == 403 and (_RATE.search(body) or _QUOTA.search(body))):
            message = f"{self.name} is busy, or is limiting our requests (HTTP {status})"
            fix = "Wait, run fewer processes against it, or use another node"
            return NodeUnavailable("rate_limited", message, fix)
        if status in (401, 403):
            return self._of_credentials(status, body)
        if status in (502, 504):
            message = f"{self.name} is behind a gateway that cannot reach it (HTTP {status})"
        else:
            message = f"{self.name} answered: {message[:200]}"
        return NodeUnavailable("node_error", message, "Try again, or use another node")

    def of_missing_route(self, status: int) -> NodeUnavailable:
        """The error for a 404 or 405 to a request that every service of this kind answers."""
        message = f"{self.name} is not at that URL, or is another kind of service (HTTP {status})"
        fix = f"Check the URL's port and path, and any key in it. {_ORDER}"
        if re.search(r"/v[12]$", self._endpoint.base_url):
            fix = f"Leave {self._endpoint.base_url[-3:]} off the end of its URL"
        return NodeUnavailable("node_error", message, fix)

    def of_other_role(self, role: Role) -> NodeUnavailable:
        return self._wrong_service(f"is really an {role.title}", _ORDER)

    def of_web_page(self) -> NodeUnavailable:
        message = f"{self.name} gave a web page, and not an answer of its API"
        fix = "Use the URL of the provider's API. If this network has a sign-in page, sign in first"
        return NodeUnavailable("bad_node", message, fix)

    def _of_credentials(self, status: int, body: bytes) -> NodeUnavailable:
        role = self._endpoint.role
        prefix = role.setting_prefix
        fix = f"Add `,{prefix}token=TOKEN` to the network"
        if role is Role.ALGOD:
            fix = "Set ALGOCHAT_TOKEN, or add `,token=TOKEN` to the network"
        if role is not Role.KMD:
            fix += f". For a key in another header, add `,{prefix}header=X-API-Key: KEY`"
        if status == 403 and is_web_page(body):
            fix += ". If the key is right, a firewall or a proxy blocks this machine"
        headers = self._endpoint.headers
        sent = ", ".join(name for name, value in headers.items() if value != LOCALNET_TOKEN)
        what = f"refused the token or key in {sent}" if sent else "wants a token or another key"
        return NodeUnavailable("bad_token", f"{self.name} {what} (HTTP {status})", fix)

    def _of_redirect(self, status: int, location: str) -> NodeUnavailable:
        target = origin(location) if is_url(location) else "another path"
        what = f"redirects to {target[:100]} (HTTP {status}), where a key must not follow"
        fix = "Use the URL that it has moved to, or sign in if this network has a sign-in page"
        was_plain = self._endpoint.scheme == "http" and target.startswith("https:")
        if was_plain and urlsplit(target).hostname == self._endpoint.hostname:
            fix = f"Start its URL with {target}"
        return self._wrong_service(what, fix)

    def _of_certificate(self, error: Exception) -> NodeUnavailable:
        number = getattr(error, "verify_code", None)
        if number in (_EXPIRED, _NOT_YET_VALID):
            fault = "has expired" if number == _EXPIRED else "is not valid yet"
            fix = "Check this machine's clock, and if that is right have the certificate renewed"
        elif number in (_OTHER_NAME, _OTHER_ADDRESS):
            fault = "is made out to another host"
            fix = "Put the name that is on the certificate in the URL"
        else:
            fault = f"is not trusted here ({getattr(error, 'verify_message', 'no reason given')})"
            fix = "Set SSL_CERT_FILE to the PEM file of its certificate authority"
            if variable := unreadable_authorities():
                fix = f"{variable} names no readable PEM file. Set it to its authority's"
        message = f"{self.name} has a TLS certificate that {fault}"
        return NodeUnavailable("bad_certificate", message, fix)

    def _of_handshake(self, reason: str) -> NodeUnavailable:
        if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"):
            if self._proxy and self._proxy.startswith("https:"):
                return self._proxy_failed("does not speak HTTPS, so its URL starts with http://")
            fix = "Start its URL with http://, or give its HTTPS port"
            return self._wrong_service("does not speak HTTPS", fix)
        fix = "Check that it takes TLS 1.2 or later for that host name, with no client certificate"
        return self._unreachable(f"failed the TLS handshake ({reason})", fix)

    def _of_proxy_status(self, status: int) -> NodeUnavailable:
        if status == 407:
            variable = proxy_variable(self._endpoint)
            fix = f"Set {variable} like http://USER:PASSWORD@HOST:PORT"
            return self._proxy_failed("wants a login, or refused ours (HTTP 407)", fix)
        fix = "Check the node's URL, and that the proxy allows it, or add its host to NO_PROXY"
        what = "refused" if status < 500 else "failed"
        return self._proxy_failed(f"{what} to connect us (HTTP {status})", fix)

    def _connection_fix(self, error: aiohttp.ClientConnectorError) -> str:
        endpoint = self._endpoint
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            variable = proxy_variable(endpoint)
            return (
                f"Check the name and the connection. If this network needs a proxy, set {variable}"
            )
        if not is_loopback(endpoint.hostname):
            return "Check its host and port, and that it is running"
        if endpoint.role is Role.ALGOD:
            return (
                "Start that node, or run `algochat localnet start` and use the network `localnet`"
            )
        # Our localnet's services stop together, so this one belongs to some other node.
        return "Start it, or correct its URL. If it is AlgoKit's, run `algokit localnet start`"

    def _scheme_fix(self) -> str:
        other = "https" if self._endpoint.scheme == "http" else "http"
        return f"Check its port, and whether its URL should start with {other}://"

    def _proxy_failed(self, what: str, fix: str = "") -> NodeUnavailable:
        endpoint = self._endpoint
        proxy = f"The proxy {self._proxy}" if self._proxy else "A proxy"
        message = f"{proxy}, on the way to the {endpoint.role.title} at {endpoint.host}, {what}"
        fix = fix or f"Correct {proxy_variable(endpoint)}, or add {endpoint.hostname} to NO_PROXY"
        return NodeUnavailable("proxy_failed", message, fix)

    def _wrong_service(self, what: str, fix: str) -> NodeUnavailable:
        return NodeUnavailable("wrong_url", f"{self.name} {what}", fix)

    def _unreachable(self, what: str, fix: str) -> NodeUnavailable:
        return NodeUnavailable("node_unreachable", f"{self.name} {what}", fix)


def _reason(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found in DNS"
    if error.errno and not isinstance(error.os_error, ssl.SSLError):
        return os.strerror(error.errno).lower()
    return "no connection could be made"
