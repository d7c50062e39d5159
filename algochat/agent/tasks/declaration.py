"""A task as its author declares it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, TypedDict, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from algochat.agent.grants.checks import Needs
from algochat.chain.fees import MIN_FEE
from algochat.delegation.scope import Template
from algochat.errors import BadInput, Refused
from algochat.units import parse_amount
from algochat.wire.card import Offer
from algochat.wire.payload import MAX_BODY_BYTES
from algochat.wire.request import LIST_TASKS, MAX_TASK_NAME, TaskInfo

Function = Callable[..., Awaitable[Any]]

DEFAULT_FREE_PER_DAY = 100
DEFAULT_PUBLIC_RESULT_BYTES = 4096
_ANSWER_OVERHEAD_BYTES = 256  # its records, and the sealing
_BYTES_PER_NOTE = 1000  # of an answer, under any consensus


class TaskOptions(TypedDict, total=False):
    """Who may ask is set by exactly one of `scope`, `contacts` and `public`."""

    scope: str | Iterable[str] | None
    contacts: bool
    public: bool
    price: str | None
    free_per_day: int | None
    max_result_bytes: int | None
    spends: str | None
    repeatable: bool
    timeout: float | None
    description: str


class Task:
    """A task's arguments, scopes and terms.

    With no `function`, its requests wait to be pulled. Raises BadInput.
    """

    def __init__(
        self, name: str, model: type[BaseModel], function: Function | None, options: TaskOptions
    ) -> None:
        check_name(name)
        if name == LIST_TASKS:
            raise _bad(f"{LIST_TASKS} is the task that lists the others", "Choose another name")
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            fix = f"Use one of: {', '.join(TaskOptions.__annotations__)}"
            raise _bad(f"A task has no option called `{min(unknown)}`", fix)
        self.name, self.model, self.function = name, model, function
        self.takes_call = _check_signature(name, model, function)
        scope = options.get("scope") or ()
        texts = [scope] if isinstance(scope, str) else scope
        self.scopes = tuple(Template(text, model.model_fields) for text in texts)
        self.contacts, self.public = bool(options.get("contacts")), bool(options.get("public"))
        if bool(self.scopes) + self.contacts + self.public != 1:
            raise _bad(
                f"The task {name} needs a scope, or else to be opened to contacts or to anyone",
                'Pass exactly one of scope="edit:{path}", contacts=True and public=True',
            )
        self.spends = options.get("spends")
        if self.spends and not (self.scopes and self.spends in model.model_fields):
            fix = "Name an argument that holds microalgos, of a task that has a scope"
            raise _bad(f"The task {name} cannot charge {self.spends!r} to a grant", fix)
        self.repeatable = bool(options.get("repeatable"))
        self.timeout = options.get("timeout")
        if self.timeout is not None and not self.timeout > 0:
            raise _bad("A task's timeout is above zero", "Give it in seconds, or leave it out")
        self.description = options.get("description", "")
        self._set_terms(options)

    @property
    def info(self) -> TaskInfo:
        return TaskInfo(
            name=self.name,
            description=self.description,
            scopes=tuple(template.text for template in self.scopes),
            contacts=self.contacts,
            public=self.public,
            price_microalgos=cost(self.offer) if self.offer else 0,
            free_per_day=self.offer.free_per_day if self.offer else 0,
            arguments=_schema(self.model),
            result=_schema(_hints(self.function).get("return", Any)),
        )

    def peek(self, data: bytes) -> Needs:
        """What the arguments need as they were sent. None of the author's validators runs."""
        return self._needs(dict(_validate(self._bare_model, data)))

    def parse(self, data: bytes) -> tuple[BaseModel, Needs]:
        """The arguments with their defaults, and what they need then. Raises Refused."""
        arguments = _validate(self.model, data)
        return arguments, self._needs(dict(arguments))

    def _needs(self, values: Mapping[str, object]) -> Needs:
        try:
            scopes = tuple(dict.fromkeys(scope.fill(values) for scope in self.scopes))
        except BadInput as error:
            raise Refused(error.code, error.message, error.fix) from None
        return Needs(scopes, checked_amount(values[self.spends]) if self.spends else None)

    @cached_property
    def _bare_model(self) -> type[BaseModel]:
        """Only the fields that decide what is needed, under the same names and defaults."""
        fields: dict[str, Any] = {}
        for name in {self.spends, *(hole for scope in self.scopes for hole in scope.holes)}:
            if name is None:
                continue
            info = self.model.model_fields[name]
            default = {"default": info.default}
            if info.default_factory and not info.default_factory_takes_validated_data:
                default = {"default_factory": info.default_factory}
            field = Field(validation_alias=info.validation_alias, **default)
            fields[name] = Annotated[int if name == self.spends else str | int | bool, field]
        config = self.model.model_config
        by_name = bool(config.get("validate_by_name") or config.get("populate_by_name"))
        naming = ConfigDict(
            strict=True,
            validate_by_name=by_name,
            validate_by_alias=config.get("validate_by_alias", True),
            protected_namespaces=(),
        )
        return create_model("Arguments", __config__=naming, **fields)

    def _set_terms(self, options: TaskOptions) -> None:
        price, free = options.get("price"), options.get("free_per_day")
        if (price, free) != (None, None) and not self.public:
            message = f"The task {self.name} has a price or an allowance, and is not public"
            raise _bad(message, "Pass public=True, or leave them out")
        usual = DEFAULT_PUBLIC_RESULT_BYTES if self.public else MAX_BODY_BYTES
        self.max_result_bytes = _count(options.get("max_result_bytes"), usual, MAX_BODY_BYTES)
        notes = -(-(self.max_result_bytes + _ANSWER_OVERHEAD_BYTES) // _BYTES_PER_NOTE)
        self.offer = None
        if self.public:
            self.offer = Offer.of(
                self.name,
                0 if price is None else parse_amount(price),
                self.description,
                _schema(self.model),
                reply_fee_microalgos=0 if price is None else notes * MIN_FEE,
                free_per_day=_count(free, DEFAULT_FREE_PER_DAY if price is None else 0, 10**9),
            )


def cost(offer: Offer) -> int:
    """What a caller pays, unless it is served for free."""
    return offer.price_microalgos + offer.reply_fee_microalgos


def model_of(function: Function) -> Any:
    """The annotation of a function's first parameter."""
    return _hints(function).get(next(iter(inspect.signature(function).parameters), ""))


def check_name(name: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_TASK_NAME and name.isprintable()):
        message = f"A task's name is one line of up to {MAX_TASK_NAME} characters"
        raise _bad(message, "Use the name that the receiver declares")


def checked_amount(value: object) -> int:
    """Raises Refused unless it is a whole number of microalgos."""
    if type(value) is not int or not 0 <= value < 2**56:
        message = "An amount is a whole number of microalgos, from zero up"
        raise Refused("bad_arguments", message, "Correct it, and ask again")
    return value


def _check_signature(name: str, model: object, function: Function | None) -> bool:
    """Whether the function takes a Call."""
    parameters = len(inspect.signature(function).parameters) if function else 2
    is_model = isinstance(model, type) and issubclass(model, BaseModel)
    is_async = function is None or inspect.iscoroutinefunction(function)
    if not (is_model and is_async and parameters in (1, 2)):
        raise _bad(
            f"{name} does not have the signature of a task",
            "Write `async def name(args: Model, call: Call)`, with a top-level pydantic model",
        )
    return parameters == 2


def _validate(model: type[BaseModel], data: bytes) -> BaseModel:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        message = f"Bad argument {'.'.join(map(str, problem['loc']))[:80]}: {problem['msg'][:200]}"
        raise Refused("bad_arguments", message, "Correct it, and ask again") from None


def _count(value: int | None, usual: int, highest: int) -> int:
    if value is not None and (type(value) is not int or not 0 < value <= highest):
        raise _bad(f"{value!r} is not a whole number from 1 to {highest:,}", "Pass one that is")
    return value or usual


def _hints(function: Function | None) -> dict[str, Any]:
    with suppress(NameError, TypeError):
        return get_type_hints(function)
    return {}


def _schema(kind: Any) -> dict[str, Any]:
    with suppress(PydanticUserError):  # a type that JSON Schema cannot describe
        return TypeAdapter(kind).json_schema()
    return {}


def _bad(message: str, fix: str) -> BadInput:
    return BadInput("bad_task", message, fix)
