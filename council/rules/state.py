"""A council's state, computed by applying the posts in its room in order. It does no I/O.

The chair, every seat and anyone who checks a transcript run this same code on the same posts.

    brief → sealed openings → discussion rounds → review → sealed ballots → result

A seat's post in a stage is its turn, and the chair ends each stage with a close. A sealed stage
takes hashes of the turns, which the next stage reveals, so that no seat can follow another's lead.

A seat's post counts only once a close names it, so the outcome follows from the closes alone. A
seat that misbehaves is recorded as absent. A chair that lies ends the run, with BadData.

A close is void if it leaves out a turn that is before it in the room, or comes before the deadline
while a seat has yet to speak. An honest chair can lose a race with a late turn, so that is no
fault: the stage stays open, and the chair closes it again. Everyone reads one order, so all agree.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from string import ascii_uppercase

from pydantic import ValidationError

from algochat import BadData
from council.rules.caps import Caps
from council.rules.posts import (
    ANNOUNCEMENT,
    MAX_TURN_BYTES,
    Ballot,
    Brief,
    Cap,
    Citation,
    Close,
    Position,
    Result,
    Reviews,
    Turn,
    commit,
    post_id,
    sha256,
)
from council.rules.stages import Entry, Said, Stage, StageResult, agenda, cost_of
from council.rules.tally import Tally, Voter, tally

_MALFORMED = "posted something malformed"


class _Absent(Exception):
    """A seat's turn does not count, for the reason given."""


