"""Runs each call apart from the host's request, so that a host that gives up loses nothing.

A call that takes too long is answered with `still_running`, and goes on. Its outcome is kept until
the model has had it, and the same call made again joins it instead of doing the work twice. That
needs no id, which a model would never learn if its host had dropped the answer.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from algochat.cli.mcp.tool import Fields, Tool

Report = Callable[[str], None]

_KEPT_SECONDS = 3600  # for an outcome that nobody has come back for
# A cancel this soon after the answer has crossed it, so the host threw the answer away. Some hosts
# also cancel calls that are long over.
_CROSSING_SECONDS = 5


class Outcome(NamedTuple):
    fields: Fields
    failed: bool


@dataclass(eq=False)
class Run:
    """One call's work, and the requests that wait for it."""

    key: Hashable
    tool: Tool
    arguments: Fields
    task: asyncio.Task[Outcome] = field(init=False)
    listeners: list[Report] = field(default_factory=list)
    requests: int = 0  # that have waited for it
    left_at: float = 0  # when it ended, or a request last stopped waiting

    def report(self, text: str) -> None:
        for listener in self.listeners:
            listener(text)

    def touch(self, *_: object) -> None:
        self.left_at = time.monotonic()

    @property
    def has_taken(self) -> bool:
        """Whether it holds mail or a task, which no other call would give."""
        has_ended = self.task.done() and not self.task.cancelled()
        return self.tool.takes and has_ended and not self.task.result().failed


class Runs:
    """The calls whose outcomes the model has not had."""

    def __init__(self) -> None:
        self._open: list[Run] = []
        self._answered: dict[str, Run] = {}  # lately, by the id of the host's request

    def join(
        self,
        key: Hashable,
        tool: Tool,
        arguments: Fields,
        work: Callable[[Report], Coroutine[Any, Any, Outcome]],
    ) -> Run:
        """The run of the same call, or else a new one."""
        self._expire()
        if not (run := next((run for run in self._open if run.key == key), None)):
            self._open.append(run := Run(key, tool, arguments))
            run.task = asyncio.create_task(work(run.report))
            run.task.add_done_callback(run.touch)
        run.requests += 1
        return run

    async def wait(self, run: Run, request: str, seconds: float, report: Report) -> Outcome | None:
        """Its outcome, if that comes in time. A tool that only looks or waits stops at a cancel."""
        run.listeners.append(report)
        try:
            await asyncio.wait([run.task], timeout=seconds)
        except asyncio.CancelledError:
            is_alone = len(run.listeners) == 1
            if is_alone and (run.tool.waits or run.tool.read_only) and run.task.cancel():
                self._close(run)
                run.task.add_done_callback(lambda _: self._reopen(run))  # if it ends all the same
            raise
        finally:
            run.listeners.remove(report)
            run.touch()
        if not run.task.done():
            return None
        self._close(run)
        self._answered[request] = run
        return run.task.result()

    def cancelled(self, request: str) -> None:
        """Keep the outcome of a request that the host cancelled as the answer was on its way."""
        self._expire()
        if run := self._answered.pop(request, None):
            self._reopen(run)

    def missed(self) -> list[Fields]:
        """The calls that took mail or a task, and whose outcomes did not reach the model."""
        runs = (run for run in self._open if run.has_taken and not run.listeners)
        return [{"tool": run.tool.name, "arguments": run.arguments} for run in runs]

    async def stop(self) -> None:
        tasks = [run.task for run in self._open]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _close(self, run: Run) -> None:
        self._open = [each for each in self._open if each is not run]

    def _reopen(self, run: Run) -> None:
        if not (run.task.cancelled() or run in self._open):
            self._open.insert(0, run)

    def _expire(self) -> None:
        now = time.monotonic()
        answered = self._answered.items()
        self._answered = {id_: r for id_, r in answered if now - r.left_at < _CROSSING_SECONDS}
        for run in self._open:
            is_old = now - run.left_at > _KEPT_SECONDS and not run.has_taken
            if run.task.done() and (is_old or run.tool.repeatable or run.tool.read_only):
                self._close(run)
