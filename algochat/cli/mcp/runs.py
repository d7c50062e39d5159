"""Runs each call apart from the host's request, so that a host that gives up loses nothing.

A call that takes too long is answered with `still_running`, and goes on. Its outcome is kept until
the model has had it, and the same call made again joins it instead of doing the work twice. That
needs no id, which a model would never learn if its host had dropped the answer.

A call never joins one whose answer the host still waits for: two at once were both meant.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from algochat.cli.mcp.host import Host
from algochat.cli.mcp.tool import Fields, Tool

Report = Callable[[str], None]

_KEPT_SECONDS = 3600  # for an outcome that nobody has come back for
# A cancel this soon after the answer may have crossed it, so that the host threw the answer away.
# Some hosts also cancel calls that are over, so the model may have had it after all.
_CROSSING_SECONDS = 5


class Outcome(NamedTuple):
    fields: Fields
    failed: bool


@dataclass(eq=False)
class Run:
    """One call's work, and the request that waits for it."""

    tool: Tool
    arguments: Fields
    key: str
    held: frozenset[str]  # the ids of the tasks under whose rules it was allowed
    task: asyncio.Task[Outcome] = field(init=False)
    listener: Report | None = None  # of the request that waits
    is_repeated: bool = False
    started_at: float = field(default_factory=time.monotonic)
    left_at: float = 0  # when it ended, or a request last stopped waiting

    def report(self, text: str) -> None:
        if self.listener:
            self.listener(text)

    def touch(self, *_: object) -> None:
        self.left_at = time.monotonic()


class Runs:
    """The calls whose outcomes the model has not had."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._open: list[Run] = []
        self._answered: dict[str, Run] = {}  # lately, by the id of the host's request

    def join(
        self, tool: Tool, arguments: Fields, work: Callable[[Report], Coroutine[Any, Any, Outcome]]
    ) -> Run:
        """The run of the same call that nobody waits for, or else a new one.

        An outcome that was got before a task was taken is not for that task's caller.
        """
        self._expire()
        key, held = tool.key(arguments), tool.held(self._host)
        for run in self._open:
            if run.key == key and held <= run.held and not run.listener:
                run.is_repeated = True
                return run
        self._open.append(run := Run(tool, arguments, key, held))
        run.task = asyncio.create_task(work(run.report))
        run.task.add_done_callback(run.touch)
        return run

    async def wait(self, run: Run, request: str, seconds: float, report: Report) -> Outcome | None:
        """Its outcome, if that comes in time. A tool that only looks or waits stops at a cancel."""
        run.listener = report
        try:
            await asyncio.wait([run.task], timeout=seconds)
        except asyncio.CancelledError:
            if (run.tool.waits or run.tool.read_only) and run.task.cancel():
                self._close(run)
                run.task.add_done_callback(lambda _: self._reopen(run))  # if it ends all the same
            raise
        finally:
            run.listener = None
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
        """The calls that took mail or a task, and whose outcomes may not have reached the model."""
        runs = (run for run in self._open if self._has_taken(run) and not run.listener)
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

    def _has_taken(self, run: Run) -> bool:
        """Whether it holds mail or a task, which no other call would give."""
        if not (run.tool.takes and run.task.done()) or run.task.cancelled():
            return False
        fields, failed = run.task.result()
        return not failed and run.tool.takes(fields["untrusted"], self._host)

    def _is_worth_keeping(self, run: Run) -> bool:
        if not run.task.done():
            return True
        if run.tool.takes:
            return self._has_taken(run)
        is_old = time.monotonic() - run.left_at > _KEPT_SECONDS
        return not (is_old or run.tool.repeatable or run.tool.read_only)

    def _expire(self) -> None:
        now = time.monotonic()
        answered = self._answered.items()
        self._answered = {id_: r for id_, r in answered if now - r.left_at < _CROSSING_SECONDS}
        self._open = list(filter(self._is_worth_keeping, self._open))
