"""What each side of an Agent builds on: its identity, and its parts while it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from algochat.agent.parts import Parts
from algochat.errors import AlgoChatError
from algochat.identity import Identity


class Front(ABC):
    name: str

    def __init__(self) -> None:
        self._running: Parts | None = None
        self._deferred: list[Callable[[Parts], object]] = []

    @property
    @abstractmethod
    def identity(self) -> Identity: ...

    @property
    def address(self) -> str:
        return self.identity.address

    @property
    def _parts(self) -> Parts:
        if self._running is None:
            message = f"{self.name} is not running"
            raise AlgoChatError("not_running", message, "Use it inside `async with`")
        return self._running

    def _now_or_on_entry(self, change: Callable[[Parts], object]) -> None:
        if self._running:
            change(self._running)
        else:
            self._deferred.append(change)
