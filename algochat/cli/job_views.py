"""How commands show a job. What its worker wrote is always quoted or indented."""

import json
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from algochat.cli import terms
from algochat.cli.attachments import Attached, keep
from algochat.cli.context import Context
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.tasks.handles import Job
    from algochat.agent.tasks.updates import Update

SHORT_ID = 12  # letters

_STATES = {
    "sent": "sent, and not accepted yet",
    "accepted": "accepted, and waits to start",
    "question": "waits for an answer",
}


@dataclass(frozen=True)
class JobInfo:  # A job, and where it stands.
    id: str
    role: str  # "asked" or "served"
    peer: str
    peer_name: str | None
    task: str
    state: str
    text: str  # the open question, or else the newest progress
    fraction: float | None
    question: str | None  # the id of the open question
    approvers: tuple[str, ...]
    cancel_asked: bool
    finishing: bool  # it was told to stop, and its task must finish
    code: str | None  # of the error that it ended with
    parent: str | None
    time: datetime
    start_by: datetime
    paid_microalgos: int
    refunded_microalgos: int

    @classmethod
    def of(cls, job: "Job", names: terms.Names) -> Self:
        known: dict[str, Any] = vars(job) | vars(job.latest) | {"peer_name": names.get(job.peer)}
        return cls(**{field.name: known[field.name] for field in fields(cls)})

    def line(self, names: terms.Names) -> str:
        side = "at" if self.role == "asked" else "for"
        peer = self.peer_name or self.peer
        return (
            f"{self.id[:SHORT_ID]}  {quoted(self.task, bare=True)} {side} {peer}: "
            f"{in_words(self, names)}"
        )

    def show(self, context: Context, names: terms.Names) -> None:
        context.say(self.line(names))
        context.say(f"  id        {self.id}")
        context.say(f"  sent      {terms.when(self.time)}")
        if self.state in ("sent", "accepted"):
            context.say(f"  start by  {terms.when(self.start_by)}")
        if self.parent:
            context.say(f"  part of   {self.parent[:SHORT_ID]}")
        if self.paid_microalgos:
            context.say(f"  paid      {format_amount(self.paid_microalgos)}")
        if self.refunded_microalgos:
            context.say(f"  refunded  {format_amount(self.refunded_microalgos)}")
        if self.question:
            context.say(f"  question  {self.question}")
            context.quote(self.text, indent=12)


@dataclass(frozen=True)
class Answered:  # What another agent's task returned.
    result: Any
    files: list[Attached]  # that are in it
    job: str | None  # its id

    @classmethod
    def of(cls, result: Any, save: Path | None, job: str | None) -> Self:
        return cls(result, keep(result, save), job)

    def show(self, context: Context) -> None:
        from algochat.attachment import replace_files

        if isinstance(result := replace_files(self.result, lambda f: str(Attached.of(f))), str):
            context.quote(result)
        else:
            for line in json.dumps(result, indent=2, ensure_ascii=False).split("\n"):
                context.say(line)
        for path in filter(None, (file.path for file in self.files)):
            context.say(f"Saved {path}")
        if self.job and self.files and not self.files[0].path:
            command = f"algochat job wait {self.job[:SHORT_ID]} --save ."
            context.say((f"To keep the result's files in this folder: {command}", "dim"))


def in_words(job: "Update | JobInfo", names: terms.Names) -> str:
    """Where a job stands, on one line. The worker's words come last, so none can pass for ours."""
    words = _STATES.get(job.state, job.state)
    if job.approvers:
        words = f"waits for approval by {', '.join(names.get(who, who) for who in job.approvers)}"
    if job.state not in (*_STATES, "approval", "running"):
        return (
            f"{words} ({quoted(job.code, bare=True)})" if job.code not in (None, words) else words
        )
    if job.fraction is not None:
        words += f", {job.fraction:.0%}"
    if job.finishing:
        words += ", and must finish"
    elif job.cancel_asked:
        words += ", and was asked to stop"
    return f"{words}, says {quoted(job.text)}" if job.text and not job.question else words


def tell_question(context: Context, job: "Job", update: "Update", names: terms.Names) -> None:
    """Show the open question on standard error, which leaves the output to the result."""
    asker = names.get(job.peer, job.peer)
    with context.screen.still():
        context.screen.line([f"{asker} asks, for job {job.id[:SHORT_ID]}:"], 0, aside=True)
        for line in update.text.split("\n"):
            context.screen.line([line], 2, aside=True)


def quoted(text: str, *, bare: bool = False) -> str:
    """Someone's text in quotes that it cannot close. With `bare`, one plain word needs none."""
    is_word = text.replace("-", "_").isidentifier()
    return text if bare and is_word else json.dumps(text, ensure_ascii=False)
