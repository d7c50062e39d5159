"""A request to run a task, its answer, and notices about both. All travel only inside a channel."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from algochat.wire.record import Address, Count, Record

MAX_TASK_NAME = 100
LIST_TASKS = "algochat.tasks"  # the task that lists the others
INQUIRE = "algochat.receipts"  # the task that tells what was done under a grant
BUILT_IN = (LIST_TASKS, INQUIRE)  # which change nothing, and are no jobs to a program
MAX_SHOWN_GRANTS = 8
MAX_TIMEOUT_SECONDS = 30 * 24 * 3600
_MAX_APPROVERS = 4096  # far above what any grant and policy name together

# Version 2 adds statuses, questions, cancels, withdrawals and packed files. A card and a request
# each name it.
JOBS_VERSION = 2
JOBS_PROTOCOL = f"task/{JOBS_VERSION}"
MAX_PROGRESS_BYTES = 200
MAX_QUESTION_BYTES = 4000  # and of a reply
QUESTION_ID_BYTES = 8
_MAX_TRACE_BYTES = 64
_BRIEF_APPROVERS = 8  # so that a status fits one note


def _at_most(size: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(text.encode()) > size:
            raise ValueError(f"It is over {size} bytes")
        return text

    return AfterValidator(check)


_QuestionId = Annotated[bytes, Field(min_length=QUESTION_ID_BYTES, max_length=QUESTION_ID_BYTES)]


class Ask(Record):
    """A caller's request that the receiver run a task."""

    task: str = Field(max_length=MAX_TASK_NAME)
    arguments: bytes  # JSON, perhaps packed (see packed.py)
    deadline_ms: Count  # Unix time, after which the task must not start
    grant: bytes = b""
    onward: bool = False  # the grant's last link passes part of it to the receiver
    deputy: bool = False  # the caller acts for someone else, so its being a root does not count
    # Only for LIST_TASKS: more grants, in the clear or hidden (see delegation/hidden.py).
    others: tuple[bytes, ...] = Field(default=(), max_length=MAX_SHOWN_GRANTS - 1)
    hidden: tuple[bytes, ...] = Field(default=(), max_length=MAX_SHOWN_GRANTS)
    version: Count = 1  # the newest that the caller reads
    trace: bytes = Field(default=b"", max_length=_MAX_TRACE_BYTES)  # a TraceContext


class TraceContext(NamedTuple):
    """A W3C trace context: the trace's id, the span's id and the flags, as 16, 8 and 1 bytes."""

    trace_id: int
    span_id: int
    sampled: bool

    def encode(self) -> bytes:
        return self.trace_id.to_bytes(16) + self.span_id.to_bytes(8) + bytes([self.sampled])

    @classmethod
    def read(cls, data: bytes) -> Self | None:
        """None unless it is valid, since no job fails for its trace. Later bytes are ignored."""
        ids = int.from_bytes(data[:16]), int.from_bytes(data[16:24])
        return cls(*ids, bool(data[24] & 1)) if len(data) > 24 and all(ids) else None


class Failure(Record):
    """Why a request has no result. It becomes the Refused or TaskFailed that the caller sees."""

    refused: bool  # as opposed to having run and failed
    code: str
    message: str
    fix: str
    link: int | None = None
    needed: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    early: bool = False  # the task never started
    stopped: bool = False  # by a cancel, or by the revocation of its grant


class Answer(Record):
    """A request's result or failure, sent in reply to the request's transaction id."""

    result: bytes = b"null"  # JSON, perhaps packed
    failure: Failure | None = None


class Waiting(Record):
    """Tells a caller that its request waits for these approvers, until the deadline."""

    approvers: tuple[Address, ...] = Field(max_length=_MAX_APPROVERS)
    deadline: Count

    @property
    def brief(self) -> Self:
        return self.model_copy(update={"approvers": self.approvers[:_BRIEF_APPROVERS]})


class Question(Record):
    """What a running task asks its caller."""

    id: _QuestionId
    text: Annotated[str, _at_most(MAX_QUESTION_BYTES)]


class Reply(Record):
    """The caller's answer to the question with this id."""

    question: _QuestionId
    text: Annotated[str, _at_most(MAX_QUESTION_BYTES)]


class Status(Record):
    """Where a job that was accepted stands. Each one takes the place of the last."""

    started: bool = False
    text: Annotated[str, _at_most(MAX_PROGRESS_BYTES)] = ""
    permille: Annotated[int, Field(ge=0, le=1000)] | None = None  # of the work that is done
    question: Question | None = None
    waiting: Waiting | None = None  # for the approval of this job, or of one that it started
    finishing: bool = False  # it was told to stop, and its task must finish


class Notice(Record):
    """A message about tasks that is neither a request nor its answer.

    It carries an encoded grant, review or approval, or news of the request that it replies to.
    """

    grant: bytes = b""
    review: bytes = b""
    approval: bytes = b""
    waiting: Waiting | None = None
    # Sent ahead of an answer that is delayed because it carries a refund.
    failure: Failure | None = None
    status: Status | None = None
    cancel: bool = False  # from the caller
    reply: Reply | None = None  # from the caller
    withdrawn: bytes = Field(default=b"", max_length=32)  # the id of a review of the sender's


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


class TaskList(BaseModel):
    """The result of the task LIST_TASKS: the receiver's tasks, and whom it trusts.

    Of the caller and the roots of its grants, `roots` has those that the receiver trusts, each with
    the scopes that it is limited to, or None for no limit.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    tasks: tuple[TaskInfo, ...]
    roots: dict[str, tuple[str, ...] | None]
