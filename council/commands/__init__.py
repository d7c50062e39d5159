"""The commands that this package adds to `algochat`, listed in `OPERATIONS` below.

`running.py` has the chair's, `looking.py` those for a home's record of runs, and `checking.py`
those for a transcript. Each imports what it needs when it runs, to keep start-up fast.
"""

from pathlib import Path
from typing import Annotated

from algochat.cli import Common, Group, Input, Operation, Result
from council.commands import checking, looking, running
from council.commands.mcp import MCP_TOOLS


async def demo(
    question: str | None = None,
    /,
    *,
    diff: Annotated[Path | None, Input] = None,
    model: str | None = None,
    transcript: Path | None = None,
    console: bool = False,
    context: Common,
) -> Result:
    """Watch agents find each other, debate a change and act under a person's grant.

    It runs on a localnet of its own, costs nothing and leaves nothing behind. With --network it
    runs on that localnet or private network, whose dispenser pays. It ignores ALGOCHAT_NETWORK.

    Args:
        question: With --model, any question to put instead.
        diff: A unified diff to review instead of the bundled one, or - for standard input.
        model: Seat this model, such as openai:gpt-6.1-sol, instead of the rule-based reviewers.
        transcript: Keep the council's transcript in this file.
        console: Watch it in a web page, approve one step there, and look round until Ctrl-C.
    """
    from algochat import BadInput
    from council.demo.plan import make_plan
    from council.demo.story import perform, perform_in_console

    if console and context.json:
        message = "With --console the demo talks to a person, and gives no JSON"
        raise BadInput("usage", message, "Leave out one of them")
    plan = await make_plan(question, diff, model, transcript)
    return await (perform_in_console if console else perform)(plan, context)


_RESULTS, _RUNS = "council.commands.results", "council.commands.runs"
OPERATIONS = (
    Operation("demo", demo, result="council.demo.result:DemoResult"),
    Group("council", "Put a question to several agents, and check what they decided."),
    Operation("council run", running.run, result=f"{_RESULTS}:Decided"),
    Operation("council resume", running.resume, result=f"{_RESULTS}:Decided"),
    Operation("council follow-up", running.follow_up, result=f"{_RESULTS}:Decided"),
    Operation("council list", looking.list_runs, result=f"{_RUNS}:Runs"),
    Operation("council show", looking.show, result=f"{_RUNS}:Shown"),
    Operation("council forget", looking.forget, result=f"{_RUNS}:Forgotten"),
    Operation("cost council", running.cost, result=f"{_RESULTS}:Priced"),
    Operation("council verify", checking.verify, result=f"{_RESULTS}:Verified"),
    Operation("council report", checking.report, result=f"{_RESULTS}:Reported"),
    Operation("council attest", checking.attest, result=f"{_RESULTS}:Attested"),
    MCP_TOOLS,
)
