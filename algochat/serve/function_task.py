"""Calls a Python function as a task, in the agent's own process."""

from pathlib import Path
from typing import Any

from algochat import BadInput, Call
from algochat.agent.tasks.arguments import ModelArguments
from algochat.agent.tasks.function import Signature
from algochat.serve.task import ServedTask
from algochat.serve.task_tables import FunctionTable
from council.minds.function import import_source

_SHORT_RESULTS = (None, type(None), bool, int, float)


class FunctionTask(ServedTask[FunctionTable]):
    """Its function is read as `agent.task` reads one. Raises BadInput."""

    def __init__(self, table: FunctionTable, directory: Path) -> None:
        super().__init__(table)
        source, _, name = table.function.rpartition(":")
        if not source:
            fix = 'Write "file.py:name" or "package.module:name"'
            raise BadInput("bad_task", f"{table.function} does not name a function", fix)
        try:
            function = getattr(import_source(source, directory), name)
        except (Exception, SystemExit) as error:  # noqa: BLE001  it is the user's own code
            message = f"Cannot load {table.function}: {type(error).__name__}: {error}"
            raise BadInput("bad_task", message, "Correct the name, or the file") from None
        if not callable(function) or isinstance(function, type):
            raise BadInput("bad_task", f"{table.function} is no function", "Name a function")
        self._signature = signature = Signature(name, function, None)
        assert isinstance(signature.arguments, ModelArguments)
        self.arguments, self.result = signature.arguments.model, signature.result
        if table.price and not table.max_result_bytes and self.result not in _SHORT_RESULTS:
            message = f"{name} has a price, and a buyer would pay for a result too long to send"
            fix = "Set `max_result_bytes` to the size of its longest result, as JSON"
            raise BadInput("bad_task", message, fix)
        if "seconds" in table.model_fields_set and not (signature.is_async or signature.call):
            message = f"{name} runs in a thread and takes no Call, so `seconds` could not stop it"
            fix = "Add `call: algochat.sync.Call`, and use `call.check()` between steps"
            raise BadInput("bad_task", message, fix)

    async def run(self, args: Any, call: Call) -> Any:
        return await self._signature.run(args, call)