class Proceedings:
    """The state of one run. `apply` takes each post, and `minutes` records each closed stage."""

    def __init__(self, room: str, chair: str) -> None:
        self.chair = chair
        self.material = ""
        self.head = ""  # the id of the chair's last post that counts
        self.brief_id = ""
        self.agenda: list[Stage] = []  # every stage, less the discussion that agreement cut
        self.minutes: list[StageResult] = []
        self.result: Result | None = None
        self.record: list[Entry] = []  # the posts that count, which make the transcript
        self.labels: dict[str, str] = {}  # what each seat is called in front of a mind
        self.names: dict[str, str] = {}
        self.agreed_in: str | None = None  # the stage whose agreement cut the discussion short
        self.capped: Cap | None = None  # the cap that stopped the run
        self.flaws: dict[str, str] = {}  # what was wrong with each void close, by its id
        self.other_microalgos = 0  # the fees outside `record`, as the chair last stated them
        self.caps = Caps(self)
        self._room = room
        self._brief: Brief | None = None
        self._heads: set[str] = set()
        self._opened: datetime | None = None
        self._turns: dict[str, dict[str, Entry]] = {}  # in the open stage, by seat and post id

    @property
    def brief(self) -> Brief:
        if self._brief is None:
            raise chair_fault("has posted no brief")
        return self._brief

    @property
    def stage(self) -> Stage | None:
        """The stage that is open. None before the brief, and once the run is over or stopped."""
        if self.result or self.capped:
            return None
        return next(iter(self.agenda[len(self.minutes) :]), None)

    @property
    def can_be_stopped(self) -> bool:
        """Whether the chair may call the run off. It may not once it can see the ballots."""
        return self.stage not in (None, self.agenda[-1])

    @property
    def expected(self) -> list[str]:
        """The seats that can speak in the open stage."""
        if self.stage and self.stage.revealed:
            return list(self.minutes[-1].commitments)
        return list(self.labels)

    @property
    def awaited(self) -> list[str]:
        """The expected seats that have not yet posted in the open stage."""
        return [seat for seat in self.expected if seat not in self._turns]

    @property
    def positions(self) -> dict[str, Position]:
        """Where each seat last stood."""
        return {
            seat: said
            for minutes in self.minutes
            for seat, said in minutes.said.items()
            if isinstance(said, Position)
        }

    @property
    def ballots(self) -> dict[str, Ballot]:
        last = self.minutes[-1].said if self.minutes else {}
        return {seat: said for seat, said in last.items() if isinstance(said, Ballot)}

    @property
    def choices(self) -> tuple[str, ...]:
        return self.brief.options or tuple(self._speakers())

    @property
    def tokens(self) -> int:
        return sum(turn.tokens for minutes in self.minutes for turn in minutes.turns.values())

    @property
    def microalgos(self) -> int:
        """The fees of the run, up to the chair's last post."""
        return self.other_microalgos + sum(entry.fee_microalgos for entry in self.record)

    def author(self, label: str) -> str:
        return next(seat for seat in self.labels if self.labels[seat] == label)

    def shown(self, choice: str) -> str:
        """A choice for people: the option, or on an open question the name of its author."""
        return choice if self.brief.options else self.names[self.author(choice)]

    def close(self) -> Close:
        """The close that an honest chair posts now."""
        made = self._open_turns()
        other = self.caps.unrecorded_microalgos() - sum(t.fee_microalgos for t in made.values())
        return Close(after=self.head, posts=tuple(made), other_microalgos=other)

    def tally(self) -> Tally:
        brief, ballots = self.brief, self.ballots
        voters = [
            Voter(
                seat.name,
                ballots[seat.address].ranking if seat.address in ballots else None,
                seat.weight,
                seat.veto,
                None if brief.self_votes else self.labels[seat.address],
            )
            for seat in brief.seats
        ]
        return tally(brief, self.choices, voters)

    def verdict(self) -> str | None:
        """The winning option, or on an open question the winning answer, word for word."""
        winner = self.tally().winner
        if winner is None or self.brief.options:
            return winner
        return self.positions[self.author(winner)].reason

    def objection(self, seat: str, said: Said) -> str | None:
        """Why what this seat said would not count, or None if it would."""
        own = self.labels[seat]
        others = [speaker for speaker in self._speakers() if speaker != own]
        match said:
            case Position() if said.choice not in (self.brief.options or (None,)):
                return "chose something that is not on offer"
            case Position() if any(remark.to not in others for remark in said.remarks):
                return "addressed itself, or a seat that has not spoken"
            case Position() if said.backs not in (None, own, *others):
                return "backed an answer that nobody gave"
            case Ballot() if not _distinct_among(said.ranking, self.choices):
                return "ranked something twice, or something that is not on offer"
            case Reviews() if not _distinct_among([review.of for review in said.reviews], others):
                return "reviewed itself, a seat twice, or one that has not spoken"
        return None

    def apply(
        self,
        sender: str,
        content: object,
        proof: tuple[bytes, ...] = (),
        time: datetime | None = None,
    ) -> None:
        """Take the room's next post, with its block's time if that is known.

        Raises BadData if the chair has broken the procedure.
        """
        if self.result:
            return
        self.caps.count_post(cost_of(proof))
        if sender == self.chair and isinstance(content, str) and self._brief is None:
            self.material, self.record = content, [Entry(sender, content, proof)]
        elif sender == self.chair and isinstance(content, bytes):
            self._from_chair(content, proof, time)
        elif self.stage and sender in self.expected and isinstance(content, bytes):
            self._from_seat(sender, content, proof)

    def _from_seat(self, seat: str, data: bytes, proof: tuple[bytes, ...]) -> None:
        """Hold a seat's turn. At most two are held, since that shows that it posted twice."""
        if len(data) <= MAX_TURN_BYTES and len(self._turns.get(seat, ())) < 2:
            with suppress(ValueError):
                entry = Entry(seat, data.decode(), proof)
                if Citation.model_validate_json(data).after == self.head:
                    self._turns.setdefault(seat, {}).setdefault(post_id(seat, data), entry)

    def _from_chair(self, data: bytes, proof: tuple[bytes, ...], time: datetime | None) -> None:
        try:
            post, entry = ANNOUNCEMENT.validate_json(data), Entry(self.chair, data.decode(), proof)
        except ValueError:
            raise chair_fault("posted something that this release cannot read") from None
        id_ = post_id(self.chair, data)
        match post:
            # A chair that was killed cannot know what it had sent, so it may repeat itself.
            case Brief() if self._brief:
                return
            case Close() | Result() if post.after in self._heads:
                return
            case Brief():
                self._begin(post, id_)
            case Close() if post.after == self.head and (stage := self.stage):
                if flaw := self._flaw(stage, post, time):
                    self.flaws[id_] = flaw
                    if self.brief.version > 1:  # a version 1 chair never closed a stage again
                        return
                self._close(stage, post.posts)
                self.caps.count_close(entry.fee_microalgos)
            case Result() if self._brief and post.after == self.head and self._may_end(post):
                if post.verdict != self.verdict():
                    raise chair_fault("announced a verdict that the ballots do not give")
                self.result = post
            case _:
                raise chair_fault("posted out of order")
        self.record.append(entry)
        self.other_microalgos = post.other_microalgos
        self._heads.add(self.head)
        self.head, self._opened, self._turns = id_, time, {}
        self.capped = self.capped or self.caps.reached()

    def _begin(self, brief: Brief, id_: str) -> None:
        names = {member.address: member.name for member in brief.seats}
        if (brief.room, brief.material_sha256) != (self._room, sha256(self.material)):
            raise chair_fault("posted a brief for another room or other material")
        if self.chair in names or len(set(names.values())) < len(brief.seats):
            raise chair_fault("listed itself as a seat, or a seat twice")
        self._brief, self.brief_id, self.agenda = brief, id_, agenda(brief.rounds)
        self.names = names
        self.labels = {s: ascii_uppercase[n % 26] * (n // 26 + 1) for n, s in enumerate(names)}

    def _may_end(self, result: Result) -> bool:
        return self.can_be_stopped if result.stopped else self.stage is None

    def _open_turns(self) -> dict[str, Entry]:
        """The turns of the open stage, by id."""
        return {id_: entry for turns in self._turns.values() for id_, entry in turns.items()}

    def _flaw(self, stage: Stage, close: Close, time: datetime | None) -> str | None:
        made = self._open_turns()
        if not _distinct_among(close.posts, list(made)):
            raise chair_fault("closed a stage on a post that no seat made in it")
        if left_out := [turn.sender for id_, turn in made.items() if id_ not in close.posts]:
            return f"left out what {self.names[left_out[0]]} posted in {stage.name}"
        if time and self._opened and (awaited := self.awaited):
            seconds = (time - self._opened).total_seconds()
            if seconds < int(self.brief.stage_seconds):  # blocks tell whole seconds
                name = self.names[awaited[0]]
                return f"closed {stage.name} after {seconds:.0f} s, before {name} was due"
        return None

    def _close(self, stage: Stage, ids: Sequence[str]) -> None:
        made = self._open_turns()
        named, minutes = [made[id_] for id_ in ids], StageResult(stage)
        for seat in self.expected:
            turns = [entry.text for entry in named if entry.sender == seat]
            try:
                self._record_turn(minutes, seat, turns)
            except _Absent as why:
                minutes.absent[seat] = str(why)
            except ValidationError:
                minutes.absent[seat] = _MALFORMED
        self.minutes.append(minutes)
        self.record += named
        done, rest = self.agenda[: len(self.minutes)], self.agenda[len(self.minutes) :]
        if self.brief.version > 1 and rest and rest[0].is_discussion and self._all_agree(minutes):
            self.agreed_in = stage.name
            self.agenda = done + [later for later in rest if not later.is_discussion]

    def _record_turn(self, minutes: StageResult, seat: str, turns: list[str]) -> None:
        stage = minutes.stage
        if not turns:
            raise _Absent("did not reveal in time" if stage.revealed else "did not answer in time")
        if len(turns) > 1:
            raise _Absent("posted twice")
        minutes.turns[seat] = turn = Turn.model_validate_json(turns[0])
        if turn.excuse is not None:
            raise _Absent(f"could not answer: {turn.excuse}")
        if stage.seals and turn.commitment:
            minutes.commitments[seat] = turn.commitment
            return
        if stage.seals or turn.said is None:
            raise _Absent(_MALFORMED)
        if stage.revealed:
            opened = commit(self.brief_id, stage.name, seat, turn.salt or "", turn.said)
            if opened != self.minutes[-1].commitments[seat]:
                raise _Absent("revealed something other than what it sealed")
        said = stage.form.model_validate_json(turn.said)
        if objection := self.objection(seat, said):
            raise _Absent(objection)
        minutes.said[seat] = said

    def _all_agree(self, minutes: StageResult) -> bool:
        """Whether every seat spoke in this stage, and all chose or backed the same thing."""
        stances = [
            said.choice or said.backs if isinstance(said, Position) else None
            for said in map(minutes.said.get, self.labels)
        ]
        return None not in stances and len(set(stances)) == 1

    def _speakers(self) -> list[str]:
        spoken = self.positions
        return [label for seat, label in self.labels.items() if seat in spoken]


def _distinct_among(picked: Sequence[str], offered: Sequence[str]) -> bool:
    return len(set(picked) & set(offered)) == len(picked)


def chair_fault(what: str) -> BadData:
    return BadData(f"The chair {what}", code="bad_council", fix="Do not rely on this run")
