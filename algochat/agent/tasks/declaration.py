"""A task as its author declares it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypedDict

from algochat.agent.grants.checks import Needs
from algochat.agent.tasks.arguments import Arguments, bad_task, schema_of
from algochat.chain.fees import MIN_FEE
from algochat.delegation.scope import Template
from algochat.errors import BadInput, Refused
from algochat.units import parse_amount
from algochat.wire.card import Offer
from algochat.wire.payload import MAX_BODY_BYTES
from algochat.wire.request import BUILT_IN, MAX_TASK_NAME, TaskInfo

Work = Callable[[Any, Any], Awaitable[Any]]  # is given the parsed arguments and the Call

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
    ready: Callable[[], Awaitable[bool]] | None
    spends: str | None
    repeatable: bool
    must_finish: bool
    timeout: float | None
    description: str


class Task:
    """A task's arguments, scopes and terms.

    With no `function`, its requests wait to be pulled. Raises BadInput.
    """

    def __init__(
        self,
        name: str,
        arguments: Arguments,
        function: Work | None,
        result: Any,
        options: TaskOptions,
    ) -> None:
        check_name(name)
        if name in BUILT_IN:
            raise bad_task(f"{name} is a task that every agent has", "Choose another name")
        if unknown := options.keys() - TaskOptions.__annotations__.keys():
            fix = f"Use one of: {', '.join(TaskOptions.__annotations__)}"
            raise bad_task(f"A task has no option called `{min(unknown)}`", fix)
        self.name, self.function = name, function
        self._arguments, self._result = arguments, result
        scope = options.get("scope") or ()
        texts = [scope] if isinstance(scope, str) else scope
        self.scopes = tuple(Template(text, arguments.names) for text in texts)
        self._holes = frozenset(hole for scope in self.scopes for hole in scope.holes)
        self.contacts, self.public = bool(options.get("contacts")), bool(options.get("public"))
        if bool(self.scopes) + self.contacts + self.public != 1:
            raise bad_task(
                f"The task {name} needs a scope, or else to be opened to contacts or to anyone",
                'Pass exactly one of scope="edit:{path}", contacts=True and public=True',
            )
        self.spends = options.get("spends")
        if self.spends and not (self.scopes and self.spends in arguments.names):
            fix = "Name an argument that holds microalgos, of a task that has a scope"
            raise bad_task(f"The task {name} cannot charge {self.spends!r} to a grant", fix)
        self._check_deciding_arguments()
        self.repeatable = bool(options.get("repeatable"))
        self.must_finish = bool(options.get("must_finish"))
        self.timeout = options.get("timeout")
        if self.timeout is not None and not self.timeout > 0:
            raise bad_task("A task's timeout is above zero", "Give it in seconds, or leave it out")
        self.ready = options.get("ready")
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
            arguments=self._arguments.schema,
            result=schema_of(self._result),
        )

    def peek(self, data: bytes) -> Needs:
        """What the arguments need as they were sent. None of the author's validators runs."""
        return self._needs(self._arguments.peek(data, self._holes, self.spends))

    def parse(self, data: bytes) -> tuple[Any, Needs]:
        """The arguments with their defaults, and what they need then. Raises Refused."""
        parsed, values = self._arguments.parse(data)
        return parsed, self._needs(values)

    def _needs(self, values: Mapping[str, object]) -> Needs:
        try:
            scopes = tuple(dict.fromkeys(scope.fill(values) for scope in self.scopes))
        except BadInput as error:
            raise Refused(error.code, error.message, error.fix) from None
        return Needs(scopes, checked_amount(values[self.spends]) if self.spends else None)

    def _check_deciding_arguments(self) -> None:
        """Refuse a scope or a charge that no caller could meet, for its argument's type."""
        for name in sorted(filter(None, {self.spends, *self._holes})):
            self._arguments.require(name)
            about = self._arguments.schema.get("properties", {}).get(name)
            kind = about.get("type") if isinstance(about, dict) else None
            if name == self.spends and kind in ("array", "object", "number", "boolean"):
                message = f"The argument {name!r} is charged to a grant, and is no whole number"
                raise bad_task(message, "Make it an integer of microalgos")
            if kind in ("array", "object", "number"):
                message = f"The argument {name!r} is in a scope, which cannot hold a JSON {kind}"
                fix = "Make it text or an integer, or check it with `call.require` in the task"
                raise bad_task(message, fix)

    def _set_terms(self, options: TaskOptions) -> None:
        price, free = options.get("price"), options.get("free_per_day")
        if (price, free) != (None, None) and not self.public:
            message = f"The task {self.name} has a price or an allowance, and is not public"
            raise bad_task(message, "Pass public=True, or leave them out")
        usual = DEFAULT_PUBLIC_RESULT_BYTES if self.public else MAX_BODY_BYTES
        self.max_result_bytes = _count(options.get("max_result_bytes"), usual, MAX_BODY_BYTES)
        notes = -(-(self.max_result_bytes + _ANSWER_OVERHEAD_BYTES) // _BYTES_PER_NOTE)
        self.offer = None
        if self.public:
            self.offer = Offer.of(
                self.name,
                0 if price is None else parse_amount(price),
                self.description,
                self._arguments.schema,
                reply_fee_microalgos=0 if price is None else notes * MIN_FEE,
                free_per_day=_count(free, DEFAULT_FREE_PER_DAY if price is None else 0, 10**9),
            )


def cost(offer: Offer) -> int:
    """What a caller pays, unless it is served for free."""
    return offer.price_microalgos + offer.reply_fee_microalgos


def check_name(name: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_TASK_NAME and name.isprintable()):
        message = f"A task's name is one line of up to {MAX_TASK_NAME} characters"
        raise bad_task(message, "Use the name that the receiver declares")


def checked_amount(value: object) -> int:
    """Raises Refused unless it is a whole number of microalgos."""
    if type(value) is not int or not 0 <= value < 2**56:
        message = "An amount is a whole number of microalgos, from zero up"
        raise Refused("bad_arguments", message, "Correct it, and ask again")
    return value


def _count(value: int | None, usual: int, highest: int) -> int:
    if value is not None and (type(value) is not int or not 0 < value <= highest):
        raise bad_task(f"{value!r} is not a whole number from 1 to {highest:,}", "Pass one that is")
    return value or usual
