"""The table of a job's states."""

from typing import get_args

import pytest

from algochat.agent.tasks.lifecycle import TRANSITIONS, Step, advance, step_of, steps_to
from algochat.events import JobState
from algochat.wire.request import Answer, Failure, Notice, Question, Status, Waiting

FINAL = {"done", "failed", "refused", "cancelled", "expired"}
SOMEONE = "A" * 52 + "Y5HFKQ"


def reachable(state):
    found, edge = set(), {state}
    while edge := {after for one in edge for after in TRANSITIONS[one].values()} - found:
        found |= edge
    return found


def test_every_state_can_be_reached_and_only_the_first_cannot_be_returned_to():
    assert TRANSITIONS.keys() == set(get_args(JobState))
    assert reachable("sent") == TRANSITIONS.keys() - {"sent"}


@pytest.mark.parametrize("state", get_args(JobState))
def test_a_job_can_end_in_any_way_and_then_stays_ended(state):
    assert {advance(state, step) for step in Step} & FINAL == (set() if state in FINAL else FINAL)
    assert (reachable(state) == set()) == (state in FINAL)


def test_a_job_runs_only_once_a_worker_has_it():
    assert advance("sent", Step.RUN) is None
    assert advance(advance("sent", Step.TAKE), Step.RUN) == "running"


def failure(code, **how):
    return Failure(code=code, message="", fix="", **how)


@pytest.mark.parametrize(
    ("reply", "step"),
    [
        (Answer(), Step.SUCCEED),
        (Answer(failure=failure("task_failed", refused=False)), Step.FAIL),
        (Answer(failure=failure("revoked", refused=True, early=True)), Step.REFUSE),
        (Answer(failure=failure("too_late", refused=True, early=True)), Step.EXPIRE),
        (Answer(failure=failure("too_late", refused=True)), Step.REFUSE),  # a task's own word
        (Notice(failure=failure("underpaid", refused=True, early=True)), Step.REFUSE),
        (Answer(failure=failure("cancelled", refused=False)), Step.FAIL),  # a task's own word
        (Answer(failure=failure("revoked", refused=True, stopped=True)), Step.CANCEL),
        (Notice(grant=b"any"), None),
    ],
)
def test_what_a_reply_reports(reply, step):
    assert step_of(reply) is step


@pytest.mark.parametrize("before", sorted(TRANSITIONS.keys() - FINAL))
@pytest.mark.parametrize(
    ("status", "after"),
    [
        (Status(started=True), "running"),
        (Status(started=True, question=Question(id=bytes(8), text="?")), "question"),
        (Status(waiting=Waiting(approvers=(SOMEONE,), deadline=1)), "approval"),
    ],
)
def test_a_status_moves_a_job_from_wherever_it_was(before, status, after):
    state = before
    for step in steps_to(status):
        state = advance(state, step) or state
    assert state == after
