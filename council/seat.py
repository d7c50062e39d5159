"""Puts a mind behind an agent, and sits on the councils that a grant allows."""

import asyncio
import logging
from typing import Self

from algochat import Agent, AlgoChatError, Call, Grant, Ticket
from council.mind import Docket, Mind
from council.posts import VERSION, Count, Model, Name, Word
from council.sitting import Sitting, Summons, unfinished

log = logging.getLogger("council")

JOIN = "council.join"
MAX_SITTINGS = 256


class Invitation(Model):
    name: Name
    ticket: Ticket
    # For the mind's check. A version 1 chair sends none of these.
    options: tuple[Word, ...] = ()
    seats: Count = 0
    characters: Count = 0


class Acceptance(Model):
    mind: Word
    version: int = 1  # of the newest brief that the seat can read


class Seat:
    """While open, the agent joins any council for which the chair holds `council:<name>`.

    On entry it takes up the runs that it was sitting in when it last stopped.
    """

    def __init__(self, agent: Agent, mind: Mind) -> None:
        self.agent = agent
        self.mind = mind
        self._sittings: dict[str, Sitting] | None = None

    async def __aenter__(self) -> Self:
        self._sittings = {}
        self.agent.task(scope="council:{name}", name=JOIN, repeatable=True)(self._join)
        for summons in unfinished(self.agent):
            self._sit(self._sittings, summons)
        return self

    async def __aexit__(self, *_: object) -> None:
        sittings, self._sittings = list((self._sittings or {}).values()), None
        await asyncio.gather(*(sitting.stop() for sitting in sittings))

    async def _join(self, args: Invitation, call: Call) -> Acceptance:
        """Sit on a council."""
        if args.ticket.owner != call.caller:
            message = "The invitation is to someone else's room"
            raise call.failure("bad_council", message, "Have that room's owner send it")
        if args.seats and (check := getattr(self.mind, "check", None)):
            try:
                await check(Docket(args.options, args.seats, args.characters))
            except AlgoChatError as error:
                log.warning("%s declined council %s: %s", self.agent.name, args.name, error)
                raise call.failure(error.code, error.message, error.fix) from None
        card = await self.agent.card(self.agent.address)
        if (sittings := self._sittings) is None:
            raise call.failure("seat_closed", "The seat has closed", "Ask its owner to open it")
        if len(sittings) >= MAX_SITTINGS:
            raise call.failure("busy", f"The seat is in {MAX_SITTINGS} runs", "Finish one of them")
        if args.ticket.address not in sittings:
            log.info("%s joins council %s of %s", self.agent.name, args.name, call.caller)
            summons = Summons(
                ticket=args.ticket,
                council=args.name,
                grant=str(call.grant) if call.grant else None,
                name=card.name if card else None,
            )
            self._sit(sittings, summons)
        return Acceptance(mind=self.mind.label, version=VERSION)

    def _sit(self, sittings: dict[str, Sitting], summons: Summons) -> None:
        room = summons.ticket.address
        sponsor = Grant.from_text(summons.grant).root if summons.grant else summons.ticket.owner
        with self.agent.on_behalf_of(sponsor):
            sittings[room] = Sitting(self.agent, self.mind, summons)
        sittings[room].task.add_done_callback(lambda _: sittings.pop(room))
