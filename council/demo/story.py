"""The demo, step by step. Every agent has its own key, and they meet only on the chain."""

import base64
from contextlib import AsyncExitStack
from functools import partial

import aiohttp

from algochat import Agent, Grant, Identity, Receipt, Refused
from algochat.cli import Context, write_text
from council.chair import Council
from council.demo.plan import Plan
from council.demo.result import DemoResult, Note, Refusal
from council.demo.worker import Push, Report, Written, add_tasks
from council.display import show_stage
from council.rules.outcome import Outcome
from council.seat import Seat
from localnet import Localnet

COUNCIL = "sign-off"
SKILL = "review"
REPORT = "reports/verdict.md"
STAGE_SECONDS = 1800  # a local model on a laptop is slow; a stage ends as soon as all have spoken


async def perform(plan: Plan, context: Context) -> DemoResult:
    async with AsyncExitStack() as stack:
        net = await stack.enter_async_context(Localnet())
        agents: list[Agent] = []

        async def start(name: str, *skills: str) -> Agent:
            # Everything is given, so that the user's own keys, home and budget stay out of it.
            agent = Agent(
                name,
                network=net,
                identity=Identity.generate(),
                home=net.state_dir,
                skills=skills,
                budget="100 ALGO",
            )
            agents.append(await stack.enter_async_context(agent))
            context.say(f"  {name:<10} {agent.address}")
            return agent

        _heading(context, "1. A localnet starts, and each agent publishes its keys")
        person, chair = await start("person"), await start("chair")
        reviewers = [await start(name, SKILL) for name in plan.minds]
        delegate, worker = await start("delegate"), await start("worker")
        for reviewer in reviewers:
            reviewer.trust(chair.address)
            reviewer.trust_root(person.address)
            await stack.enter_async_context(Seat(reviewer, plan.minds[reviewer.name]))
        worker.trust_root(person.address)
        tasks_run = add_tasks(worker, net.state_dir / "workspace")

        _heading(context, f'2. The chair finds agents with the skill "{SKILL}", and writes to them')
        seats, greeting = await _greet(chair, reviewers, plan, context)

        _heading(context, "3. The person grants the chair limited scopes")
        grant = person.grant(
            chair.address, [f"council:{COUNCIL}", "write:reports"], expires="12h", hops=1
        )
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
        report, refused = await _call_worker(worker.address, delegate, narrow, outcome, context)
        context.say(f"Tasks that the worker started: {', '.join(tasks_run)}", indent=2)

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
            raw_note=await _read_public_note(net, greeting.txid),
            outcome=outcome,
            transcript=str(plan.transcript) if plan.transcript else None,
        )


async def _greet(
    chair: Agent, reviewers: list[Agent], plan: Plan, context: Context
) -> tuple[list[str], Receipt]:
    by_address = {reviewer.address: reviewer for reviewer in reviewers}
    cards = (await chair.find(skill=SKILL))[::-1]
    for card in cards:
        receipt = await chair.send(card.address, "Can you sit on a council?")
        message = await by_address[card.address].receive(timeout=30)
        await message.reply(f"Yes, as {plan.minds[card.name].label}")
        reply = await chair.receive(timeout=30)
        context.say(f'to {card.name}: "{message.text}" ', (f'"{reply.text}"', "italic"), indent=2)
    return [card.address for card in cards], receipt


async def _pass_grant_on(chair: Agent, delegate: Agent, grant: Grant, context: Context) -> Grant:
    delegate.trust(chair.address)
    await chair.send(
        delegate.address, str(chair.grant(delegate.address, [f"write:{REPORT}"], parent=grant))
    )
    narrow = Grant.from_text((await delegate.receive(timeout=30)).text)
    context.say(f"The delegate holds {', '.join(narrow.scopes)}", indent=2)
    return narrow


async def _call_worker(
    worker: str, delegate: Agent, grant: Grant, outcome: Outcome, context: Context
) -> tuple[Written, list[Refusal]]:
    lines = [f"# Verdict: {outcome.verdict or 'no decision'}", outcome.summary]
    lines += [f"{vote.seat} wanted {vote.choice}: {vote.reason}" for vote in outcome.dissent]
    request = Report(path=REPORT, text="\n\n".join(lines))
    report = Written.model_validate(
        await delegate.ask(worker, "write_report", request, grant=grant)
    )
    context.say(f"write:{REPORT} ", ("done", "bold green"), f", {report.bytes} bytes", indent=2)
    try:
        await delegate.ask(worker, "push", Push(branch="main"), grant=grant)
    except Refused as no:
        context.say("push:main ", ("refused", "bold red"), f": {no.message}", indent=2)
        return report, [Refusal("push", no.code, no.message, no.needed, no.held)]
    return report, []


async def _read_public_note(net: Localnet, txid: str) -> Note:
    url, token = f"{net.indexer_url}/v2/transactions/{txid}", {"X-Indexer-API-Token": net.token}
    async with aiohttp.request("GET", url, headers=token, raise_for_status=True) as response:
        txn = (await response.json())["transaction"]
    return Note(
        txid,
        txn["sender"],
        txn["payment-transaction"]["receiver"],
        base64.b64decode(txn["note"]).hex(),
    )


def _heading(context: Context, text: str) -> None:
    context.say()
    context.say((text, "bold cyan"))
