"""Reads council.toml, and builds the council that it describes (docs/councils.md)."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from algochat import Agent, AlgoChatError, BadInput, Grant, parse_amount, parse_duration
from algochat.cli import listed, read_text, suggest
from algochat.tables import Table
from council.chair import Council, parse_share
from council.chair_run import SUMMARISER, Summariser
from council.members import UNKNOWN_MIND, LocalSeat, RemoteSeat, refusal
from council.mind import Mind
from council.minds.config import KINDS, MindConfig
from council.rules.posts import (
    MAX_ROUNDS,
    MAX_SEATS,
    MAX_STAGE_SECONDS,
    MAX_WEIGHT,
    Name,
    Rule,
    Word,
)

_MAX_GRANT_BYTES = 128 * 1024
_NO_MIND = cast("Mind", SimpleNamespace(label=UNKNOWN_MIND))  # enough to price a seat


def _amount(value: object) -> str:
    parse_amount(str(value))
    return str(value)


def _short_enough(seconds: int) -> int:
    if seconds > MAX_STAGE_SECONDS:
        raise BadInput("bad_duration", "A stage may take up to a day", "Shorten it")
    return seconds


class SeatTable(MindConfig):
    """One `[[seat]]`: a local mind, or remote agents named by address or by skill."""

    name: Name | None = None
    address: str | None = None
    skill: str | None = None
    count: int = Field(default=1, ge=1, le=MAX_SEATS, strict=True)
    strangers: bool = False
    weight: int = Field(default=1, ge=1, le=MAX_WEIGHT, strict=True)
    veto: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.has_mind + (self.address is not None) + (self.skill is not None) != 1:
            fix = f"Set one of: address, skill, {', '.join(KINDS)}"
            raise BadInput("bad_seat", "A seat is one mind here, or one agent elsewhere", fix)
        if self.has_mind and self.name is None:
            raise BadInput("bad_seat", "A local seat needs a name", 'Add name = "..."')
        useless = () if self.skill else ("count", "strangers")
        for key in (*useless, *(() if self.has_mind else ("persona", "mind_seconds"))):
            if key in self.model_fields_set:
                raise BadInput("bad_seat", f"`{key}` does nothing for this seat", "Remove it")
        return self


class CouncilFile(Table):
    """The whole of council.toml."""

    name: Name
    chair: str | None = None
    question: str | None = None
    options: tuple[Word, ...] = ()
    accept: Annotated[tuple[Word, ...], BeforeValidator(listed)] = ()
    rule: Rule | None = None
    threshold: Annotated[str, BeforeValidator(parse_share)] | None = None
    quorum: int | None = Field(default=None, ge=1, le=MAX_SEATS, strict=True)
    self_votes: bool = True
    rounds: int = Field(default=1, ge=0, le=MAX_ROUNDS, strict=True)
    deadline: Annotated[int, BeforeValidator(parse_duration), AfterValidator(_short_enough)] = 300
    max_tokens: int | None = Field(default=None, ge=1, lt=2**53, strict=True)
    max_fees: Annotated[str, BeforeValidator(_amount)] | None = None
    grant: str | None = None
    sandbox: bool = True
    summariser: MindConfig | None = None
    seat: tuple[SeatTable, ...] = Field(min_length=1, max_length=MAX_SEATS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if unknown := set(self.accept) - set(self.options):
            message = f"`accept` has {min(unknown)}, which is not among the `options`"
            raise BadInput("bad_council", message, suggest(min(unknown), self.options))
        names = [seat.name.lower() for seat in self.seat if seat.name]
        if twice := {name for name in names if names.count(name) > 1}:
            raise BadInput("bad_council", f"Two seats are called {min(twice)}", "Rename one")
        if self.summariser and not (self.summariser.model or self.summariser.command):
            raise BadInput("bad_council", "A summariser is a model or a command", "Set one")
        return self

    def minds(self, directory: Path) -> dict[str, Mind]:
        """Make the local seats' minds and the summariser, or name all that cannot be made."""
        tables: dict[str, MindConfig] = {str(s.name): s for s in self.seat if s.has_mind}
        if self.summariser:
            tables[SUMMARISER] = self.summariser
        built, errors = {}, {}
        for name, table in tables.items():
            try:
                built[name] = table.build(directory, sandbox=self.sandbox)
            except AlgoChatError as error:
                errors[name] = error
        if errors:
            raise refusal(errors)
        return built

    def read_grant(self, directory: Path) -> Grant | None:
        """The file's `grant`, which is either a grant's text or the path of a file with it."""
        if self.grant is None or self.grant.lstrip().startswith("algochat-grant"):
            return None if self.grant is None else Grant.from_text(self.grant)
        path = directory / Path(self.grant).expanduser()
        return Grant.from_text(read_text(path, "the grant's file", _MAX_GRANT_BYTES))

    def council(
        self,
        chair: Agent,
        minds: Mapping[str, Mind],
        grant: Grant | None,
        resolve: Callable[[str], str],
    ) -> Council:
        seats = [
            LocalSeat(seat.name, minds.get(seat.name, _NO_MIND), weight=seat.weight, veto=seat.veto)
            if seat.has_mind and seat.name
            else RemoteSeat(
                seat.address and resolve(seat.address),
                **seat.model_dump(include={"skill", "count", "strangers", "weight", "veto"}),
            )
            for seat in self.seat
        ]
        return Council(
            chair,
            seats,
            name=self.name,
            grant=grant,
            rounds=self.rounds,
            stage_seconds=self.deadline,
            summariser=cast("Summariser | None", minds.get(SUMMARISER)),
            threshold=self.threshold,
            quorum=self.quorum,
            self_votes=self.self_votes,
            max_tokens=self.max_tokens,
            max_fees=self.max_fees,
        )
