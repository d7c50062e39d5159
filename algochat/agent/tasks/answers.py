"""Turns each way that a request can end into an answer, and back."""

from itertools import accumulate
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from algochat.agent.grants.control import CANCELLED, Halted
from algochat.attachment import MARK, with_files
from algochat.errors import AlgoChatError, BadData, Refused, TaskFailed
from algochat.wire.packed import unpack_json
from algochat.wire.request import Answer, Failure

# A refusal costs us a fee, so it is cut to about one note.
_MESSAGE_BYTES, _FIX_BYTES, _SCOPE_BYTES = 250, 150, 160
_LONGEST_WORDS = 2000  # bytes of a task's own failure
_ASK_OWNER = "Ask the receiver's owner to look in its log"

INTERRUPTED = TaskFailed(
    "interrupted",
    "The receiver stopped while the task was running, so it may be partly done",
    "Check what was done before asking again",
)
IN_DOUBT = TaskFailed(
    "interrupted",
    "Another home of the receiver may have started the task, so this one did not",
    "Check what was done before asking again",
)
NOT_ON_OFFER = Refused("unknown_task", "No public task has that name", "Look at the card again")
UNDELIVERED = TaskFailed(
    "undelivered",
    "The task ran, and the receiver could not pay for sending its result",
    "Ask for less at a time, or have its owner raise its budget",
)


def crash(name: str) -> TaskFailed:
    return TaskFailed("task_failed", f"The task {name!r} failed", _ASK_OWNER)


def cancelled() -> Halted:
    return Halted("cancelled", "The caller cancelled the job", "Ask again if it is still wanted")


def as_refusal(error: AlgoChatError) -> Refused:
    return error if isinstance(error, Refused) else Refused(error.code, error.message, error.fix)


def failed(error: AlgoChatError, *, early: bool = False, at_length: bool = False) -> Answer:
    stopped = isinstance(error, Halted)
    if isinstance(error, Halted):
        error = _with_effect(error, early=early)
    refusal = error if isinstance(error, Refused) else None
    failure = Failure(
        refused=refusal is not None,
        code=cut(error.code, 40),
        message=cut(error.message, _LONGEST_WORDS if at_length and not refusal else _MESSAGE_BYTES),
        fix=cut(error.fix, _FIX_BYTES),
        link=refusal.link if refusal else None,
        needed=_first_few(refusal.needed if refusal else ()),
        held=_first_few(refusal.held if refusal else ()),
        early=early,
        stopped=stopped,
    )
    return Answer(failure=failure)


def result_of(answer: Answer) -> Any:
    """The result as JSON, with a `File` for each file. Raises Refused, TaskFailed or BadData."""
    if failure := answer.failure:
        words = (failure.code[:40], failure.message[:_LONGEST_WORDS], failure.fix[:1000])
        if failure.refused:
            raise Refused(*words, link=failure.link, needed=failure.needed, held=failure.held)
        raise TaskFailed(*words)
    try:
        result = from_json(unpack_json(answer.result), allow_inf_nan=False)
    except ValueError:
        raise BadData("The task's result is not JSON", fix="Tell the receiver's owner") from None
    return with_files(result) if MARK.encode() in answer.result else result


def typed_result(answer: Answer, returns: Any) -> Any:
    """`result_of`, as the type that the task `returns` if one is given."""
    result = result_of(answer)
    if returns is None:
        return result
    try:
        return TypeAdapter(returns).validate_json(unpack_json(answer.result))
    except ValidationError as error:
        message = f"The task ran, and its result is of another type: {error.errors()[0]['msg']}"
        raise BadData(message, code="bad_result", fix="Check its schema with `tasks`") from None


def cut(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return (
        data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."
    )


def _with_effect(reason: Halted, *, early: bool) -> AlgoChatError:
    """The caller's error for a job that a cancel or a revocation has ended."""
    effect = "the task never started" if early else "the task was stopped, and may be partly done"
    message = f"{reason.message}, so {effect}"
    fix = reason.fix if early else "Check what was done before asking again"
    if reason.code == CANCELLED:
        return TaskFailed("cancelled", message, fix)
    return Refused("revoked", message, fix, link=reason.link)


def _first_few(scopes: tuple[str, ...]) -> tuple[str, ...]:
    lengths = accumulate(len(scope.encode(errors="replace")) + 2 for scope in scopes)
    return tuple(s for s, total in zip(scopes, lengths, strict=True) if total <= _SCOPE_BYTES)
