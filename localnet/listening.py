"""Opens the sockets that the servers listen on, and explains a failure to."""

import errno
import socket

from localnet.errors import LocalnetError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int, *, preferred: int = 0) -> socket.socket:
    """With `port` 0 this takes `preferred` if that is free, and otherwise any port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port or preferred), family=family)
    except (OSError, TypeError) as error:  # the second is a name that cannot be encoded
        code = getattr(error, "errno", None)
        if preferred and not port and code == errno.EADDRINUSE:
            return listen(host, 0)
        if code == errno.EADDRINUSE:
            raise LocalnetError(
                f"port {port} is already in use",
                code="port_taken",
                fix=f"Stop whatever listens on port {port}, or choose other ports.",
            ) from None
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise LocalnetError(
            f"cannot listen on {host:.64}, port {port}: {reason}",
            code="cannot_listen",
            fix="Choose an address of this machine, and a port that you may bind.",
        ) from None


def url_of(host: str, listener: socket.socket) -> str:
    """The URL at which a program on this machine reaches the listener."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
