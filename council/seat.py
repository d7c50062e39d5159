"""`Seat`, which lets an agent accept invitations from remote chairs and speak through a mind."""

import asyncio
import logging
from typing import Self

from algochat import Agent, AlgoChatError, Call, Grant, Ticket
from council.mind import Docket, Mind, check_mind
from council.rules.posts import VERSION, Count, Model, Name, Word
from council.seat_run import Report, SavedSeatRun, SeatRun, unfinished

log = logging.getLogger("council")

JOIN = "council.join"
MAX_RUNS = 256


# The argument and the result of the JOIN task. A docstring would become part of its schema.
class Invitation(Model):
    name: Name
    ticket: Ticket
    # The rest is for the mind's check, as in `Docket`.
    options: tuple[Word, ...]
    seats: Count
    characters: Count


class Acceptance(Model):
    mind: Word
    version: int = 1  # of the newest brief that the seat can read


class Seat:
    """While open, the agent joins any council for which the chair holds `council:<name>`.

    On entry it takes up the runs that it was sitting in when it last stopped. `report` is
    called with a line for each step that it takes, and by default logs it. Warnings are always
    logged.
    """

    def __init__(self, agent: Agent, mind: Mind) -> None:
        self.agent = agent
        self.mind = mind
        self.report: Report = log.info
        self._runs: dict[str, SeatRun] | None = None

    async def __aenter__(self) -> Self:
        self._runs = {}
        self.agent.task(scope="council:{name}", name=JOIN, repeatable=True)(self._join)
        for saved in unfinished(self.agent):
            self._sit(self._runs, saved)
        return self

    async def __aexit__(self, *_: object) -> None:
        seat_runs, self._runs = list((self._runs or {}).values()), None
        await asyncio.gather(*(seat_run.stop() for seat_run in seat_runs))

    async def _join(self, args: Invitation, call: Call) -> Acceptance:
        """Sit on a council."""
        if args.ticket.owner != call.caller:
            message = "The invitation is to someone else's room"
            raise call.failure("bad_council", message, "Have that room's owner send it")
        try:
            await check_mind(self.mind, Docket(args.options, args.seats, args.characters))
        except AlgoChatError as error:
            log.warning("%s declined council %s: %s", self.agent.name, args.name, error)
            raise call.failure(error.code, error.message, error.fix) from None
        card = await self.agent.card(self.agent.address)
        if (seat_runs := self._runs) is None:
            raise call.failure("seat_closed", "The seat has closed", "Ask its owner to open it")
        if len(seat_runs) >= MAX_RUNS:
            raise call.failure("busy", f"The seat is in {MAX_RUNS} runs", "Finish one of them")
        if args.ticket.address not in seat_runs:
            self.report(f"{self.agent.name} joins council {args.name} of {call.caller}")
            saved = SavedSeatRun(
                ticket=args.ticket,
                council=args.name,
                grant=str(call.grant) if call.grant else None,
                name=card.name if card else None,
            )
            self._sit(seat_runs, saved)
        return Acceptance(mind=self.mind.label, version=VERSION)

    def _sit(self, seat_runs: dict[str, SeatRun], saved: SavedSeatRun) -> None:
        room = saved.ticket.address
        sponsor = Grant.from_text(saved.grant).root if saved.grant else saved.ticket.owner
        with self.agent.on_behalf_of(sponsor):
            seat_runs[room] = SeatRun(self.agent, self.mind, saved, self.report)
        seat_runs[room].task.add_done_callback(lambda _: seat_runs.pop(room))
