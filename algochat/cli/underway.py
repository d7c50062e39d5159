"""What a command knows of its job and its payments, for the error of a wait that is cut short."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.outbox.table import StoredPayment


def in_words(payment: "StoredPayment") -> str:
    return f"{format_amount(payment.microalgos)} to {payment.receiver}, in {payment.txid}"


@dataclass
class Underway:
    """The job that a command has started or waits for. It outlives the command."""

    job: str | None = None  # its id, once the request can no longer be taken back
    paid_microalgos: int = 0
    state: str | None = None  # None until the request is confirmed
    question: str | None = None  # the id of the one that is open
    payments: list[str] = field(default_factory=list)  # in words, those that have no outcome yet

    def sent(self, job: str, paid_microalgos: int) -> None:
        self.job, self.paid_microalgos, self.state, self.question = job, paid_microalgos, None, None
