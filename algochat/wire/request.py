"""A request to run a task, its answer, and notices about both. All travel only inside a channel."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from algochat.wire.record import Address, Count, Record

MAX_TASK_NAME = 100
MENU = "algochat.tasks"  # the task that lists the others
MAX_SHOWN_GRANTS = 8
MAX_TIMEOUT_SECONDS = 30 * 24 * 3600
_MAX_APPROVERS = 4096  # far above what any grant and policy name together


class Ask(Record):
    task: str = Field(max_length=MAX_TASK_NAME)
    arguments: bytes  # JSON
    deadline_ms: Count  # Unix time, after which the task must not start
    grant: bytes = b""
    onward: bool = False  # the grant's last link passes part of it to the receiver
    deputy: bool = False  # the caller acts for someone else, so its being a root does not count
    others: tuple[bytes, ...] = Field(default=(), max_length=MAX_SHOWN_GRANTS - 1)  # for MENU
    hidden: tuple[bytes, ...] = Field(default=(), max_length=MAX_SHOWN_GRANTS)  # grants, for MENU


class Failure(Record):
    refused: bool  # as opposed to having run and failed
    code: str
    message: str
    fix: str
    link: int | None = None
    needed: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    early: bool = False  # the task never started


class Answer(Record):
    """Sent in reply to the request's transaction id."""

    result: bytes = b"null"  # JSON
    failure: Failure | None = None


class Waiting(Record):
    """Sent in reply to a request's transaction id: it waits for these people until then."""

    approvers: tuple[Address, ...] = Field(max_length=_MAX_APPROVERS)
    deadline: Count


class Notice(Record):
    grant: bytes = b""
    review: bytes = b""
    approval: bytes = b""
    waiting: Waiting | None = None
    failure: Failure | None = None  # of a request whose answer must wait, since it holds a refund


class TaskInfo(BaseModel):
    """A task as its receiver describes it. `arguments` and `result` are JSON Schemas."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    description: str = ""
    scopes: tuple[str, ...] = ()  # with {holes} for arguments
    contacts: bool = False
    public: bool = False
    price_microalgos: int = 0  # with the reply's fees
    free_per_day: int = 0
    arguments: dict[str, Any] = {}
    result: dict[str, Any] = {}


class Menu(BaseModel):
    """The result of MENU. `roots` are those that are trusted, of the caller and its grants'."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    tasks: tuple[TaskInfo, ...]
    roots: dict[str, tuple[str, ...] | None]
