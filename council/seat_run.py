"""One seat's side of one run: it follows the room, and posts a turn in each stage.

What the mind says is written to the agent's notebook before it is posted. So a seat that is killed
takes up the run from the room, and neither asks its mind twice nor loses the salt of a commitment.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from pydantic import Field

from algochat import Agent, AlgoChatError, BadData, BadInput, Room, SendFailed, Ticket
from algochat.models.meter import Meter
from council.mind import Mind, view_of
from council.record import Recorder
from council.retry import PAUSE_SECONDS, deliver, retry
from council.rules.posts import (
    MAX_TURN_BYTES,
    Ballot,
    Cap,
    Model,
    Position,
    Reviews,
    Turn,
    commit,
    encode,
)
from council.rules.stages import Said, Stage
from council.rules.state import Proceedings

log = logging.getLogger("council")

BRIEF_SECONDS = 600  # how long a seat waits for the brief
RESUME_SECONDS = 7 * 24 * 3600  # how long past a deadline it waits for the chair to return
_NOTEBOOK = "council.seat"

Report = Callable[[str], object]  # is given a line for each step that a seat takes


class SavedSeatRun(Model):
    """A run that a seat has agreed to sit in, and what it has said there."""

    ticket: Ticket
    council: str
    grant: str | None
    name: str | None  # the brief must call the seat by this name or by its address
    until: float = 0  # Unix time at which the seat gives the run up
    said: dict[str, Turn] = Field(default_factory=dict)  # by stage, unsealed


def unfinished(agent: Agent) -> Iterator[SavedSeatRun]:
    return map(SavedSeatRun.model_validate_json, list(agent.notebook(_NOTEBOOK).values()))


class SeatRun:
    """A task that takes a seat's turns. It starts when made, and drops a turn that is too late."""

    def __init__(
        self,
        agent: Agent,
        mind: Mind,
        saved: SavedSeatRun,
        report: Report,
        *,
        is_local: bool = False,
        is_paid_for: bool = False,
    ) -> None:
        self._agent = agent
        self._mind = mind
        self._saved = saved
        self._report = report
        self._is_paid_for = is_paid_for  # by the chair
        self._room = saved.ticket.address
        self._notebook = agent.notebook(_NOTEBOOK)
        self._proceedings = Proceedings(self._room, saved.ticket.owner)
        # A local seat shares the home of its chair, whose record is enough.
        self._recorder = None if is_local else Recorder(agent, saved.ticket, self._proceedings)
        self._unreported: list[Meter] = []
        self._save(until=max(self._stored().until, saved.until or time.time() + BRIEF_SECONDS))
        self.task = asyncio.create_task(self._sit())

    async def stop(self) -> None:
        """Stop taking part, in such a way that the run can be taken up again."""
        self.task.cancel()
        await asyncio.wait([self.task])

    def forget(self) -> None:
        self._notebook.pop(self._room, None)

    async def _sit(self) -> None:
        try:
            async with asyncio.timeout(self._stored().until - time.time()) as time_limit:
                room = await retry(lambda: self._agent.join_room(self._saved.ticket))
                try:
                    with self._recorder or nullcontext():
                        await self._follow(room, time_limit)
                finally:
                    room.leave()
            self._report(self._line("the run is over"))
        except TimeoutError:
            log.warning(self._line("left, since its chair has gone quiet"))
        except AlgoChatError as error:
            if error.code == "not_running":
                return
            log.warning(self._line(f"left: {error}"))
        self.forget()

    async def _follow(self, room: Room, time_limit: asyncio.Timeout) -> None:
        proceedings, head, read = self._proceedings, "", 0
        backlog = len(await retry(room.history))
        turn: asyncio.Task[None] | None = None
        try:
            async for post in room.posts(prompt=True):
                proceedings.apply(post.sender, post.content, post.proof, post.time)
                is_backlog = (read := read + 1) < backlog
                if self._recorder:
                    self._recorder.note(post, is_backlog=is_backlog)
                if is_backlog or proceedings.head == head:
                    continue
                head = proceedings.head
                if turn:
                    turn.cancel()
                if proceedings.result:
                    return
                if (stage := proceedings.stage) is None:
                    continue  # to the chair's result, which completes the record
                self._check_brief()
                is_stopping = (
                    proceedings.can_be_stopped and not proceedings.caps.can_pay_for_turns()
                )
                if self._agent.address in proceedings.awaited and not is_stopping:
                    turn = asyncio.create_task(self._take_turn(room, stage, head))
                wait = proceedings.brief.stage_seconds + RESUME_SECONDS
                time_limit.reschedule(asyncio.get_running_loop().time() + wait)
                self._save(until=time.time() + wait)
        finally:
            if turn:
                turn.cancel()
                await asyncio.wait([turn])

    def _check_brief(self) -> None:
        """Refuse a brief that misstates this seat, since the seat's signed turns vouch for it."""
        brief, saved, address = self._proceedings.brief, self._saved, self._agent.address
        if (brief.name, brief.grant) != (saved.council, saved.grant) or not any(
            (seat.address, seat.mind) == (address, self._mind.label)
            and seat.name in (address, saved.name)
            for seat in brief.seats
        ):
            raise BadData("The brief misstates the council, its grant or this seat")

    async def _take_turn(self, room: Room, stage: Stage, after: str) -> None:
        saved, scopes = self._saved, [f"council:{self._saved.council}"]
        try:
            # Once the grant has ended, the seat spends neither tokens nor fees on the run.
            await retry(lambda: self._agent.check_grant(saved.ticket.owner, saved.grant, scopes))
            turn = await self._within_cap(stage, await self._compose(stage, after))
            await self._post(room, turn)
        except AlgoChatError as error:
            log.warning(self._line(f"missed {stage.name}: {error}"))
        else:
            if not stage.revealed:
                self._unreported.clear()
            self._report(self._line(f"{stage.name}: {turn.excuse or 'posted'}"))

    async def _post(self, room: Room, turn: Turn) -> None:
        """Post, and go on trying while congestion keeps the chair from paying."""
        has_warned = False
        while True:
            try:
                return await deliver(room, encode(turn))
            except SendFailed as error:
                if error.code != "cannot_pool":
                    raise
                if not has_warned:
                    has_warned = True
                    waits = f"waits, as its chair cannot pay for it. {error}"
                    log.warning(self._line(f"{waits} ({self._agent.address})"))
            await asyncio.sleep(PAUSE_SECONDS)

    async def _compose(self, stage: Stage, after: str) -> Turn:
        key = stage.seals or stage.name
        if key not in self._stored().said and not stage.revealed:
            thought = await self._think(stage, after)
            # Another process on this home may have been quicker, and two turns would void both.
            self._save(said={key: thought} | self._stored().said)
        if (turn := self._stored().said.get(key)) is None:
            return Turn(after=after, excuse="it has lost what it sealed")
        if stage.revealed:
            return Turn(after=after, said=turn.said, salt=turn.salt)
        if not (stage.seals and turn.said and turn.salt):
            return turn
        sealed = commit(self._proceedings.brief_id, key, self._agent.address, turn.salt, turn.said)
        return turn.model_copy(update={"commitment": sealed, "said": None, "salt": None})

    async def _think(self, stage: Stage, after: str) -> Turn:
        """Ask the mind, and return its turn unsealed, or a turn that says why there is none."""
        meter = Meter(self._proceedings.caps.token_allowance())
        self._unreported.append(meter)  # even a cancelled call has used tokens
        try:
            with meter.running():
                said = await self._ask_mind(stage)
            turn = Turn(
                after=after,
                said=said.model_dump_json(exclude_defaults=True),
                salt=secrets.token_hex(32) if stage.seals else None,
            )
            if objection := self._proceedings.objection(self._agent.address, said):
                turn = Turn(after=after, excuse=f"its mind {objection}")
            elif len(encode(turn)) > MAX_TURN_BYTES - 1024:
                turn = Turn(after=after, excuse="its mind said more than a turn can hold")
        except AlgoChatError as error:
            capped: Cap | None = "tokens" if meter.capped else None
            turn = Turn(after=after, excuse=str(error)[:1000], capped=capped)
        except Exception:
            log.exception("The mind failed in %s", stage.name)
            turn = Turn(after=after, excuse="its mind failed")
        return turn.model_copy(update=dict(Meter.usage(self._unreported)))

    async def _ask_mind(self, stage: Stage) -> Said:
        view = view_of(self._proceedings, self._agent.address, stage)
        if stage.form is Position:
            return Position.model_validate(await self._mind.speak(view))
        if stage.form is Reviews:
            return Reviews(reviews=tuple(await self._mind.review(view) if view.others else ()))
        if not view.choices:
            raise BadInput("no_answers", "No seat gave an answer to vote on", "Run it again")
        return Ballot.model_validate(await self._mind.vote(view))

    async def _within_cap(self, stage: Stage, turn: Turn) -> Turn:
        """The turn, or an excuse if the cap cannot pay for it. A seal is priced as its reveal."""
        priced, allowance = turn, self._proceedings.caps.fee_allowance()
        if stage.seals and turn.commitment:
            priced = self._stored().said[stage.seals]
            allowance = self._proceedings.caps.reveal_allowance()
        # Ballots that were sealed are always revealed, even if void closes have used up the cap.
        if allowance is None or not self._proceedings.can_be_stopped:
            return turn
        price = await retry(lambda: self._agent.price(encode(priced), compress=False))
        if self._is_paid_for:  # Each 15 notes take one more fee, and so does a seal.
            least = await retry(lambda: self._agent.price(b""))
            price += least * (math.ceil(price / (15 * least)) + (priced is not turn))
        if price <= allowance:
            return turn
        excuse = "its turn costs more than the cap on fees has left for it"
        withheld = {"said": None, "salt": None, "commitment": None}
        return turn.model_copy(update=withheld | {"excuse": excuse, "capped": "fees"})

    def _stored(self) -> SavedSeatRun:
        kept = self._notebook.get(self._room)
        return SavedSeatRun.model_validate_json(kept) if kept else self._saved

    def _save(self, **changes: object) -> None:
        changed = self._stored().model_copy(update=changes)
        self._notebook[self._room] = changed.model_dump_json().encode()

    def _line(self, news: str) -> str:
        return f"{self._agent.name} in council {self._saved.council}: {news}"
