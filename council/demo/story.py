"""The demo, step by step. Every agent has its own key, and they meet only on the chain.

With real consensus each send waits for two blocks, so all that can be sent together is.
"""

import asyncio
import secrets
import signal
from collections.abc import Awaitable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from algochat import Agent, Grant, Receipt, Refused, TaskFailed
from algochat.cli import Context, write_text
from council.chair import Council
from council.demo.network import open_network
from council.demo.plan import Plan
from council.demo.result import Closed, DemoResult, Refusal
from council.demo.worker import Push, Report, Written, add_tasks
from council.display import show_stage
from council.rules.outcome import Outcome
from council.seat import Seat

if TYPE_CHECKING:
    from council.demo.audience import Audience

T = TypeVar("T")

COUNCIL = "sign-off"
SKILL = "review"
REPORT = "reports/verdict.md"
STAGE_SECONDS = 1800  # a local model on a laptop is slow; a stage ends as soon as all have spoken


async def perform(plan: Plan, context: Context) -> DemoResult:
    async with AsyncExitStack() as stack:
        return await _tell(plan, context, stack, None)


async def perform_in_console(plan: Plan, context: Context) -> Closed:
    """The same story, with one step for the user to approve. Ctrl-C is its ordinary end."""
    from council.demo.audience import PAUSE_SECONDS, Audience, Paced

    minds = enumerate(plan.minds.items(), 1)
    plan = replace(plan, minds={name: Paced(mind, n * PAUSE_SECONDS) for n, (name, mind) in minds})
    if hasattr(signal, "SIGHUP") and (task := asyncio.current_task()):  # a window that is closed
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, task.cancel)
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            audience = Audience(context, stack)
            (await _tell(plan, context, stack, audience)).show(context)
            await audience.look_round()
    return Closed()


async def _tell(
    plan: Plan, context: Context, stack: AsyncExitStack, audience: "Audience | None"
) -> DemoResult:
    net = await stack.enter_async_context(open_network(context))
    run = f"demo {secrets.token_hex(8)}"  # tells this run's cards from others on the chain

    async def start(name: str) -> Agent:
        skills = [SKILL] if name in plan.minds else []
        agent = await net.new_agent(name, *skills, description=run)
        return await stack.enter_async_context(agent)

    where = "A localnet starts" if net.is_own else f"{net.chain.genesis.id} answers"
    _heading(context, f"1. {where}, and each agent publishes its keys")
    agents = await _together(map(start, ("person", "chair", *plan.minds, "delegate", "worker")))
    for agent in agents:
        context.say(f"  {agent.name:<10} {agent.address}")
    person, chair, *reviewers, delegate, worker = agents
    for reviewer in reviewers:
        reviewer.trust(chair.address)
        reviewer.trust_root(person.address)
        await stack.enter_async_context(Seat(reviewer, plan.minds[reviewer.name]))
    worker.trust_root(person.address)
    tasks_run = add_tasks(worker, net.folder / "workspace")
    if audience:
        for reviewer in reviewers:  # They are left out of the console's home, as others' agents.
            chair.trust(reviewer.address, reviewer.name)
        audience.require_approval(worker, person, f"write:{REPORT}")
        await audience.admit(net, person, [chair, delegate, worker])

    _heading(context, f'2. The chair finds agents with the skill "{SKILL}", and writes to them')
    found = {card.address for card in await chair.find(run, skill=SKILL)}
    seats = [reviewer.address for reviewer in reviewers if reviewer.address in found]
    greetings = await _together(_greet(chair, seat, plan, context) for seat in reviewers)
    # Others would find them after their keys are gone. On its own network, a console shows them.
    if not (audience and net.is_own):
        await _together(reviewer.publish(skills=[]) for reviewer in reviewers)

    _heading(context, "3. The person grants the chair limited scopes")
    grant = person.grant(
        chair.address, [f"council:{COUNCIL}", "write:reports"], expires="12h", hops=1
    )
    if audience:
        await person.send_grant(grant)  # so that the chair's home has it to show
    scopes = ", ".join(grant.scopes)
    context.say(f"{scopes}, for 12 hours, to be passed on once at most", indent=2)

    _heading(context, "4. The council debates")
    context.quote(plan.question)
    council = Council(
        chair,
        seats,
        name=COUNCIL,
        grant=grant,
        stage_seconds=STAGE_SECONDS,
        summariser=plan.summariser,
    )
    transcript = await council.decide(
        plan.question,
        options=plan.options,
        material=plan.material,
        rule=plan.rule,
        watch=partial(show_stage, context),
    )
    if plan.transcript:
        write_text(plan.transcript, transcript.to_json())
    outcome = transcript.outcome

    _heading(context, "5. The chair narrows its grant for a delegate, who calls on the worker")
    narrow = await _pass_grant_on(chair, delegate, grant, context)
    report, refused = await _call_worker(
        worker.address, delegate, narrow, outcome, context, audience
    )
    context.say(f"Tasks that the worker started: {', '.join(tasks_run) or 'none'}", indent=2)

    await _together(agent.idle() for agent in agents)
    spending = [agent.spending() for agent in agents]
    return DemoResult(
        verdict=outcome.verdict,
        dissent=outcome.dissent,
        refused=refused,
        tasks_run=tasks_run,
        report=report,
        transactions=sum(spent.transactions for spent in spending),
        fees_microalgos=sum(spent.microalgos for spent in spending),
        agents=len(agents),
        own_localnet=net.is_own,
        raw_note=await net.public_note(seats[0], greetings[0]),
        outcome=outcome,
        transcript=str(plan.transcript) if plan.transcript else None,
    )


