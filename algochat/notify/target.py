"""What the notifier needs of a place that it tells."""

from typing import Protocol

from algochat.events import Event


class NotTold(Exception):
    """Its text says why, and holds no secret."""

    def __init__(self, why: str, *, may_pass: bool) -> None:
        super().__init__(why)
        self.may_pass = may_pass  # whether the same event is worth trying again


class Target(Protocol):
    """A webhook, or another agent."""

    name: str  # which is safe to log
    key: str  # which tells it from the home's other targets, and may hold a secret

    async def tell(self, kind: str, event: Event) -> bool:
        """Returns whether there was anything to tell it. Raises NotTold."""

    async def close(self) -> None: ...
