"""A link as data to show. It imports nothing, so that `algochat --help` can name it."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Step:
    """One link of a grant, as data to show. A limit of None leaves those above it in force."""

    id: str
    issuer: str
    holder: str
    scopes: tuple[str, ...]
    expires: datetime
    hops: int
    audience: str | None
    uses: int | None
    amount_microalgos: int | None
    approvers: tuple[str, ...]
    quorum: int | None
