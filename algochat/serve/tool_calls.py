"""Runs tasks for those who talk to the agent, without letting a slow one hold up the others."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel

from algochat import Agent, AlgoChatError, Message
from algochat.attachment import take_out_files
from algochat.models.prompt import to_json
from algochat.serve.log import Reporter
from algochat.serve.outages import patiently

WAIT_SECONDS = 20.0  # after which the mind is told that the result will follow
MAX_OPEN = 4  # for one caller, each of which may have asked people for approval


class ToolCalls:
    """The tasks that a mind or a slash command has called."""

    def __init__(self, agent: Agent, reporter: Reporter) -> None:
        self._agent = agent
        self._reporter = reporter
        self._open = Counter[str]()
        self._reports: set[asyncio.Task[None]] = set()

    async def perform(
        self, caller: str, task: str, arguments: BaseModel | Mapping[str, Any]
    ) -> Any:
        """Run the task as if the caller had asked: under their grant and the policy."""
        if self._open[caller] >= MAX_OPEN:
            text = f"{MAX_OPEN} tasks for this contact are still under way"
            raise AlgoChatError("busy", text, "Wait for their results")
        self._open[caller] += 1
        try:
            return await self._agent.perform(task, arguments, caller=caller)
        finally:
            self._open -= Counter([caller])  # which also drops a count of zero

    async def run(
        self, message: Message, task: str, arguments: BaseModel | Mapping[str, Any]
    ) -> object:
        """`perform`, for a mind. A slow task's result is sent in a message of its own."""
        work = asyncio.create_task(self.perform(message.sender, task, arguments))
        try:
            await asyncio.wait([work], timeout=WAIT_SECONDS)
        except asyncio.CancelledError:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            raise
        if work.done():
            return work.result()
        self._reports.add(report := asyncio.create_task(self._report(message, task, work)))
        report.add_done_callback(self._reports.discard)
        return "It is running, or waits for a person's approval. The contact will get the result."

    async def finish(self) -> None:
        if self._reports:
            await asyncio.wait(self._reports)

    async def abandon(self) -> None:
        """Cancel the tasks that are under way, and tell the contacts who wait for them."""
        for report in self._reports:
            report.cancel()
        await self.finish()

    async def _report(self, message: Message, task: str, work: asyncio.Task[object]) -> None:
        try:
            outcome = f"is done: {to_json(take_out_files(await work)[0])}"
        except AlgoChatError as error:
            outcome = f"was not done: {error}"
        except asyncio.CancelledError:
            outcome = "was cut off, because this agent stopped."
        try:
            await patiently(partial(self._reply, message, f"The task {task} {outcome}"))
        except AlgoChatError as error:
            text = f"The result of {task} was not sent: {error}"
            self._reporter.note("failed", text, message.sender, "warning")

    async def _reply(self, message: Message, text: str) -> None:
        await self._agent.price(text)  # fails in an outage without using up the thread's replies
        await message.reply(text)
