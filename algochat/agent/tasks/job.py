"""One job that a worker has taken, and the facts that decide what becomes of it."""

import sqlite3
import time
from enum import Enum, auto

from algochat.agent.core.clock import SKEW_SECONDS, Clock
from algochat.agent.grants.action import Action
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.authority import Sponsor
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.messages.table import MessageTable
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.tracing import ServedSpan
from algochat.chain.fees import MIN_FEE
from algochat.errors import BadData, Refused
from algochat.wire.packed import unpack_json
from algochat.wire.request import JOBS_VERSION, Ask


class Terms(Enum):
    """How a public task's answer is paid for: by its price, or out of the day's free requests."""

    PAID = auto()
    FREE = auto()


class ServedJob:
    """A job that this process has taken. Attributes are from then, and properties are live."""

    def __init__(
        self,
        jobs: JobTable,
        homes: OtherHomes,
        reviews: Reviews,
        clock: Clock,
        row: sqlite3.Row,
        ask: Ask,
        task: Task | None,
    ) -> None:
        self._jobs = jobs
        self._homes = homes
        self._reviews = reviews
        self._clock = clock
        self.id: str = row["id"]
        self.message: int = row["message"]  # the row id of its request
        self.size: int = row["size"]
        self.caller: str = row["peer"]
        self.time: int = row["time"]
        self.paid: int = row["amount"]
        self.earlier_starts: int = row["starts"]  # by workers that have died
        self.earlier_answer: bytes | None = row["answer"]  # sealed, and not known to have been sent
        self.ask = ask
        self.task = task  # if this process serves it
        self.action = Action(
            *(self.id, self.caller, ask.task, unpack_json(ask.arguments)),
            reads_packed=ask.version >= JOBS_VERSION,
            deputy=ask.deputy,
            round=row["round"],
            is_rerun=bool(self.earlier_starts),
        )
        # Filled in as the job is dealt with.
        self.sponsor: Sponsor | None = None
        self.terms: Terms | None = None
        self.awaits_reply = False  # to a question
        self.span = ServedSpan()

    @property
    def deadline(self) -> float:
        """The time by which it must start, on this machine's clock."""
        return self.ask.deadline_ms / 1000 - self._clock.lag

    @property
    def status_payer(self) -> str | None:
        """The contact or root whose cap pays for its statuses, unless its price does."""
        sponsor = None if self.terms is Terms.PAID else self.sponsor
        return sponsor.address if sponsor and sponsor.proved else None

    @property
    def has_started(self) -> bool:
        return self._jobs.has_started(self.id)

    @property
    def cancel_asked(self) -> bool:
        return bool((row := self._jobs.get(self.id)) and row["cancel_asked"])

    @property
    def was_reviewed(self) -> bool:
        """Whether people have been asked about it."""
        return self._reviews.was_opened(self.id)

    @property
    def is_in_doubt(self) -> bool:
        """Whether another home may have started it."""
        return self.action.round <= self._homes.doubt_round()

    @property
    def is_refundable(self) -> bool:
        return self.paid >= MIN_FEE and not self.has_started

    @property
    def is_owed(self) -> bool:
        """Whether its answer is worth trying again."""
        return self.paid > MIN_FEE or self.has_started

    @property
    def is_disposable(self) -> bool:
        """Whether it came from someone with no right here, and so need not be kept."""
        return not ((self.sponsor and self.sponsor.proved) or self.has_started or self.was_reviewed)


def read_ask(messages: MessageTable, row: sqlite3.Row) -> Ask:
    """Decode a request. A malformed one asks for no task, so that it is still refunded."""
    try:
        return Ask.decode(messages.payload(row).body)
    except BadData:
        return Ask(task="", arguments=b"", deadline_ms=0)


def check_deadline(deadline: float, lead: float = 0) -> None:
    """Refuse if the deadline has passed. `lead` is how far this clock is ahead of the node's."""
    if (late := time.time() - deadline) < 0:
        return
    message, fix = "The request's deadline passed before it could start", "Allow it longer"
    if lead >= max(late, SKEW_SECONDS):
        message += f", by the receiver's clock, which is {lead:.0f} seconds ahead of its node's"
        raise Refused("too_late", message, f"{fix}, or have the receiver's owner set that clock")
    raise Refused("too_late", message, f"{fix}, or check both clocks")
