"""Reads a task's function: which arguments it takes, and how it is called.

A function takes its arguments in one of two ways. It has one parameter for them all, which is given
a pydantic model or, with a JSON Schema, a dict. Or it has a typed parameter for each. Either kind
may also take the `Call`, and may be async or not.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from functools import partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticUserError

from algochat.agent.tasks.arguments import (
    Arguments,
    ModelArguments,
    arguments_model,
    bad_task,
    values_of,
)
from algochat.agent.tasks.call import Call
from algochat.agent.tasks.declaration import Task, TaskOptions
from algochat.threads.handle import Handle, unwrap
from algochat.threads.portal import Portal, Stop, in_thread, is_async

Function = Callable[..., Any]
Described = type[BaseModel] | Mapping[str, Any]  # a model, or a JSON Schema

_UNTYPED = (Parameter.empty, Any, object)


class BlockingCall(Handle, of=Call):
    """The `Call` of a task that is not async. Its methods need no `await`.

    Once the task has been asked to stop, each of them raises `asyncio.CancelledError`.
    """

    _stop: Stop | None = None

    def check(self) -> None:
        """Raises `asyncio.CancelledError` if the task has been asked to stop. It costs nothing."""
        if self._stop and self._stop.done():
            self._cross(lambda: None)

    def _cross(self, function: Callable[[], Any], context: Context | None = None) -> Any:
        return self._find_portal().call(function, copy_context(), self._stop)


def make_task(
    name: str, described: Described | None, function: Function | None, options: TaskOptions
) -> Task:
    """With nothing `described`, the function's parameters say what it takes. Raises BadInput."""
    arguments = None if described is None else _arguments(name, described)
    if function is None and arguments:
        return Task(name, arguments, None, Any, options)
    if function is None or not callable(function):
        raise bad_task(f"The task {name} has no function to call", "Pass the function itself")
    signature = Signature(name, function, arguments)
    if options.get("timeout") and not (signature.is_async or signature.call):
        raise bad_task(
            f"{name} runs in a thread and takes no Call, so its timeout could not stop it",
            "Add `call: algochat.sync.Call`, and use `call.check()` between steps",
        )
    return Task(name, signature.arguments, signature.run, signature.result, options)


