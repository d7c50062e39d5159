"""Puts a transaction's note into words: as anyone can tell it, and as one who has opened it can."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from algochat.delegation import revocation, succession
from algochat.errors import BadData
from algochat.wire import card, classic, epoch, hybrid, pieces, sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.request import Answer, Ask, Notice

MAX_CHARACTERS = 240

_SEALED = {
    (sealed.PREFIX,): "Sealed message",
    classic.PREFIXES: "Classic envelope",
    hybrid.PREFIXES: "Hybrid envelope",
}
_PUBLIC = {
    (card.CARD_PREFIX,): "Card",
    (card.LISTING_PREFIX,): "Directory listing",
    (epoch.PREFIX,): "New key for mail",
    (revocation.PREFIX,): "Revocation",
    (succession.PREFIX,): "Succession",
}
_NOTICES = {
    "grant": "A grant",
    "review": "A review for a person to answer",
    "approval": "An answer to a review",
    "withdrawn": "A review that is withdrawn",
    "cancel": "A cancel of a job",
    "reply": "An answer to a job's question",
}
_OTHERS = {
    Kind.INVITE: "An invitation to a room",
    Kind.ROSTER: "A room's members",
    Kind.ENTRY: "An entry of a room's library",
}


class Outline(NamedTuple):
    """What a note's first bytes claim, which anyone can write."""

    name: str | None
    is_sealed: bool
    piece: tuple[int, int] | None = None  # its number from 1, and the count, if there are several
    message: object = None  # the same for all the pieces of one message


@dataclass(frozen=True)
class Opened:  # What a note holds. `text` is the start of its sender's words.
    what: str
    text: str = ""


def outline(payment: Payment) -> Outline:
    note = payment.note
    name = next(
        (name for starts, name in (_SEALED | _PUBLIC).items() if note.startswith(starts)), None
    )
    is_sealed = name in _SEALED.values()
    with suppress(BadData):
        if (piece := pieces.parse(sealed.PREFIX, note)).total > 1:
            message = payment.sender, payment.receiver, piece.id
            return Outline(name, is_sealed, (piece.number + 1, piece.total), message)
    return Outline(name, is_sealed)


def describe(payload: Payload) -> Opened:
    """A task's arguments, its result and an invitation are left out, since they may hold keys."""
    try:
        match payload.kind:
            case Kind.ASK:
                return Opened("A request for a task", Ask.decode(payload.body).task)
            case Kind.ANSWER if failure := Answer.decode(payload.body).failure:
                what = "A job's refusal" if failure.refused else "A job's failure"
                return Opened(what, _cut(failure.message))
            case Kind.ANSWER:
                return Opened("A job's result")
            case Kind.NOTICE:
                notice = Notice.decode(payload.body)
                told = (what for field, what in _NOTICES.items() if getattr(notice, field))
                return Opened(next(told, "News of a job"))
    except BadData:
        return Opened("Something that is malformed")
    if payload.kind in _OTHERS:
        return Opened(_OTHERS[payload.kind])
    if payload.file:
        return Opened(f"A file of {len(payload.body):,} bytes", _cut(payload.file.name))
    try:
        return Opened("A message", _cut(payload.body.decode()))
    except UnicodeDecodeError:
        return Opened(f"A message of {len(payload.body):,} bytes")


def _cut(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[: MAX_CHARACTERS - 1]}…"
