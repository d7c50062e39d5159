"""What a command knows of its job, for the error of a wait that is cut short."""

from dataclasses import dataclass


@dataclass
class Underway:
    """The job that a command has started or waits for. It outlives the command."""

    job: str | None = None  # its id, once the request can no longer be taken back
    paid_microalgos: int = 0
    state: str | None = None  # None until the request is confirmed
    question: str | None = None  # the id of the one that is open

    def sent(self, job: str, paid_microalgos: int) -> None:
        self.job, self.paid_microalgos, self.state, self.question = job, paid_microalgos, None, None
