"""Hands a task's jobs to an A2A server. Import this late: it needs the `a2a` extra."""

import asyncio
from typing import Any

from algochat import Call
from algochat.a2a.remote import RemoteArguments, RemoteTask
from algochat.serve.results import PUBLIC_RESULT_BYTES, Output, fitted, output_as_text
from algochat.serve.task import ServedTask
from algochat.serve.task_tables import A2ATable


class A2ATask(ServedTask[A2ATable]):
    """Raises BadInput."""

    arguments, result = RemoteArguments, Output

    def __init__(self, table: A2ATable) -> None:
        super().__init__(table, public_result_bytes=PUBLIC_RESULT_BYTES)
        self._remote = RemoteTask(table.a2a, seconds=table.seconds)
        self.timeout = None

    async def check(self) -> None:
        await self._remote.check()

    async def is_ready(self) -> bool:
        return await self._remote.is_ready()

    async def close(self) -> None:
        await self._remote.aclose()

    def in_words(self, result: Any) -> tuple[str, bool] | None:
        return output_as_text(result), False

    async def run(self, args: RemoteArguments, call: Call) -> Output:
        made = await self._remote.run(args, call)
        whole = Output(
            "\n\n".join(filter(None, (made.text, made.message))),
            made.data[0] if len(made.data) == 1 else made.data or None,
            made.files,
            [link.url for link in made.links],
        )
        return await asyncio.to_thread(fitted, whole, self.max_result_bytes)
