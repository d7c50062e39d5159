"""What is said in a council's room (docs/protocol.md, "Councils").

Each post is JSON, sent as bytes so that its id is the hash of exactly what was signed. The one
exception is the material, which is the chair's text post before the brief.
"""

import hashlib
import re
from fractions import Fraction
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from algochat import BadInput
from algochat.models.meter import Usage

VERSION = 2
MAX_SEATS = 64
MAX_ROUNDS = 10
MAX_REMARKS = 8
# The most positions that one seat reviews. Otherwise costs would grow with the square of the seats.
MAX_REVIEWED = 6
MAX_WEIGHT = 1000
MAX_HISTORY = 20  # earlier runs that a follow-up carries
MAX_STAGE_SECONDS = 24 * 3600
MAX_POST_BYTES = 1 << 20  # one message
MAX_TURN_BYTES = 256 * 1024
MAX_PROSE = 8000  # characters in one question, reason or summary
SUPERMAJORITY = "2/3"


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError("use up to 64 of a-z, A-Z, 0-9, _ . and -, with a letter or digit first")
    return text


Name = Annotated[str, AfterValidator(_name)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Prose = Annotated[str, Field(max_length=MAX_PROSE)]
Word = Annotated[str, Field(min_length=1, max_length=200)]
Confidence = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Weight = Annotated[int, Field(ge=1, le=MAX_WEIGHT)]
Rule = Literal["majority", "supermajority", "unanimity", "median", "borda"]
Cap = Literal["tokens", "fees"]


class Model(BaseModel):
    """The base of the council's data. Unknown keys are ignored, so later releases can add some."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)


class Strict(Model):
    """The base of data that sets a run's rules, in which an unknown key is refused."""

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


class Review(Model):  # one seat's score for another's position
    of: Word  # a label
    score: int = Field(ge=1, le=5)
    comment: Prose


class Reviews(Model):
    """All that one seat says in the review stage."""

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


class Member(Strict):  # a seat as the brief lists it
    address: Word
    name: Word
    mind: Word  # the mind's label. A seat refuses a brief that misstates it.
    weight: Weight = 1
    veto: bool = False


class Voting(Strict):
    """How ballots are counted, apart from each seat's weight and veto."""

    rule: Rule
    threshold: str | None = Field(default=None, pattern=r"^[0-9]{1,6}/[1-9][0-9]{0,5}$")
    quorum: int | None = Field(default=None, ge=1, le=MAX_SEATS)
    self_votes: bool = True

    @property
    def share(self) -> Fraction:
        """The share of all the seats' weight that a supermajority needs."""
        return Fraction(self.threshold or SUPERMAJORITY)

    @model_validator(mode="after")
    def _threshold_fits(self) -> Self:
        if self.threshold and (self.rule != "supermajority" or not 0.5 < self.share <= 1):
            raise ValueError("a threshold goes with supermajority, and is above 1/2 and up to 1")
        return self


class Terms(Voting):
    """What the caller of `Council` decides about a run."""

    name: Name
    question: str = Field(min_length=1, max_length=MAX_PROSE)
    options: tuple[Word, ...] = Field(max_length=MAX_SEATS)
    rounds: int = Field(ge=0, le=MAX_ROUNDS)
    stage_seconds: float = Field(gt=0, le=MAX_STAGE_SECONDS)
    max_tokens: Count | None = None
    max_microalgos: Count | None = None
    history: tuple[Precedent, ...] = Field(default=(), max_length=MAX_HISTORY)
    follows: Digest | None = None  # the id of the brief of the last run in `history`

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if len(set(self.options)) < len(self.options):
            raise ValueError("an option is listed twice")
        if self.rule == "median" and not self.options:
            raise ValueError("the median rule needs options")
        if not self.self_votes and (self.options or self.rule != "borda"):
            raise ValueError("self_votes can be turned off only under borda, with no options")
        return self


class Announced(Strict):
    """The base of the chair's posts. Each states the fees paid outside the transcript so far."""

    other_microalgos: Count = 0


class Brief(Terms, Announced):
    """The chair's opening post, which fixes the terms, the seats and the material."""

    type: Literal["brief"] = "brief"
    version: Literal[1, 2] = 2
    room: Word
    material_sha256: Digest
    seats: tuple[Member, ...] = Field(min_length=1, max_length=MAX_SEATS)
    grant: str | None  # the grant that the chair showed the seats
    time: int = Field(default=0, ge=0, lt=2**35)  # Unix, by the chair's clock


class Citation(Model):
    """The field that makes a seat's post its turn in a stage, however malformed the rest."""

    after: Digest


class Turn(Citation, Usage):
    """A seat's post. `after` is the id of the brief or close that opened the stage.

    It holds one of: a commitment, what the seat says, or why it has nothing to say. What is said
    is JSON inside a string, so that a commitment binds its exact bytes.
    """

    type: Literal["turn"] = "turn"
    commitment: Digest | None = None
    said: str | None = None
    salt: Digest | None = None
    excuse: Prose | None = None
    capped: Cap | None = None  # the cap that is the cause of the excuse


class Close(Announced):
    """The chair ends a stage, naming every turn that was taken in it."""

    type: Literal["close"] = "close"
    after: Digest
    posts: tuple[Digest, ...] = Field(max_length=2 * MAX_SEATS)


class Summary(Strict):
    """Prose that the chair adds. Nothing checks that it is fair, or who wrote it."""

    text: Prose
    by: Word


class Result(Announced, Usage):
    """The chair's last post, which states the verdict and ends the run."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["result"] = "result"
    after: Digest
    verdict: Prose | None
    summary: Summary | None = None
    stopped: Prose | None = None  # why the chair ends the run while a stage is open


Announcement = Brief | Close | Result
ANNOUNCEMENT: TypeAdapter[Announcement] = TypeAdapter(
    Annotated[Announcement, Field(discriminator="type")]
)


M = TypeVar("M", bound=Model)


def build(model: type[M], **fields: object) -> M:
    """Validate a caller's input as `model`. Raises BadInput."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        what = problem["loc"][0] if problem["loc"] else "terms"
        message = f"Bad {what} for a council: {problem['msg'].removeprefix('Value error, ')}"
        raise BadInput("bad_council", message, "Correct it, and ask again") from None


def encode(post: Announcement | Turn) -> bytes:
    """A post's JSON. Keys at their defaults are left out, except `type` and `version`."""
    kept = post.model_dump(exclude_defaults=True).keys() | {"type", "version"}
    return post.model_dump_json(include=set(kept)).encode()


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def post_id(sender: str, data: bytes) -> str:
    return hashlib.sha256(sender.encode() + data).hexdigest()


def commit(brief_id: str, stage: str, seat: str, salt: str, said: str) -> str:
    """The hash that seals a turn. It covers the seat and the stage, so no seat can copy one."""
    return sha256("\n".join(("algochat/commit/1", brief_id, stage, seat, salt, said)))
