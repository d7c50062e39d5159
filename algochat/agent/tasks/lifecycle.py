"""A job's life: its states, and the steps that lead from one to the next. It does no I/O.

A job is `sent` until a worker takes it, then `accepted`, and `running` once its task has started.
While people are asked about it or about a job that it started, it is in `approval`, and while its
caller is asked, in `question`. From any of these it can end, in `done`, `failed`, `refused`,
`cancelled` or `expired`. No step leads out of those, so whichever ending comes first stands, and a
job that has ended cannot start.

Both sides use this table. The agent that serves a job takes each step itself. The agent that asked
sees only the notices and the answer, so its job may go straight from `sent` to its end. A cancel
is only a wish, and the answer says what became of it. So both sides see the same ending.
"""

from enum import Enum, auto

from algochat.events import JobState
from algochat.wire.request import Answer, Notice, Status


class Step(Enum):
    """Something that happens to a job."""

    TAKE = auto()  # a worker takes it
    REVIEW = auto()  # people are asked to approve it
    APPROVE = auto()  # they do, before it has run
    RUN = auto()  # its task starts, or goes on after a review, a question or a crash
    ASK = auto()  # its task puts a question to the caller
    SUCCEED = auto()
    FAIL = auto()
    REFUSE = auto()
    CANCEL = auto()  # it is stopped, by its caller or by a revocation
    EXPIRE = auto()  # its deadline passes before it can start


_ENDINGS: dict[Step, JobState] = {
    Step.SUCCEED: "done",
    Step.FAIL: "failed",
    Step.REFUSE: "refused",
    Step.CANCEL: "cancelled",
    Step.EXPIRE: "expired",
}
FINAL = frozenset(_ENDINGS.values())
_AT_WORK: dict[Step, JobState] = {
    Step.REVIEW: "approval",
    Step.RUN: "running",
    Step.ASK: "question",
}
TRANSITIONS: dict[JobState, dict[Step, JobState]] = {
    "sent": {Step.TAKE: "accepted", Step.REVIEW: "approval", **_ENDINGS},
    "accepted": {**_AT_WORK, **_ENDINGS},
    "approval": {Step.APPROVE: "accepted", **_AT_WORK, **_ENDINGS},
    "running": {**_AT_WORK, **_ENDINGS},
    "question": {**_AT_WORK, **_ENDINGS},
    **{final: {} for final in _ENDINGS.values()},
}


def advance(state: JobState, step: Step) -> JobState | None:
    """The state that a step leads to, or None if it cannot be taken from this one."""
    return TRANSITIONS[state].get(step)


def step_of(reply: Answer | Notice) -> Step | None:
    """The ending that a receiver's reply reports, if it reports one."""
    if failure := reply.failure:
        if failure.stopped:
            return Step.CANCEL
        if not failure.refused:
            return Step.FAIL
        return Step.EXPIRE if failure.early and failure.code == "too_late" else Step.REFUSE
    return Step.SUCCEED if isinstance(reply, Answer) else None


def steps_to(status: Status) -> tuple[Step, ...]:
    """The steps that bring a job to where a status says it is. Some may be behind it already."""
    if status.question:
        return Step.TAKE, Step.ASK
    if status.waiting:
        return (Step.REVIEW,)
    return Step.TAKE, Step.RUN if status.started else Step.APPROVE
