"""What a program is told about where a job stands."""

import sqlite3
from dataclasses import dataclass

from algochat.agent.tasks.lifecycle import FINAL
from algochat.events import JobState
from algochat.text import printable
from algochat.units import format_amount
from algochat.wire.request import Status


@dataclass(frozen=True, kw_only=True)
class Update:
    """Where a job stands. `text` is the worker's own words, so treat it as untrusted."""

    state: JobState
    text: str = ""  # the question in the state `question`, and otherwise the newest progress
    fraction: float | None = None  # from 0 to 1, if the task has said
    question: str | None = None  # the id of the question that is open
    approvers: tuple[str, ...] = ()  # whom it, or a job that it started, is waiting for
    cancel_asked: bool = False
    finishing: bool = False  # it was told to stop, and its task must finish
    code: str | None = None  # of the error that it ended with

    @property
    def is_final(self) -> bool:
        return self.state in FINAL


def update_of(job: sqlite3.Row, status: Status) -> Update:
    state = job["state"]
    question = status.question if state == "question" else None
    lines = question.text.split("\n") if question else [status.text]
    return Update(
        state=state,
        text="\n".join(map(printable, lines)),
        fraction=None if status.permille is None else status.permille / 1000,
        question=question.id.hex() if question else None,
        approvers=status.waiting.approvers if status.waiting and state == "approval" else (),
        cancel_asked=bool(job["cancel_asked"]),
        finishing=status.finishing,
        code=job["code"],
    )


def what_was_paid(microalgos: int) -> str:
    return f"{format_amount(microalgos)} was paid" if microalgos else "Only fees were paid"
