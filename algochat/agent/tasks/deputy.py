"""The deputy rule: code that works for a caller (a *deputy*) lacks the agent's own rights.

Context variables say whom code works for. A task's function, and all that it starts, serves its
caller. Other code that was started from where the agent was made or entered is the agent's own.
Code with neither mark, such as a plain thread, counts as a deputy while any task runs. A pulled
call may be worked on anywhere, so it makes the whole process a deputy.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NAME_A_GRANT = (
    "This code may be serving a call, so it does not use the agent's own rights unasked. Name the"
    " grant with `grant=`, such as `call.passed`"
)

_serves = ContextVar("serves", default=frozenset[str]())  # the addresses whose task this is
_running = Counter[str]()  # task functions, for each address
_pulled: dict[str, set[object]] = {}  # open pulled calls, for each address


class OwnCode:
    """Knows the code that descends from where one agent was made or entered."""

    def __init__(self) -> None:
        self._is_here = ContextVar("own", default=False)
        self.mark()

    def mark(self) -> None:
        self._is_here.set(True)

    @property
    def is_here(self) -> bool:
        return self._is_here.get()


def is_deputy(address: str, *, is_own_code: bool = False) -> bool:
    """Whether the code running here may be serving a call to this agent."""
    is_serving = address in _pulled or is_in_task(address)
    return is_serving or (address in _running and not is_own_code)


def is_in_task(address: str) -> bool:
    """Whether the code running here is one of this agent's tasks, or was started by one."""
    return address in _serves.get()


@contextmanager
def running_task(address: str) -> Iterator[None]:
    _running[address] += 1
    token = _serves.set(_serves.get() | {address})
    try:
        yield
    finally:
        _serves.reset(token)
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
