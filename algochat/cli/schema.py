"""Reads an operation's declaration as types and JSON Schemas, for `introspect` and MCP."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, get_args, get_origin, get_type_hints

from cyclopts import App, Argument
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from algochat.cli.context import Context
from algochat.cli.operation import Operation, check_arguments
from algochat.cli.output import SCHEMA_VERSION


class Signature:
    """An operation's parameters and result, as pydantic models and JSON Schemas.

    `only` limits the parameters, and the rest keep their defaults. `defaults` replace the
    operation's own, and `...` there makes a parameter required.
    """

    def __init__(
        self,
        operation: Operation,
        only: Collection[str] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.operation = operation
        self.is_stream = inspect.isasyncgenfunction(operation.run)
        self.description = (inspect.getdoc(operation.run) or "").partition("\n\nArgs:")[0]
        self._defaults = defaults or {}
        self._signature = inspect.signature(operation.run)
        found = App(default_command=operation.run).assemble_argument_collection(
            parse_docstring=True
        )
        # A parameter that is a dataclass of options is replaced by its fields.
        every = {a.field_info.name: a for a in found if a.parse and not a.children}
        self.arguments = every if only is None else {name: every[name] for name in only}

    @cached_property
    def input(self) -> type[BaseModel]:
        # The fields get a prefix, since a parameter may have the name of a method of BaseModel.
        fields: dict[str, Any] = {
            f"field_{name}": self._field(name, argument)
            for name, argument in self.arguments.items()
        }
        return create_model(self.operation.command, __config__=ConfigDict(extra="forbid"), **fields)

    def input_schema(self) -> dict[str, Any]:
        return self.input.model_json_schema()

    def result_schema(self) -> dict[str, Any]:
        return TypeAdapter(self._result).json_schema(mode="serialization")

    def output_schema(self) -> dict[str, Any]:
        schema = self.result_schema()
        return schema | {
            "type": "object",
            "properties": {"schema_version": {"const": SCHEMA_VERSION}}
            | schema.get("properties", {}),
            "required": ["schema_version", *schema.get("required", ())],
        }

    def call(self, values: BaseModel, fixed: Mapping[str, Any], context: Context) -> Any:
        bound = self._signature.bind_partial(context=context)
        bound.arguments.update({name.removeprefix("field_"): value for name, value in values})
        check_arguments(bound.arguments)
        bound.arguments.update(fixed)
        bound.apply_defaults()
        return self.operation.run(*bound.args, **bound.kwargs)

    @property
    def _result(self) -> Any:
        if self.operation.result:
            return resolve_name(self.operation.result)
        kind = get_type_hints(self.operation.run)["return"]
        return get_args(kind)[0] if get_origin(kind) in (AsyncIterator, AsyncGenerator) else kind

    def _field(self, name: str, argument: Argument) -> tuple[Any, Any]:
        parameter = argument.field_info
        kind, default = parameter.annotation, self._defaults.get(name, parameter.default)
        if parameter.kind is parameter.VAR_POSITIONAL:
            kind, default = tuple[kind, ...], ()  # type: ignore[valid-type]
        if default is parameter.empty:
            default = ...
        return kind, Field(default, alias=name, description=argument.parameter.help)
