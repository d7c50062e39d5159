"""`Council`, through which a chair begins, resumes, follows up and prices runs."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from algochat import Agent, BadInput, Grant, parse_amount
from council.chair_room import ChairRoom, Watch
from council.chair_run import ChairRun, Summariser
from council.members import LocalSeat, RemoteSeat, check_present, find_members
from council.rules.posts import (
    MAX_HISTORY,
    MAX_POST_BYTES,
    Member,
    Precedent,
    Rule,
    Stance,
    Terms,
    build,
)
from council.rules.price import SPEECH_BYTES, Quote
from council.rules.stages import Plan
from council.rules.state import Proceedings
from council.run_store import RunStore
from council.transcript import Transcript

MAX_MATERIAL_BYTES = MAX_POST_BYTES
_MAX_TERMS_BYTES = MAX_POST_BYTES - 128 * 1024  # leaves room for the seats and the grant


class Council:
    """Seats that `chair` can put questions to. A seat given as text is an address or a contact.

    Remote seats sit under a grant of `council:<name>`: `grant`, or one that the chair holds.
    docs/councils.md describes the options.
    """

    def __init__(
        self,
        chair: Agent,
        seats: Iterable[str | LocalSeat | RemoteSeat],
        *,
        name: str,
        grant: Grant | str | None = None,
        rounds: int = 1,
        stage_seconds: float = 300,
        summariser: Summariser | None = None,
        threshold: Fraction | str | None = None,
        quorum: int | None = None,
        self_votes: bool = True,
        max_tokens: int | None = None,
        max_fees: str | None = None,
    ) -> None:
        self._chair = chair
        self._name = name
        self._seats = [RemoteSeat(seat) if isinstance(seat, str) else seat for seat in seats]
        self._grant = Grant.from_text(grant) if isinstance(grant, str) else grant
        self._summariser = summariser
        self._terms = {
            "name": name,
            "rounds": rounds,
            "stage_seconds": stage_seconds,
            "threshold": None if threshold is None else parse_share(threshold),
            "quorum": quorum,
            "self_votes": self_votes,
            "max_tokens": max_tokens,
            "max_microalgos": None if max_fees is None else parse_amount(max_fees),
        }

    async def decide(
        self,
        question: str,
        *,
        options: Sequence[str] = (),
        material: str = "",
        rule: Rule | None = None,
        watch: Watch | None = None,
        progress: Watch | None = None,
    ) -> Transcript:
        """Hold one run, and return its transcript, which has the `outcome`.

        With no `options` the seats answer freely and rank the answers. The rule is by default
        majority among options, and Borda among answers. `watch` is called after each stage, and
        `progress` after each post.
        """
        plan = await self._plan(question, options, material, rule)
        return await self._chair_run(plan).begin(watch, progress)

    async def follow_up(
        self,
        question: str,
        *,
        after: Transcript | str | None = None,
        options: Sequence[str] | None = None,
        material: str | None = None,
        rule: Rule | None = None,
        watch: Watch | None = None,
        progress: Watch | None = None,
    ) -> Transcript:
        """Ask the seats of an earlier run again, showing them its history.

        `after` is that run's transcript or id, and by default this council's last. What is left
        out stays as it was.
        """
        if not isinstance(after, Transcript):
            after = await self._read_back(after)
        earlier, brief = after.proceedings, after.proceedings.brief
        if (earlier.chair, brief.name) != (self._chair.address, self._name):
            message = "That run was another council's, or another chair's"
            raise BadInput("bad_council", message, "Follow up as the agent that ran it")
        if len(brief.history) >= MAX_HISTORY:
            message = f"A council remembers {MAX_HISTORY} runs, and would have to forget one"
            raise BadInput("too_large", message, "Start a new run, with what matters as material")
        options = brief.options if options is None else options
        await check_present(self._chair, self._name, self._seats, brief.seats)
        if rule is None and brief.rule != _default_rule(brief.options):
            rule = brief.rule if options or brief.rule != "median" else None
        plan = await self._plan(
            question,
            options,
            earlier.material if material is None else material,
            rule,
            brief.seats,
            history=(*brief.history, _precedent(earlier)),
            follows=earlier.brief_id,
        )
        return await self._chair_run(plan).begin(watch, progress)

    async def resume(
        self, run: str | None = None, *, watch: Watch | None = None, progress: Watch | None = None
    ) -> Transcript:
        """Go on with a run that was cut off: the one with this id, or else the newest.

        A run that is over gives its transcript again, at no cost, but only by its id. Otherwise
        an earlier question's verdict could pass for that of a run that never began.
        """
        kept = RunStore(self._chair, self._name).find(run, finished=False)
        if kept.plan is None and run is None:
            fix = f"Start one. For the last run's transcript, resume it by its id, {kept.id}"
            raise BadInput("no_run", f"No run of the council {self._name} was cut off", fix)
        if kept.plan is None:
            return await self._read_back(kept.id)
        return await self._chair_run(kept.plan).resume(kept, watch, progress)

    async def price(
        self,
        question: str = "?",
        *,
        options: Sequence[str] = (),
        material: str = "",
        rule: Rule | None = None,
        speech_bytes: int = SPEECH_BYTES,
    ) -> Quote:
        """The fees of `decide`, at the node's present rates. It pays none, and calls no mind."""
        plan = await self._plan(question, options, material, rule)
        return await self._chair_run(plan).quote(speech_bytes)

    def _chair_run(self, plan: Plan) -> ChairRun:
        local = [seat for seat in self._seats if isinstance(seat, LocalSeat)]
        return ChairRun(self._chair, plan, local, self._summariser)

    async def _plan(
        self,
        question: str,
        options: Sequence[str],
        material: str,
        rule: Rule | None,
        members: tuple[Member, ...] = (),
        **lineage: object,
    ) -> Plan:
        """Check the terms and look up the seats, paying nothing. Raises BadInput."""
        if isinstance(options, str):
            raise BadInput("bad_council", "Options are a list", 'Pass one such as ["yes", "no"]')
        rule = rule or _default_rule(options)
        asked = {"question": question.strip(), "options": options, "rule": rule}
        terms = build(Terms, **self._terms, **asked, **lineage)
        _check_size("material", material, MAX_MATERIAL_BYTES)
        _check_size("question with its history", terms.model_dump_json(), _MAX_TERMS_BYTES)
        members = members or await find_members(self._chair, self._name, self._seats)
        if (terms.quorum or 0) > len(members):
            message = f"A quorum of {terms.quorum} cannot be met by {len(members)} seats"
            raise BadInput("bad_council", message, "Lower it, or add seats")
        if not terms.self_votes and len(members) == 2:
            message = "Without self_votes, two seats can only vote for each other, which is a tie"
            raise BadInput("bad_council", message, "Add a seat, or allow self_votes")
        scope = f"council:{terms.name}"
        grants = [self._grant] if self._grant else self._chair.grants(covering=scope)
        grant = next(map(str, grants), None)
        return Plan(terms=terms, material=material, members=members, grant=grant)

    async def _read_back(self, run: str | None) -> Transcript:
        kept = RunStore(self._chair, self._name).find(run, finished=True)
        if kept.plan:
            message = f"The run {kept.id} is not over"
            raise BadInput("no_run", message, "Finish it with `algochat council resume`")
        room = await self._chair.join_room(kept.ticket)
        try:
            await (chair_room := ChairRoom(room, None, None)).catch_up()
        finally:
            room.leave()
        return Transcript.of(kept.ticket, chair_room.proceedings)


def parse_share(share: Fraction | str | float) -> str:
    """Read "3/4", "75%" or 0.75 as the exact fraction that a brief states. Raises BadInput."""
    text = str(share).replace(" ", "")
    try:
        if "e" in text.lower():  # Fraction would compute a huge exponent
            raise ValueError
        value = Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        message = "A threshold is a share of the seats"
        raise BadInput("bad_council", message, 'Write it like "2/3" or "75%"') from None
    return f"{value.numerator}/{value.denominator}"


def _default_rule(options: Sequence[str]) -> Rule:
    return "majority" if options else "borda"


def _check_size(what: str, text: str, limit: int) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise BadInput("bad_content", f"The {what} is not valid Unicode", "Correct it") from None
    if size > limit:
        message = f"The {what} takes {size:,} bytes; the limit is {limit:,}"
        raise BadInput("too_large", message, "Put it to the council in parts")


def _precedent(run: Proceedings) -> Precedent:
    votes = tuple(
        Stance(label=run.labels[seat], choice=ballot.ranking[0], reason=ballot.reason)
        for seat, ballot in run.ballots.items()
    )
    return Precedent(question=run.brief.question, verdict=run.verdict(), votes=votes)
