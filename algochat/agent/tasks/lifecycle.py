"""A job's life: its states, and the steps that lead from one to the next. It does no I/O.

A job is `sent` until a worker takes it, then `accepted`, and `running` once its task has started.
While people are asked about it, before or during its run, it is in `approval`. From any of these it
can end, in `done`, `failed`, `refused`, `cancelled` or `expired`. No step leads out of those, so
whichever ending comes first stands, and a job that has ended cannot start.

Both sides use this table. The agent that serves a job takes each step itself. The agent that asked
sees only the notices and the answer, so its job may go straight from `sent` to its end. Nothing
takes the steps ASK, ANSWER and CANCEL yet.
"""

from enum import Enum, auto

from algochat.events import JobState
from algochat.wire.request import Answer, Notice


class Step(Enum):
    """Something that happens to a job."""

    TAKE = auto()  # a worker takes it
    REVIEW = auto()  # people are asked to approve it
    APPROVE = auto()  # they do, before it has run
    RUN = auto()  # its task starts, or goes on after a review or a crash
    ASK = auto()  # its task puts a question to the caller
    ANSWER = auto()  # the caller answers it
    SUCCEED = auto()
    FAIL = auto()
    REFUSE = auto()
    CANCEL = auto()
    EXPIRE = auto()  # its deadline passes before it can start


_ENDINGS: dict[Step, JobState] = {
    Step.SUCCEED: "done",
    Step.FAIL: "failed",
    Step.REFUSE: "refused",
    Step.CANCEL: "cancelled",
    Step.EXPIRE: "expired",
}
TRANSITIONS: dict[JobState, dict[Step, JobState]] = {
    "sent": {Step.TAKE: "accepted", Step.REVIEW: "approval", **_ENDINGS},
    "accepted": {Step.REVIEW: "approval", Step.RUN: "running", **_ENDINGS},
    "approval": {Step.APPROVE: "accepted", Step.RUN: "running", **_ENDINGS},
    "running": {Step.REVIEW: "approval", Step.RUN: "running", Step.ASK: "question", **_ENDINGS},
    "question": {Step.ANSWER: "running", **_ENDINGS},
    **{final: {} for final in _ENDINGS.values()},
}


def advance(state: JobState, step: Step) -> JobState | None:
    """The state that a step leads to, or None if it cannot be taken from this one."""
    return TRANSITIONS[state].get(step)


def step_of(reply: Answer | Notice) -> Step | None:
    """The step that a receiver's reply reports, if it reports one."""
    if failure := reply.failure:
        if not failure.refused:
            return Step.FAIL
        return Step.EXPIRE if failure.early and failure.code == "too_late" else Step.REFUSE
    if isinstance(reply, Answer):
        return Step.SUCCEED
    if reply.waiting:  # for nobody, once it has been approved
        return Step.REVIEW if reply.waiting.approvers else Step.APPROVE
    return None
