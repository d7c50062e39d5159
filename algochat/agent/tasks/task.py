"""A task as its author declares it, and what it is told about its caller."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, get_type_hints

from pydantic import BaseModel, ValidationError

from algochat.agent.tasks.authority import Authority
from algochat.delegation.grant import Grant
from algochat.delegation.scope import Template, parse_scopes
from algochat.errors import BadInput, Refused


class Call:
    """Who asked for the running task, and under which grant. A trusted root needs none."""

    def __init__(self, authority: Authority, caller: str, grant: Grant | None) -> None:
        self._authority = authority
        self._refusals: list[Refused] = []
        self.caller = caller
        self.grant = grant

    async def require(self, *scopes: str) -> None:
        """Check the grant afresh for these scopes. Raises Refused, which goes to the caller."""
        try:
            await self._authority.check(self.caller, self.grant, parse_scopes(scopes))
        except Refused as refusal:
            self._refusals.append(refusal)
            raise

    def own_refusal(self, error: BaseException) -> Refused | None:
        """The refusal from `require` that `error` is or holds. Other errors may hold secrets."""
        errors = error.exceptions if isinstance(error, BaseExceptionGroup) else (error,)
        return next((refusal for refusal in self._refusals if refusal in errors), None)


@dataclass(frozen=True)
class Task:
    function: Callable[..., Awaitable[Any]]
    arguments: type[BaseModel]
    scopes: tuple[Template, ...]
    takes_call: bool

    @classmethod
    def declare(cls, function: Callable[..., Awaitable[Any]], scope: str | Iterable[str]) -> Self:
        parameters = list(inspect.signature(function).parameters)
        try:
            model = get_type_hints(function)[parameters[0]]
        except (NameError, LookupError):
            model = None
        if not (
            inspect.iscoroutinefunction(function)
            and len(parameters) <= 2
            and isinstance(model, type)
            and issubclass(model, BaseModel)
        ):
            raise BadInput(
                "bad_task",
                f"{function.__name__} does not have the signature of a task",
                "Write `async def name(args: Model, call: Call)`, with a top-level pydantic model",
            )
        texts = [scope] if isinstance(scope, str) else list(scope or ())
        if not texts:
            raise BadInput(
                "bad_task", "A task needs a scope", 'Pass one, such as scope="edit:{path}"'
            )
        scopes = tuple(Template(text, model.model_fields) for text in texts)
        return cls(function, model, scopes, len(parameters) == 2)

    def parse(self, data: bytes) -> tuple[BaseModel, list[str]]:
        """The arguments with their defaults, and the scopes that they need. Raises Refused."""
        try:
            arguments = self.arguments.model_validate_json(data)
            return arguments, [scope.fill(dict(arguments)) for scope in self.scopes]
        except ValidationError as error:
            problem = error.errors()[0]
            message = (
                f"Bad argument {'.'.join(map(str, problem['loc']))[:80]}: {problem['msg'][:200]}"
            )
            raise Refused("bad_arguments", message, "Correct it, and ask again") from None
        except BadInput as error:
            raise Refused(error.code, error.message, error.fix) from None
