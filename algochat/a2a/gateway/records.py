"""What the home keeps of each A2A task: its link to a job or a message, but not their content."""

import asyncio
import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from algochat import Agent, AlgoChatError, BadInput

FORMAT = 1
_WRITE_SECONDS = 1

# A2A's states, without their prefix.
State = Literal[
    "SUBMITTED",
    "WORKING",
    "INPUT_REQUIRED",
    "AUTH_REQUIRED",
    "COMPLETED",
    "FAILED",
    "CANCELED",
    "REJECTED",
]


class Problem(msgspec.Struct, frozen=True):
    """The words of an AlgoChatError."""

    code: str
    message: str
    fix: str

    @classmethod
    def of(cls, error: AlgoChatError) -> "Problem":
        return cls(error.code, error.message, error.fix)

    def __str__(self) -> str:
        return f"{self.message}. {self.fix}. ({self.code})"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One A2A task. Times are Unix seconds."""

    format: int = FORMAT
    id: str
    context: str
    fingerprint: str  # of what was asked, which tells a retry from another use of the same id
    skill: str | None  # None for a plain message
    start_by: float
    end_by: float
    sent: str | None = None  # the id of the job or the message, once it is in the outbox
    state: State = "SUBMITTED"  # as last seen
    changed: float  # when that state was first seen
    problem: Problem | None = None  # that the gateway ended it with. A job has its own.
    owes_cancel: bool = False  # it ran out of time, and its job has not been told to stop yet
    reply: str | None = None  # the id of the peer's reply to a message
    shown: str | None = None  # the first question that a client was shown and has not answered
    answered: str | None = None  # the last question that was answered
    # The question that each of the client's answers was for, or "" once it is delivered.
    answers: dict[str, str] = {}

    @property
    def is_final(self) -> bool:
        return self.state in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")


class Records:
    """The records of one agent's gateway to one peer."""

    def __init__(self, agent: Agent, peer: str) -> None:
        self._book = agent.notebook(f"a2a/tasks/{peer}")
        self._unwritten: dict[str, Record] = {}

    def get(self, id_: str) -> Record | None:
        if id_ in self._unwritten:
            return self._unwritten[id_]
        data = self._book.get(id_)
        if data is None:
            return None
        record = _decoder.decode(data)
        if record.format != FORMAT:
            message = "A newer release has written this gateway's tasks"
            raise BadInput("bad_store", message, "Upgrade algochat")
        return record

    def __getitem__(self, id_: str) -> Record:
        if record := self.get(id_):
            return record
        raise BadInput("no_job", "This gateway has no task with that id", "List its tasks")

    def __iter__(self) -> Iterator[Record]:
        return filter(None, map(self.get, self._book))

    def add(self, record: Record) -> None:
        self._book[record.id] = msgspec.msgpack.encode(record)
        self._unwritten.pop(record.id, None)

    def update(self, id_: str, *, in_passing: bool = False, **changes: Any) -> Record:
        """Change a record as it is now. It is on disk when this returns, unless it is `in_passing`.

        That is for what the job would tell again after a crash, so that no client waits for the
        disk on its account.
        """
        old = self[id_]
        if changes.get("state", old.state) != old.state:
            changes["changed"] = round(time.time(), 3)
        if (new := msgspec.structs.replace(old, **changes)) == old:
            return old
        if in_passing:
            self._unwritten[id_] = new
            asyncio.get_running_loop().call_later(_WRITE_SECONDS, self._write, id_)
        else:
            self.add(new)
        return new

    def link(self, id_: str, sent: str) -> None:
        """Note what was sent. If the disk fails, this process at least goes on knowing it."""
        self._unwritten[id_] = msgspec.structs.replace(self[id_], sent=sent)
        self._write(id_)

    def flush(self) -> None:
        for id_ in list(self._unwritten):
            self._write(id_)

    def _write(self, id_: str) -> None:
        if record := self._unwritten.get(id_):
            with suppress(AlgoChatError):
                self.add(record)

    def remove(self, id_: str) -> None:
        self._unwritten.pop(id_, None)
        self._book.pop(id_, None)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


_decoder = msgspec.msgpack.Decoder(Record)
