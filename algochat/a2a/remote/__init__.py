"""Calls an existing A2A server. It needs the `a2a` extra, which `remote_endpoint.py` does not.

`exchange.py` follows one task at the server, and `server.py` keeps its card and its connections.
`task.py`, and the mind in `council/minds/a2a.py`, are built on those two.
"""

from algochat.a2a.remote.exchange import Exchange, RemoteResult, as_text
from algochat.a2a.remote.server import RemoteServer
from algochat.a2a.remote.task import RemoteArguments, RemoteTask
from algochat.a2a.remote_endpoint import A2AEndpoint

__all__ = [
    "A2AEndpoint",
    "Exchange",
    "RemoteArguments",
    "RemoteResult",
    "RemoteServer",
    "RemoteTask",
    "as_text",
]
