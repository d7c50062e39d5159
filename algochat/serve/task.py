"""What the server needs of a task, of whatever kind.

A kind is a subclass of `ServedTask` and a table of its keys. `TABLES` in task_tables.py lists the
tables, and `make_tasks` in task_kinds.py gives each its class.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from algochat import Agent, Call
from algochat.agent.tasks.answers import INTERRUPTED
from algochat.agent.tasks.arguments import schema_of
from algochat.agent.tasks.declaration import DEFAULT_PUBLIC_RESULT_BYTES, TaskOptions
from algochat.models.conversation import Form
from algochat.serve.results import as_text
from algochat.serve.task_tables import Terms
from algochat.wire.payload import MAX_BODY_BYTES

T = TypeVar("T", bound=Terms)

MAX_RESULT_BYTES = MAX_BODY_BYTES - 64  # An answer adds a few bytes of its own.


class ServedTask(ABC, Generic[T]):
    """A kind sets `arguments` and has a `run`. The rest is there to be overridden."""

    # A model or a JSON Schema. A kind that must ask another program sets it in `check`.
    arguments: Form
    result: Any = Any  # the type that callers are told to expect

    def __init__(self, table: T, *, public_result_bytes: int = DEFAULT_PUBLIC_RESULT_BYTES) -> None:
        self.table = table
        self.description = table.description
        self.timeout: float | None = table.seconds  # None if `run` keeps the time itself
        usual = public_result_bytes if table.public else MAX_RESULT_BYTES
        self.max_result_bytes = min(table.max_result_bytes or usual, MAX_RESULT_BYTES)
        self._runs: set[asyncio.Timeout] = set()

    @abstractmethod
    async def run(self, args: Any, call: Call) -> Any:
        """Do the work of one job, which has passed the grant and the policy."""

    def require_sandbox(self) -> None:
        """Raises BadInput. It is called once all of the agent's own files are known."""

    async def check(self) -> None:
        """Try what the task relies on, before any fee is paid. Raises AlgoChatError."""

    async def is_ready(self) -> bool:
        """Whether what it relies on is up. If not, a job that is paid for is refunded."""
        return True

    async def close(self) -> None:
        """End whatever `check` or `run` left open."""

    def in_words(self, result: Any) -> tuple[str, bool] | None:
        """A result for a person to read, and whether that is only its end. None if it is bytes."""
        return as_text(result), False

    @property
    def schema(self) -> Mapping[str, Any]:
        return self.arguments if isinstance(self.arguments, Mapping) else schema_of(self.arguments)

    def declare(self, agent: Agent, name: str) -> None:
        """Raises BadInput."""

        async def run(arguments: Any, call: Call) -> Any:
            return await self._until_interrupted(arguments, call)

        run.__annotations__["return"] = self.result
        table = self.table
        options = TaskOptions(
            scope=table.scope,
            contacts=table.contacts,
            public=table.public,
            price=table.price,
            free_per_day=table.free_per_day,
            max_result_bytes=self.max_result_bytes,
            ready=self.is_ready,
            description=self.description,
            timeout=self.timeout,
            repeatable=table.repeatable,
            must_finish=table.must_finish,
        )
        agent.add_task(name, self.arguments, run, **options)

    def interrupt(self) -> None:
        """Fail the runs that the next start will not repeat, so that their callers hear now."""
        while self._runs and not self.table.repeatable:
            self._runs.pop().reschedule(0)

    async def _until_interrupted(self, args: Any, call: Call) -> Any:
        try:
            async with asyncio.timeout(None) as run:
                self._runs.add(run)
                try:
                    return await self.run(args, call)
                finally:
                    self._runs.discard(run)
        except TimeoutError:
            if not run.expired():
                raise
            raise call.failure(INTERRUPTED.code, INTERRUPTED.message, INTERRUPTED.fix) from None