async def _greet(chair: Agent, reviewer: Agent, plan: Plan, context: Context) -> Receipt:
    receipt = await chair.send(reviewer.address, "Can you sit on a council?")
    message = await reviewer.receive(timeout=30, sender=chair.address)
    await message.reply(f"Yes, as {plan.minds[reviewer.name].label}")
    reply = await chair.receive(timeout=30, sender=reviewer.address)
    context.say(f'to {reviewer.name}: "{message.text}" ', (f'"{reply.text}"', "italic"), indent=2)
    return receipt


async def _pass_grant_on(chair: Agent, delegate: Agent, grant: Grant, context: Context) -> Grant:
    delegate.trust(chair.address)
    sent = await chair.send(
        delegate.address, str(chair.grant(delegate.address, [f"write:{REPORT}"], parent=grant))
    )
    while (message := await delegate.receive(timeout=30)).txid != sent.txid:
        continue  # The user has written to it from the console.
    narrow = Grant.from_text(message.text)
    context.say(f"The delegate holds {', '.join(narrow.scopes)}", indent=2)
    return narrow


async def _call_worker(
    worker: str,
    delegate: Agent,
    grant: Grant,
    outcome: Outcome,
    context: Context,
    audience: "Audience | None",
) -> tuple[Written | None, list[Refusal]]:
    lines = [f"# Verdict: {outcome.verdict or 'no decision'}", outcome.summary]
    lines += [f"{vote.seat} wanted {vote.choice}: {vote.reason}" for vote in outcome.dissent]
    request = Report(path=REPORT, text="\n\n".join(lines))
    refused: list[Refusal] = []

    async def push() -> None:
        try:
            await delegate.ask(worker, "push", Push(branch="main"), grant=grant)
        except Refused as no:
            refused.append(Refusal("push", no.code, no.message, no.needed, no.held))

    async def write() -> Written | None:
        if not audience:
            written = await delegate.ask(worker, "write_report", request, grant=grant)
            return Written.model_validate(written)
        try:
            job = await delegate.start(worker, "write_report", request, grant=grant)
            audience.ask_to_answer(f"write:{REPORT}")
            return Written.model_validate(await job.result())
        except (Refused, TaskFailed) as no:  # denied, cancelled, revoked or never answered
            context.say(f"write:{REPORT} ", ("refused", "bold red"), f": {no.message}", indent=2)
            return None

    report, _ = await _together([write(), push()])
    if report:
        context.say(f"write:{REPORT} ", ("done", "bold green"), f", {report.bytes} bytes", indent=2)
    for refusal in refused:
        context.say("push:main ", ("refused", "bold red"), f": {refusal.reason}", indent=2)
    return report, refused


async def _together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, but no step is left running when a failure is raised."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _heading(context: Context, text: str) -> None:
    context.say()
    context.say((text, "bold cyan"))
