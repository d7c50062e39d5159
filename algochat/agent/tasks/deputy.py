"""The deputy rule: work that is done for a caller does not get the agent's own rights.

Python cannot tell whom a piece of code works for. A task may hand its work to a thread or a queue,
and a pulled call may be worked on anywhere. So while any call is open, the whole process counts as
working for it, unless the code says that it acts `as_itself`. That does not lift a pulled call.
A context variable adds one case: what a task leaves running goes on serving its caller.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

NAME_A_GRANT = (
    "This agent is serving a call, so it does not use its own rights unasked. Name the grant with"
    " `grant=`, such as `call.passed`, or do its own work inside `with agent.as_itself():`"
)

# For an agent's address, whether the code running here is known to serve a caller or known not to.
_serves: ContextVar[Mapping[str, bool]] = ContextVar("serves", default=MappingProxyType({}))
_running = Counter[str]()  # task functions, for each address
_pulled: dict[str, set[object]] = {}  # open pulled calls, for each address


def is_deputy(address: str) -> bool:
    """Whether the code running here may be serving a call to this agent."""
    return address in _pulled or _serves.get().get(address, address in _running)


@contextmanager
def as_itself(address: str) -> Iterator[None]:
    with _marked(address, serves=False):
        yield


@contextmanager
def running_task(address: str) -> Iterator[None]:
    _running[address] += 1
    try:
        with _marked(address, serves=True):
            yield
    finally:
        _running[address] -= 1
        if not _running[address]:
            del _running[address]


def open_pulled(address: str, call: object) -> None:
    _pulled.setdefault(address, set()).add(call)


def close_pulled(address: str, call: object) -> None:
    if (calls := _pulled.get(address)) is not None:
        calls.discard(call)
        if not calls:
            del _pulled[address]


@contextmanager
def _marked(address: str, *, serves: bool) -> Iterator[None]:
    token = _serves.set({**_serves.get(), address: serves})
    try:
        yield
    finally:
        _serves.reset(token)
