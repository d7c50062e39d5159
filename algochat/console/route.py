"""One operation as the page may call it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from pydantic import ValidationError

from algochat.cli import catalog
from algochat.cli.context import Context
from algochat.cli.operation import Operation
from algochat.cli.output import fields_of
from algochat.cli.schema import Signature
from algochat.errors import BadInput


class View:
    """The base for a result of an operation that only the console lists."""

    def show(self, context: Context) -> None:
        """The page draws it, so there is nothing to print."""


@dataclass(frozen=True)
class Route:
    """`POST /api/<command_with_underscores>`, which takes JSON and gives the command's own."""

    operation: Operation | str  # or the words of a command that some package declares
    parameters: Sequence[str] = ()  # The page may give only these.
    fixed: Mapping[str, Any] = field(default_factory=dict)  # values for other parameters
    acts: bool = False  # It may send, and so is called only when a person presses a button.

    @property
    def name(self) -> str:
        command = self.operation if isinstance(self.operation, str) else self.operation.command
        return command.replace(" ", "_").replace("-", "_")

    async def call(self, arguments: Mapping[str, Any], context: Context) -> dict[str, Any]:
        try:
            values = self.signature.input.model_validate(arguments)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])[:40] if problem["loc"] else "arguments"
            fix = f"It takes: {', '.join(self.parameters) or 'nothing'}"
            raise BadInput("usage", f"`{name}`: {problem['msg']}", fix) from None
        async with context.resources:
            return fields_of(await self.signature.call(values, self.fixed, context))

    @cached_property
    def signature(self) -> Signature:
        given = self.operation
        return Signature(_declared()[given] if isinstance(given, str) else given, self.parameters)


@cache
def _declared() -> dict[str, Operation]:
    return {operation.command: operation for operation in catalog.operations()}
