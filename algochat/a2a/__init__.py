"""Joins AlgoChat to the Agent2Agent protocol (A2A), both ways. It needs the `a2a` extra."""

from typing import TYPE_CHECKING

from algochat.lazy import lazy_exports

if TYPE_CHECKING:
    from algochat.a2a.gateway.server import Gateway
else:
    __getattr__ = lazy_exports(__name__, {"algochat.a2a.gateway.server": ["Gateway"]})

HELP = {"Put models to work": {"a2a": "Let any A2A client call an agent"}}

__all__ = ["Gateway"]
