"""The screen "Waiting for you": the reviews that this home's keys are asked to answer.

A person's own copy of a review is sealed under their key. But the receiver holds one too, and so
does a caller who is to carry it, so most can be shown while the person's key is locked.
"""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from algochat.agent.agent import Agent
from algochat.cli.commands.approvals import Action, Answer
from algochat.cli.operation import Operation
from algochat.console.residents import Resident
from algochat.console.route import Route, View
from algochat.console.visit import InConsole, Visit
from algochat.delegation.approval import Review
from algochat.errors import BadInput

MAX_SHOWN = 50
# Holds a review's deadline under "REVIEW APPROVER", for each answer that was sent from the console.
_ANSWERS = "console-answers-1"


@dataclass(frozen=True)
class Asked:  # A review, and who in this home has yet to answer it.
    action: Action
    ask: list[str]  # the names of their keys
    answered: list[str]  # the addresses of those who have approved it from here
    holder: str  # the agent whose copy this is, and whose contacts give the names
    from_stranger: bool  # No agent that holds it has its receiver as a contact.


@dataclass(frozen=True)
class Reviews(View):  # The nearest deadline is first, and strangers' come last.
    reviews: list[Asked]
    count: int  # of all, since only the first are given


async def waiting(*, context: InConsole) -> Reviews:
    """List the reviews that wait for a key of this home. No node is asked."""
    addresses, found = context.addresses(), []
    residents = context.everyone()
    names = {each.name: context.names(each.agent) for each in residents}
    known = {each.name: {*each.agent.contacts(), *each.agent.roots()} for each in residents}
    answers = {key for each in residents for key in each.agent.notebook(_ANSWERS)}
    for review, holders in (await _held(residents)).values():
        answered = [who for who in review.approvers if f"{review.id} {who}" in answers]
        left = set(review.approvers) - set(answered)
        if ask := [name for name, address in addresses.items() if address in left]:
            friends = set(addresses.values()).union(*(known[each.name] for each in holders))
            is_stranger = review.receiver not in friends
            found.append((is_stranger, review, ask, answered, holders[0].name))
    found.sort(key=lambda each: (each[0], each[1].deadline, each[1].id))
    shown = [
        Asked(Action.of(review, names[holder]), ask, answered, holder, is_stranger)
        for is_stranger, review, ask, answered, holder in found[:MAX_SHOWN]
    ]
    return Reviews(shown, len(found))


async def answer(review: str, *, by: str, approve: bool, context: InConsole) -> Answer:
    """Sign a yes or a no to one review, and have an agent that holds it deliver that.

    Args:
        review: Its whole id, which is the hash of all that is signed.
        by: The name of the key that answers.
        approve: Whether the answer is yes.
    """
    if not re.fullmatch("[0-9a-f]{64}", review):
        raise BadInput("no_review", "A review is named here by its whole id", "Give all 64 digits")
    key = context.identity(by)
    if not (held := (await _held(context.everyone())).get(review)):
        message = "The review is not waiting any more"
        raise BadInput("no_review", message, "It was answered or withdrawn, or its time is up")
    found, holders = held
    signed = found.draft(key.signer.address, approve=approve).sign(key)
    await (await _carrier(context, found, holders, by)).deliver(found, signed)
    for holder in holders:
        answers = holder.agent.notebook(_ANSWERS)
        for old in [name for name, deadline in answers.items() if int(deadline) < time.time()]:
            del answers[old]
        # One denial ends a review, so nobody else here need answer.
        for who in [key.address] if approve else found.approvers:
            answers[f"{review} {who}"] = str(found.deadline).encode()
    return Answer(review, approve, signed.signer)


async def _held(residents: list[Resident]) -> dict[str, tuple[Review, list[Resident]]]:
    """By id, each open review with those who hold it, the one best placed to deliver first."""
    held: dict[str, tuple[Review, list[Resident]]] = {}
    for resident in residents:
        for review in resident.watch.reviews() if resident.watch else ():
            held.setdefault(review.id, (review, []))[1].append(resident)
    for id_, (review, holders) in list(held.items()):
        # The receiver needs no message, and so no fee.
        holders.sort(key=lambda each: each.identity.address != review.receiver)
        if holders[0].identity.address != review.receiver and await _is_over(review, residents):
            del held[id_]
    return held


async def _is_over(review: Review, residents: list[Resident]) -> bool:
    """A receiver tells nobody that a review was decided, but it or the caller may be here."""
    for resident in residents:
        if resident.watch and resident.identity.address in (review.receiver, review.caller):
            if resident.watch.has_closed(review):
                return True
            with suppress(BadInput):
                if (await resident.agent.jobs.get(review.request, catch_up=False)).latest.is_final:
                    return True
    return False


async def _carrier(context: Visit, review: Review, holders: list[Resident], by: str) -> Agent:
    if holders[0].identity.address == review.receiver:
        return await holders[0].stored()
    names = [holder.name for holder in holders]
    return await context.start(by if by in names else names[0])


ROUTES = (
    Route(Operation("review list", waiting)),
    Route(Operation("review answer", answer), ["review", "by", "approve"], acts=True),
)
