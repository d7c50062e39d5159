"""Reads a task's arguments, as a pydantic model or a JSON Schema describes them."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Protocol

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from algochat.errors import BadInput, Refused


class Arguments(Protocol):
    """What a task takes. `peek` and `parse` raise Refused."""

    @property
    def names(self) -> Collection[str]: ...

    @property
    def schema(self) -> dict[str, Any]: ...

    def require(self, name: str) -> None:
        """Raises BadInput if this argument could be left without a value."""

    def peek(self, data: bytes, texts: frozenset[str], amount: str | None) -> Mapping[str, object]:
        """The values of these arguments as they were sent. None of the author's code runs."""

    def parse(self, data: bytes) -> tuple[Any, Mapping[str, object]]:
        """What the task is given, and the value of each argument in it."""


class ModelArguments:
    """Arguments that a pydantic model describes."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model
        self._bare_model = lru_cache(maxsize=1)(self._make_bare_model)
        self.names = model.model_fields.keys()

    @property
    def schema(self) -> dict[str, Any]:
        return schema_of(self.model)

    def require(self, name: str) -> None:
        """Every field is required or has a default."""

    def peek(self, data: bytes, texts: frozenset[str], amount: str | None) -> Mapping[str, object]:
        return values_of(_validate(self._bare_model(texts, amount), data))

    def parse(self, data: bytes) -> tuple[BaseModel, Mapping[str, object]]:
        arguments = _validate(self.model, data)
        return arguments, values_of(arguments)

    def _make_bare_model(self, texts: frozenset[str], amount: str | None) -> type[BaseModel]:
        """Only these fields, under the same names and defaults."""
        fields: dict[str, Any] = {}
        for name in filter(None, {amount, *texts}):
            info = self.model.model_fields[name]
            default = {"default": info.default}
            if info.default_factory and not info.default_factory_takes_validated_data:
                default = {"default_factory": info.default_factory}
            field = Field(validation_alias=info.validation_alias, **default)
            fields[name] = Annotated[int if name == amount else str | int | bool, field]
        config = self.model.model_config
        by_name = bool(config.get("validate_by_name") or config.get("populate_by_name"))
        naming = ConfigDict(
            strict=True,
            validate_by_name=by_name,
            validate_by_alias=config.get("validate_by_alias", True),
        )
        return _model("Arguments", fields, naming)


def arguments_model(title: str, fields: Mapping[str, Any]) -> type[BaseModel]:
    """A model that takes these arguments and no others. Each is a type, or (type, default)."""
    return _model(title, fields, ConfigDict(extra="forbid", allow_inf_nan=False))


def values_of(arguments: BaseModel) -> dict[str, Any]:
    return dict(iter(arguments))  # without `iter`, a field called `keys` would be called


def schema_of(kind: Any) -> dict[str, Any]:
    with suppress(PydanticUserError):  # a type that JSON Schema cannot describe
        return TypeAdapter(kind).json_schema()
    return {}


def bad_argument(place: Collection[object], problem: str) -> Refused:
    where = f"argument {'.'.join(map(str, place))[:80]}" if place else "arguments"
    return Refused("bad_arguments", f"Bad {where}: {problem[:200]}", "Correct it, and ask again")


def bad_task(message: str, fix: str) -> BadInput:
    return BadInput("bad_task", message, fix)


def _model(title: str, fields: Mapping[str, Any], config: ConfigDict) -> type[BaseModel]:
    config = config | ConfigDict(protected_namespaces=())
    with warnings.catch_warnings():  # an argument may be called `json`, `copy` or `schema`
        warnings.filterwarnings("ignore", "Field name .* shadows an attribute")
        return create_model(title, __config__=config, **fields)


def _validate(model: type[BaseModel], data: bytes) -> BaseModel:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise bad_argument(problem["loc"], problem["msg"]) from None
