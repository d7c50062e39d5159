"""What is said in a council's room (docs/protocol.md, "Councils").

Each post is JSON, sent as bytes so that its id is the hash of exactly what was signed. The one
exception is the material, which is the chair's text post before the brief.
"""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

MAX_SEATS = 64
MAX_ROUNDS = 10
MAX_REMARKS = 8
MAX_STAGE_SECONDS = 24 * 3600
MAX_TURN_BYTES = 256 * 1024
MAX_PROSE = 8000  # characters in one question, reason or summary

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Prose = Annotated[str, Field(max_length=MAX_PROSE)]
Word = Annotated[str, Field(min_length=1, max_length=200)]
Confidence = Annotated[float, Field(ge=0, le=1)]
Rule = Literal["majority", "median", "borda"]


class Model(BaseModel):
    """Unknown keys are ignored, so that a later release can add to what a seat says."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Strict(Model):
    """What the chair posts sets the rules, so a key that we do not know is refused."""

    model_config = ConfigDict(extra="forbid")


class Evidence(Model):
    """A named signal at a place in the material, which other seats can check for themselves."""

    signal: Word
    weight: int
    path: Prose | None
    line: int | None
    detail: Prose


class Remark(Model):
    """What a seat says to one other in a discussion. The whole room hears it."""

    to: Word  # a label
    text: Prose


class Position(Model):
    """Where a seat stands. On an open question `choice` is None, and `reason` is the answer."""

    choice: Word | None = None
    confidence: Confidence
    reason: Prose
    evidence: tuple[Evidence, ...] = Field(default=(), max_length=100)
    remarks: tuple[Remark, ...] = Field(default=(), max_length=MAX_REMARKS)
    backs: Word | None = None  # on an open question, the label of the answer that it finds best


class Review(Model):
    of: Word  # a label
    score: int = Field(ge=1, le=5)
    comment: Prose


class Reviews(Model):
    reviews: tuple[Review, ...] = Field(max_length=MAX_SEATS)


class Ballot(Model):
    """Choices, best first. Only the Borda rule looks past the first."""

    ranking: tuple[Word, ...] = Field(min_length=1, max_length=MAX_SEATS)
    confidence: Confidence
    reason: Prose


class Stance(Strict):
    """A ballot of an earlier run. On an open question `choice` is a label."""

    label: Word
    choice: Word
    reason: Prose


class Precedent(Strict):
    """An earlier run of the same council, which a follow-up builds on."""

    question: Prose
    verdict: Prose | None
    votes: tuple[Stance, ...] = Field(max_length=MAX_SEATS)


class Member(Strict):
    address: Word
    name: Word
    mind: Word  # a seat speaks only if its entry, and the brief's grant, are true


class Terms(Strict):
    """What the orchestrator decides about a run."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    question: str = Field(min_length=1, max_length=MAX_PROSE)
    options: tuple[Word, ...] = Field(max_length=MAX_SEATS)
    rule: Rule
    rounds: int = Field(ge=0, le=MAX_ROUNDS)
    stage_seconds: float = Field(gt=0, le=MAX_STAGE_SECONDS)


class Brief(Terms):
    type: Literal["brief"] = "brief"
    version: Literal[1] = 1
    room: Word
    material_sha256: Digest
    seats: tuple[Member, ...] = Field(min_length=1, max_length=MAX_SEATS)
    grant: str | None  # that the chair showed the seats


class Citation(Model):
    """Any post of a seat that has this is its turn, however malformed the rest."""

    after: Digest


class Turn(Citation):
    """A seat's post. `after` is the id of the brief or close that opened the stage.

    It holds one of: a commitment, what the seat says, or why it has nothing to say. What is said
    is JSON inside a string, so that a commitment binds its exact bytes.
    """

    type: Literal["turn"] = "turn"
    commitment: Digest | None = None
    said: str | None = None
    salt: Digest | None = None
    excuse: Prose | None = None


class Close(Strict):
    """The chair ends a stage, naming the seats' posts that it had read."""

    type: Literal["close"] = "close"
    after: Digest
    posts: tuple[Digest, ...] = Field(max_length=2 * MAX_SEATS)


class Summary(Strict):
    """Prose that the chair adds. Nothing checks that it is fair, or who wrote it."""

    text: Prose
    by: Word


class Result(Strict):
    type: Literal["result"] = "result"
    after: Digest
    verdict: Prose | None
    summary: Summary | None = None


Announcement = Brief | Close | Result
ANNOUNCEMENT: TypeAdapter[Announcement] = TypeAdapter(
    Annotated[Announcement, Field(discriminator="type")]
)


def encode(post: Announcement | Turn) -> bytes:
    return post.model_dump_json(exclude_none=isinstance(post, Turn)).encode()


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def post_id(sender: str, data: bytes) -> str:
    return hashlib.sha256(sender.encode() + data).hexdigest()


def commit(brief_id: str, stage: str, seat: str, salt: str, said: str) -> str:
    """Binding the seat and the stage stops one seat from copying another's sealed post."""
    return sha256("\n".join(("algochat/commit/1", brief_id, stage, seat, salt, said)))
