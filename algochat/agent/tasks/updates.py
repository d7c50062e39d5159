"""What a program is told about where a job stands, and why it has no answer yet."""

import sqlite3
from dataclasses import dataclass

from algochat.agent.tasks.lifecycle import FINAL
from algochat.delegation.signed import timestamp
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


def explain_silence(job: sqlite3.Row, now: float, last_seen: int | None) -> tuple[str, str]:
    """What is known of an asked job that has no answer, and what to do. It quotes no worker."""
    if job["state"] == "sent":
        known = "The receiver has not said that it accepted the job"
        if now < job["deadline"]:
            known += f", which may start until {timestamp(job['deadline'])}"
        else:
            known += ", and the time for it to start is over"
        fix = "Check that the receiver is running, has funds and tasks, and trusts the grant's root"
    else:
        known, fix = _ACCEPTED[job["state"]]
    facts = [known]
    if job["cancel_asked"]:
        facts.append("It has been asked to stop")
    if last_seen is None:
        facts.append("Nothing has ever come from the receiver")
    else:
        facts.append(f"The receiver last wrote at {timestamp(last_seen)}")
    if job["amount"]:
        facts.append(f"{format_amount(job['amount'])} was paid")
    return ". ".join(facts), fix


_ACCEPTED = {
    "accepted": ("The job was accepted, and waits to start", "Do not ask again"),
    "approval": ("The job was accepted, and its time for approval is over", "Do not ask again"),
    "running": ("The job was accepted, and is running", "Do not ask again"),
    "question": ("The job waits for you to answer its question", "Answer it with `Job.answer`"),
}