class Signature:
    """What each of a function's parameters is for."""

    def __init__(self, name: str, function: Function, arguments: Arguments | None) -> None:
        self._name, self._function = name, function
        self.is_async = is_async(function)
        self._check_kind()
        signature = inspect.signature(function)
        self._parameters = [
            each.replace(annotation=self._resolve(each.annotation))
            for each in signature.parameters.values()
        ]
        result = self._resolve(signature.return_annotation)
        self.result = Any if result is signature.empty or isinstance(result, str) else result
        self.call = self._find_call(is_described=arguments is not None)
        others = [each for each in self._parameters if each is not self.call]
        self._whole = None  # the parameter that takes all the arguments, if one does
        if arguments:
            self._whole = self._only(others, arguments)
        elif len(others) == 1 and _takes_model(others[0]):
            [self._whole] = others
            arguments = ModelArguments(_bare(self._whole.annotation))
        self.arguments = arguments or ModelArguments(self._model_of(others))

    async def run(self, parsed: Any, call: Call) -> Any:
        if self.is_async:
            return await self._bound(parsed, call)()
        portal = Portal(asyncio.get_running_loop())
        blocking = BlockingCall.around(call, lambda: portal)
        blocking._stop = stop = Stop()
        work = self._bound(parsed, blocking)
        return unwrap(await in_thread(f"The task {self._name!r}", work, stop))

    def _bound(self, parsed: Any, call: object) -> Callable[[], Any]:
        values = {self._whole.name: parsed} if self._whole else values_of(parsed)
        if self.call:
            values[self.call.name] = call
        # By position where that is possible, since a decorator's wrapper may have other names.
        by_position = [each for each in self._parameters if each.kind < each.KEYWORD_ONLY]
        return partial(self._function, *[values.pop(each.name) for each in by_position], **values)

    def _check_kind(self) -> None:
        inner = inspect.unwrap(self._function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise bad_task(f"{self._name} is a generator", "Return its result, with no `yield`")
        if is_async(inner) and not self.is_async:
            message = f"{self._name} is async, and a decorator has wrapped it in a plain function"
            raise bad_task(message, "Make the wrapper `async def` too")

    def _resolve(self, annotation: Any) -> Any:
        """The type that an annotation stands for, or its text if a name in it is not found."""
        inner: Any = self._function
        inner = inspect.unwrap(inner.func if isinstance(inner, partial) else inner)
        names = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or inspect)
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, names, include_extras=True)["it"]
        except (NameError, TypeError, AttributeError, SyntaxError):
            return str(annotation)

    def _find_call(self, *, is_described: bool) -> Parameter | None:
        """The parameter with that type, or else an untyped `call` or one that follows a model."""
        every = self._parameters
        for each in every:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                message = f"{self._name} takes {each}, so its arguments cannot be checked"
                raise bad_task(message, "Name each parameter, or take one dict with `schema=`")
        untyped = [each for each in every if each.annotation in _UNTYPED]
        found = [each for each in every if _call_type(each.annotation)]
        found = found or [each for each in untyped if each.name == "call"]
        if not found and len(every) == 2 and (is_described or _takes_model(every[0])):
            found = [each for each in untyped if each is every[1] and each.default is each.empty]
        if len(found) > 1:
            raise bad_task(f"{self._name} takes the Call twice", f"Remove `{found[1].name}`")
        if found and self.is_async and _call_type(found[0].annotation) is BlockingCall:
            message = f"{self._name} is async, so it is not given a blocking Call"
            raise bad_task(message, "Use `algochat.Call`, or remove `async`")
        return found[0] if found else None

    def _only(self, others: list[Parameter], arguments: Arguments) -> Parameter:
        """The one parameter that is given all that a model or a schema describes."""
        is_named = not isinstance(arguments, ModelArguments) and any(
            each.name in arguments.names
            for each in self._parameters
            if each.name not in ("arguments", "call")
        )
        if len(others) != 1 or is_named or others[0].annotation in (str, int, float, bool):
            raise bad_task(
                f"{self._name} has a model or a schema, so it takes its arguments as one value",
                f"Write `def {self._name}(arguments)` or `def {self._name}(arguments, call)`",
            )
        return others[0]

    def _model_of(self, parameters: list[Parameter]) -> type[BaseModel]:
        fields = {}
        for each in parameters:
            where = f"The parameter `{each.name}` of {self._name}"
            if each.annotation is each.empty:
                raise bad_task(f"{where} has no type", f"Give it one, as in `{each.name}: str`")
            if isinstance(each.annotation, str):
                message = f"{where} has the type {each.annotation}, which cannot be found"
                raise bad_task(message, "Define or import that at the top level of its module")
            is_taken = each.name.startswith("model_") and hasattr(BaseModel, each.name)
            if is_taken or each.name.startswith("_"):
                raise bad_task(f"{where} has a name that pydantic keeps for itself", "Rename it")
            fields[each.name] = each.annotation, ... if each.default is each.empty else each.default
            try:
                arguments_model(self._name, {each.name: fields[each.name]}).model_json_schema()
            except PydanticUserError:
                fix = "Use a type such as str, int, list[str], a dataclass or a pydantic model"
                raise bad_task(f"{where} has a type that JSON cannot carry", fix) from None
        return arguments_model(self._name, fields)


def _arguments(name: str, described: object) -> Arguments:
    if isinstance(described, Mapping):
        from algochat.agent.tasks.json_schema import SchemaArguments  # slow, and seldom needed

        return SchemaArguments(described)
    if isinstance(described, type) and issubclass(described, BaseModel):
        return ModelArguments(described)
    message = f"The arguments of {name} are described by neither a model nor a schema"
    raise bad_task(message, "Pass a pydantic model's class, or a JSON Schema as a dict")


def _takes_model(parameter: Parameter) -> bool:
    """Whether it could take all the arguments. After a `*` it is one argument, with its name."""
    kind = _bare(parameter.annotation)
    is_model = inspect.isclass(kind) and not get_origin(kind) and issubclass(kind, BaseModel)
    return is_model and parameter.kind is not parameter.KEYWORD_ONLY


def _call_type(annotation: Any) -> type | None:
    """The kind of Call that an annotation names, if it does."""
    kind = _bare(annotation)
    if isinstance(kind, str):  # imported only for type checking
        return Call if kind.rpartition(".")[2] == "Call" else None
    if get_origin(kind) in (Union, UnionType):
        return next(filter(None, map(_call_type, get_args(kind))), None)
    return kind if kind is Call or kind is BlockingCall else None


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
