"""Describes a grant's scopes and limits in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from algochat.delegation.step import Step
from algochat.units import format_amount

SHORT_ID = 16  # hex digits

Names = Mapping[str, str]


def explain(steps: Sequence[Step], names: Names) -> Iterator[str]:
    for number, step in enumerate(steps, 1):
        issuer, holder = (names.get(who, who) for who in (step.issuer, step.holder))
        yield f"{number}. {issuer} lets {holder} ask for {', '.join(step.scopes)}"
        for limit in limits(step, names):
            yield f"   {limit}"


def limits(step: Step, names: Names) -> Iterator[str]:
    yield f"until {when(step.expires)}"
    if step.audience:
        yield f"only at {names.get(step.audience, step.audience)}"
    if step.uses:
        yield f"{_times(step.uses)} in all"
    if step.amount_microalgos is not None:
        yield f"spending up to {format_amount(step.amount_microalgos)} in all"
    if step.quorum:
        yield f"each time with the approval of {quorum(step.quorum, step.approvers, names)}"
    yield f"and to pass it on {_times(step.hops)}" if step.hops else "and not to pass it on"


def quorum(needed: int, approvers: Sequence[str], names: Names) -> str:
    people = ", ".join(names.get(who, who) for who in approvers)
    return people if len(approvers) == 1 else f"{needed} of {people}"


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
