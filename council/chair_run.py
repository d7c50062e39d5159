"""The chair's side of one run, from the checks that cost nothing to the result.

A new run creates its room, and a resumed run joins it again. From there the code is the same: each
step looks at what the room already holds, and does what is missing.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Protocol

from pydantic import ValidationError

from algochat import (
    Agent,
    AlgoChatError,
    BadData,
    BadInput,
    Grant,
    Refused,
    Room,
    SendFailed,
    format_amount,
    verify_grant,
)
from algochat.models.meter import Meter
from council.chair_room import ChairRoom, Watch
from council.members import LocalSeat, all_or_none, local_agent
from council.mind import Docket, Mind, check_mind
from council.record import Recorder
from council.retry import retry
from council.rules.caps import ID_MICROALGOS
from council.rules.outcome import Outcome, conclude
from council.rules.posts import VERSION, Brief, Member, Result, Summary, encode, sha256
from council.rules.price import SPEECH_BYTES, Quote, quote
from council.rules.stages import Plan, agenda
from council.rules.state import Proceedings
from council.run_store import RunStore, SavedRun
from council.seat import JOIN, Acceptance, Invitation
from council.seat_run import SavedSeatRun, SeatRun
from council.transcript import Transcript

log = logging.getLogger("council")

JOIN_SECONDS = 120
SUMMARISER = "the summariser"  # its name in errors that list the seats


class Summariser(Protocol):
    """Writes a summary of an outcome in prose. ModelMind and CommandMind can."""

    @property
    def label(self) -> str: ...
    async def summarise(self, outcome: Outcome) -> str: ...


class ChairRun:
    """Checks the seats of one run, invites them, and holds each stage."""

    def __init__(
        self, chair: Agent, plan: Plan, local: Sequence[LocalSeat], summariser: Summariser | None
    ) -> None:
        self._chair = chair
        self._plan = plan
        self._terms = terms = plan.terms
        self._summariser = summariser
        self._store = RunStore(chair, terms.name)
        seated = {member.address for member in plan.members}
        agents = ((local_agent(chair, terms.name, seat), seat) for seat in local)
        self._local = {
            agent.address: (agent, seat.mind) for agent, seat in agents if agent.address in seated
        }
        self._minds = {address: mind.label for address, (_, mind) in self._local.items()}
        self._unfunded: list[Agent] = []  # the local seats for which the chair pays
        history = sum(len(earlier.model_dump_json()) for earlier in terms.history)
        characters = len(terms.question) + len(plan.material) + history
        self._docket = Docket(terms.options, len(seated), characters, plan.material)

    async def quote(self, speech_bytes: int = SPEECH_BYTES) -> Quote:
        remote = len(self._plan.members) - len(self._local)
        material = self._plan.material
        material_fee = await self._chair.price(material, compress=True) if material else 0
        fee = partial(self._chair.price, compress=False)
        return await quote(self._plan, remote, speech_bytes, material_fee, fee)

    async def begin(self, watch: Watch | None, progress: Watch | None) -> Transcript:
        async with AsyncExitStack() as stack:
            await self._check_grant()
            await self._check_minds(stack, self._summariser)
            await self._pay_for_seats(stack)
            await self._check_money()
            self._warn_of_expiry()
            spent = self._chair.spending().microalgos
            members = [member.address for member in self._plan.members]
            room = await self._chair.create_room(members, invite=False)
            run = self._store.keep(SavedRun(ticket=room.ticket, plan=self._plan, minds=self._minds))
            return await self._hold(stack, run, ChairRoom(room, watch, progress), spent)

    async def resume(
        self, run: SavedRun, watch: Watch | None, progress: Watch | None
    ) -> Transcript:
        for member in self._plan.members:
            if (was := run.minds.get(member.address)) != self._minds.get(member.address):
                message = f"The seat {member.name} is not what it was when the run began ({was})"
                raise BadInput("bad_council", message, "Put it back, or start a new run")
        async with AsyncExitStack() as stack:
            await self._check_minds(stack, None)  # a summary is not worth losing a run for
            await self._pay_for_seats(stack)
            spent = self._chair.spending().microalgos
            room = await self._chair.join_room(run.ticket)
            return await self._hold(stack, run, ChairRoom(room, watch, progress), spent)

    # Before any fee

    async def _check_grant(self) -> None:
        """Raises Refused unless a seat that trusts the grant's root would sit now."""
        if self._plan.grant is None:
            return
        grant, scopes = Grant.from_text(self._plan.grant), [f"council:{self._terms.name}"]
        for member in self._plan.members:
            verify_grant(grant, scopes, at=datetime.now(UTC), receiver=member.address)
        await self._chair.check_grant(self._chair.address, grant, scopes, root=grant.root)

    def _warn_of_expiry(self) -> None:
        """Warn if the grant may expire mid-run. Most runs end early, so this does not refuse."""
        longest = timedelta(seconds=len(agenda(self._terms.rounds)) * self._terms.stage_seconds)
        grant = self._plan.grant
        if grant and (left := Grant.from_text(grant).expires - datetime.now(UTC)) < longest:
            line = "The grant ends in %d minutes, which will stop the run if it is not over by then"
            log.warning(line, left.total_seconds() // 60)

    async def _check_minds(self, stack: AsyncExitStack, summariser: Summariser | None) -> None:
        """Start the local seats' agents, and have each mind say whether it will sit."""
        checks = {
            member.name: self._start_local(stack, member)
            for member in self._plan.members
            if member.address in self._local
        }
        if summariser:
            docket = Docket(self._terms.options, self._docket.seats, len(self._terms.question))
            checks[SUMMARISER] = check_mind(summariser, docket)
        await all_or_none(checks)

    async def _start_local(self, stack: AsyncExitStack, member: Member) -> None:
        agent, mind = self._local[member.address]
        await check_mind(mind, self._docket)
        grant = self._plan.grant
        agent.trust_root(Grant.from_text(grant).root if grant else self._chair.address)
        await stack.enter_async_context(agent)

    async def _pay_for_seats(self, stack: AsyncExitStack) -> None:
        """Have the chair pay, for this run, for each local seat that could not afford it."""
        if agents := [agent for agent, _ in self._local.values()]:
            needed = (await self.quote()).seat_microalgos
            balances = await asyncio.gather(*(agent.account.balance() for agent in agents))
            for agent, balance in zip(agents, balances, strict=True):
                if balance.spendable_microalgos < needed:
                    self._unfunded.append(agent)
                    stack.enter_context(self._chair.account.paying_for(agent.account))

    async def _price_pooling(self, price: Quote) -> int:
        """What the chair pays for each seat that has no funds. Raises SendFailed if it cannot."""
        try:
            return await self._chair.account.price_for_others(price.seat_microalgos, price.stages)
        except SendFailed as error:
            if error.code != "cannot_pool":
                raise
            names = ", ".join(agent.name for agent in self._unfunded)
            addresses = ", ".join(agent.address for agent in self._unfunded)
            each = format_amount(price.seat_microalgos)
            message = f"The chair cannot pay for {names}. {error.message}"
            fix = f"Wait for that to pass, or give each of these {each} to spend: {addresses}"
            raise SendFailed("cannot_pool", message, fix) from None

    async def _check_money(self) -> None:
        price, cap = await self.quote(), self._terms.max_microalgos
        pooled = len(self._unfunded) * await self._price_pooling(price) if self._unfunded else 0
        # Caps keeps a margin for each of the last two closes, and rounds the seats' shares down.
        least = price.least_microalgos + 3 * ID_MICROALGOS * price.seats
        if pooled:  # Each such post takes one more fee, and the seats' shares are equal.
            least += price.seats * len(agenda(0)) * await self._chair.price(b"")
        if cap is not None and cap < least:
            needed = format_amount(least)
            message = f"The cap on fees is {format_amount(cap)}, and it must be at least {needed}"
            raise BadInput("over_cap", message, "Raise max_fees, or use fewer seats")
        await self._chair.afford(price.chair_microalgos + pooled)
        funded = (agent for agent, _ in self._local.values() if agent not in self._unfunded)
        await all_or_none({agent.name: agent.afford(price.seat_microalgos) for agent in funded})

    # In the room

    async def _hold(
        self, stack: AsyncExitStack, run: SavedRun, chair_room: ChairRoom, spent: int
    ) -> Transcript:
        room, proceedings = chair_room.room, chair_room.proceedings
        stack.callback(room.leave)
        chair_room.recorder = stack.enter_context(Recorder(self._chair, room.ticket, proceedings))
        await chair_room.catch_up()
        if not proceedings.brief_id:
            brief = await self._invite_all(run, spent)
            if proceedings.material != self._plan.material:
                await chair_room.post_material(self._plan.material)
            await chair_room.announce(brief)
        seat_runs = [self._start_seat(stack, room, *local) for local in self._local.values()]
        stopped = None
        while proceedings.stage and not stopped:
            stopped = await self._reason_to_stop(proceedings) or await chair_room.hold_stage()
        if not proceedings.result:
            result = run.result or await self._result(proceedings, stopped)
            if not stopped:
                self._store.keep(run, result=result)
            await chair_room.announce(result)
        self._store.keep(run, plan=None, result=None)
        for seat_run in seat_runs:
            await seat_run.stop()
            seat_run.forget()
        return Transcript.of(room.ticket, proceedings)

    async def _invite_all(self, run: SavedRun, spent: int) -> Brief:
        """Have every remote seat accept. `spent` is what the chair had spent before the run."""
        plan, price = self._plan, await self.quote()
        try:
            seats = await all_or_none({m.name: self._invite(run, m) for m in plan.members})
        except AlgoChatError:
            self._store.drop(run)
            raise
        acceptances = (len(seats) - len(self._local)) * await self._chair.price(b"")
        # This may include unrelated spending by the chair, so the brief states at most the quote.
        setup = self._chair.spending().microalgos - spent + acceptances
        return Brief(
            **dict(self._terms),
            room=run.ticket.address,
            material_sha256=sha256(plan.material),
            seats=tuple(seats.values()),
            grant=plan.grant,
            time=int(time.time()),
            other_microalgos=min(max(setup, 0), price.setup_microalgos),
        )

    async def _invite(self, run: SavedRun, member: Member) -> Member:
        if member.address in self._local:
            return member.model_copy(update={"mind": self._minds[member.address]})
        docket = self._docket
        invitation = Invitation(
            name=self._terms.name,
            ticket=run.ticket,
            options=docket.options,
            seats=docket.seats,
            characters=docket.characters,
        )
        answer = await self._chair.ask(
            member.address, JOIN, invitation, grant=self._plan.grant, timeout=JOIN_SECONDS
        )
        try:
            acceptance = Acceptance.model_validate(answer)
        except ValidationError:
            raise BadData("Its acceptance is malformed", fix="Leave it out") from None
        if acceptance.version < VERSION:
            raise Refused("old_seat", "It runs an earlier release", "Have its owner upgrade it")
        return member.model_copy(update={"mind": acceptance.mind})

    def _start_seat(self, stack: AsyncExitStack, room: Room, agent: Agent, mind: Mind) -> SeatRun:
        """Start a local seat's side of the run. It is handed the ticket, and not invited."""
        saved = SavedSeatRun(
            ticket=room.ticket, council=self._terms.name, grant=self._plan.grant, name=agent.name
        )
        is_paid_for = agent in self._unfunded
        seat_run = SeatRun(agent, mind, saved, log.info, is_local=True, is_paid_for=is_paid_for)
        stack.push_async_callback(seat_run.stop)
        return seat_run

    async def _reason_to_stop(self, proceedings: Proceedings) -> str | None:
        """Why the run must stop, if its grant has ended. The seats would no longer answer."""
        if proceedings.can_be_stopped:
            try:
                async with asyncio.timeout(self._terms.stage_seconds):
                    await retry(self._check_grant)
            except TimeoutError:
                pass  # the node is down, and each seat makes this check for itself
            except Refused as refusal:
                return f"its grant has ended ({refusal.message})"
        return None

    async def _result(self, proceedings: Proceedings, stopped: str | None) -> Result:
        outcome, cap = conclude(proceedings), self._terms.max_tokens
        meter = Meter(None if cap is None else cap - proceedings.tokens)
        summary = None
        if self._summariser and outcome.votes:
            with meter.running():
                summary = await self._summarise(self._summariser, outcome)
        result = Result(
            after=proceedings.head,
            verdict=outcome.verdict,
            summary=summary,
            stopped=stopped,
            other_microalgos=proceedings.caps.unrecorded_microalgos(),
            **dict(Meter.usage([meter])),
        )
        if summary and (max_fees := self._terms.max_microalgos):
            fee = await self._chair.price(encode(result), compress=False)
            if proceedings.microalgos + fee > max_fees:
                log.warning("No written summary: it does not fit under the cap on fees")
                return result.model_copy(update={"summary": None})
        return result

    async def _summarise(self, summariser: Summariser, outcome: Outcome) -> Summary | None:
        try:
            async with asyncio.timeout(self._terms.stage_seconds):
                return Summary(text=await summariser.summarise(outcome), by=summariser.label)
        except Exception as error:  # noqa: BLE001  the tally and the dissent do not need it
            why = error if isinstance(error, AlgoChatError) else type(error).__name__
            log.warning("No written summary: %s", why)
            return None
