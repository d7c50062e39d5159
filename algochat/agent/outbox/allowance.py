"""An allowance: what one part of a program, such as a model, may pay for others' tasks."""

from dataclasses import dataclass, field

from algochat.errors import BadInput
from algochat.units import parse_amount


@dataclass(frozen=True)
class Allowance:
    """The most that may be paid in prices in any 24 hours, such as "1 ALGO". Raises BadInput.

    The home keeps one count for each `name`, which all its processes share.
    """

    amount: str
    name: str = "default"
    microalgos: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isprintable() and self.name):
            raise BadInput("usage", "An allowance's name is one line of text", "Give one")
        object.__setattr__(self, "microalgos", parse_amount(self.amount))

    @classmethod
    def of(cls, given: "Allowance | str") -> "Allowance":
        return given if isinstance(given, Allowance) else cls(given)
