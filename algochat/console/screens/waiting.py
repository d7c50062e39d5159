"""The screen "Waiting for you": the reviews that this home's keys are asked to answer.

A person's own copy of a review is sealed under their key. But the receiver holds one too, and so
does a caller who is to carry it, so most can be shown while the person's key is locked.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter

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
class Reviews(View):
    reviews: list[Asked]  # the first of them
    ids: list[str]  # of all that wait
    count: int


async def waiting(*, only: list[str] | None = None, context: InConsole) -> Reviews:
    """List the reviews that wait for a key of this home. No node is asked.

    Args:
        only: Describe just the reviews with these ids.
    """
    addresses, residents = context.addresses(), context.everyone()
    names = {each.name: context.names(each.agent) for each in residents}
    known = {
        each.name: {*addresses.values(), *each.agent.contacts(), *each.agent.roots()}
        for each in residents
    }
    answers = {key for each in residents for key in each.agent.notebook(_ANSWERS)}
    held = (await _held(residents)).values()
    found, turns = [], Counter[str]()
    for review, holders in sorted(held, key=lambda each: (each[0].deadline, each[0].id)):
        answered = [who for who in review.approvers if f"{review.id} {who}" in answers]
        left = set(review.approvers) - set(answered)
        if ask := [name for name, address in addresses.items() if address in left]:
            is_stranger = not any(review.receiver in known[each.name] for each in holders)
            # Each sender's first comes before anyone's second, so a flood delays only its own.
            turns[sender := review.receiver if is_stranger else review.caller] += 1
            found.append(((is_stranger, turns[sender]), review, ask, answered, holders[0].name))
    found.sort(key=itemgetter(0))
    wanted = None if only is None else set(only)
    described = (
        Asked(replace(Action.of(review, names[holder]), review=""), ask, answered, holder, stranger)
        for (stranger, _), review, ask, answered, holder in found
        if wanted is None or review.id in wanted
    )
    return Reviews(list(islice(described, MAX_SHOWN)), [each[1].id for each in found], len(found))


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
    await _close(found, (each for each in holders if each.name == by or not approve))
    return Answer(review, approve, signed.signer)


async def _held(residents: list[Resident]) -> dict[str, tuple[Review, list[Resident]]]:
    """By id, each open review with those who hold it, the one best placed to deliver first."""
    held: dict[str, tuple[Review, list[Resident]]] = {}
    for resident in residents:
        for review in resident.watch.reviews() if resident.watch else ():
            held.setdefault(review.id, (review, []))[1].append(resident)
    by_address = {each.identity.address: each for each in residents}
    for id_, (review, holders) in list(held.items()):
        # The receiver needs no message, and so no fee.
        holders.sort(key=lambda each: each.identity.address != review.receiver)
        receiver, caller = by_address.get(review.receiver), by_address.get(review.caller)
        if receiver in holders:
            continue
        # A receiver tells nobody that a review was decided, but it or the caller may be here.
        if receiver and receiver.watch and receiver.watch.has_closed(review):
            await _close(review, holders)
            del held[id_]
        elif caller and await _has_ended(review, caller):
            del held[id_]
    return held


async def _has_ended(review: Review, caller: Resident) -> bool:
    with suppress(BadInput):
        return (await caller.agent.jobs.get(review.request, catch_up=False)).latest.is_final
    return False


async def _close(review: Review, holders: Iterable[Resident]) -> None:
    """So that `algochat approve` does not list it either."""
    for holder in holders:
        if holder.watch and holder.identity.address != review.receiver:
            await holder.watch.close_review(review)


async def _carrier(context: Visit, review: Review, holders: list[Resident], by: str) -> Agent:
    if holders[0].identity.address == review.receiver:
        return await holders[0].stored()
    names = [holder.name for holder in holders]
    return await context.start(by if by in names else names[0])


ROUTES = (
    Route(Operation("review list", waiting), ["only"]),
    Route(Operation("review answer", answer), ["review", "by", "approve"], acts=True),
)
