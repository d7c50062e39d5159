"""Commands for having other agents run their tasks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from algochat.cli import timed
from algochat.cli.asking import Started, parse_arguments
from algochat.cli.attachments import attached, check_folder
from algochat.cli.context import Common, Context, File, Seconds, SecondsOrNone, Text
from algochat.cli.job_views import Answered
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput
from algochat.units import format_amount

_NOT_ASKED = "so the request was not sent, and nothing was paid for it"


@dataclass(frozen=True)
class Described:  # A task of another agent, with what it needs or costs.
    name: str
    description: str
    scopes: tuple[str, ...]
    contacts: bool
    public: bool
    price_microalgos: int  # with the reply's fees
    free_per_day: int
    arguments: dict[str, Any]  # a JSON Schema
    result: dict[str, Any]

    @property
    def terms(self) -> str:
        if not self.public:
            return "for contacts" if self.contacts else f"needs {', '.join(self.scopes)}"
        prices = [format_amount(self.price_microalgos)] if self.price_microalgos else []
        prices += [f"free {self.free_per_day:,} times a day"] if self.free_per_day else []
        return f"for anyone, {' or '.join(prices)}"


@dataclass(frozen=True)
class Tasks:  # The tasks that another agent has shown.
    tasks: list[Described]

    def show(self, context: Context) -> None:
        for task in self.tasks:
            fields = task.arguments.get("properties")
            names = ", ".join(fields) if isinstance(fields, dict) else ""
            context.say((task.name, "bold"), f"({names}) ", (task.terms, "dim"))
            if task.description:
                context.quote(task.description)
        if not self.tasks:
            context.say("No tasks.")


async def ask(
    to: str,
    task: str,
    arguments: Text = None,
    /,
    *,
    file: File = None,
    attach: tuple[str, ...] = (),
    save: Path | None = None,
    grant: str | None = None,
    timeout: Seconds = 60,
    max_price: str | None = None,
    pass_on: tuple[str, ...] = (),
    start_within: SecondsOrNone = None,
    no_wait: bool = False,
    until_approval: bool = False,
    allowance: Annotated[Any, Parameter(parse=False)] = None,  # the MCP server's Allowance
    context: Common,
) -> Answered | Started:
    """Have another agent run a task as a job, follow it, and give its result.

    The job goes on after a timeout, and after a question that nobody is at a terminal to answer.

    Args:
        to: An address, a contact, or another agent of this home.
        task: The task's name, as `task list` shows it.
        arguments: A JSON object, or - for standard input.
        file: A file that holds that object.
        attach: NAME=PATH gives a file as an argument, and NAME[]=PATH adds one to a list.
        save: A folder for the files of the result. Nothing is overwritten.
        grant: A grant's text or id. Without it, a stored one that covers the task is picked.
        timeout: The seconds to wait for its result.
        max_price: The most to pay for a public task, such as "0.1 ALGO". Nothing by default.
        pass_on: A scope of the grant to pass on to the receiver. Repeat it for several.
        start_within: The seconds that it may wait to start. By default this is the timeout, or an
            hour if there is no wait.
        no_wait: Give the job's id as soon as the request is confirmed.
        until_approval: End as soon as people have to approve.
    """
    from algochat.cli.following import Follower

    if no_wait and save:
        message = "--no-wait ends before there is a result, so --save would save nothing"
        raise BadInput("usage", message, "Give --save to `algochat job wait` instead")
    given = arguments is not None or file is not None
    values = parse_arguments(context.text(arguments, file, what="the arguments")) if given else {}
    values |= attached(context, attach)
    check_folder(save := context.save_folder(save))
    agent, timeout = await timed.start_within(context, timeout, _NOT_ASKED, publish=True)
    request = (context.resolve(agent, to), task, values)
    options: dict[str, Any] = {"grant": grant, "max_price": max_price, "pass_on": pass_on}
    options |= {"allowance": allowance}
    options |= {} if start_within is None else {"start_within": start_within}
    if no_wait:
        with context.progress(f"Asking for {task}"):
            job = await agent.start(
                *request, timeout=timeout, on_sent=context.underway.sent, **options
            )
        return Started(job.id, job.paid_microalgos)
    follower = Follower(context, agent, timeout, until_approval=until_approval)
    asking = agent.ask(*request, timeout=timeout, on_sent=follower.sent, **options)
    result = await follower.result(asking, f"Asking for {task}")
    return Answered.of(result, save, context.underway.job)


async def wait(
    request: str, /, *, save: Path | None = None, timeout: Seconds = 60, context: Common
) -> Answered:
    """Wait again for the result of a request that was pending or timed out, as `job wait` does.

    Args:
        request: The id that `ask` reported, or the start of it.
        save: A folder for the files of the result. Nothing is overwritten.
        timeout: The seconds to wait.
    """
    from algochat.cli.following import follow

    return await follow(context, request, save, timeout)


async def list_tasks(
    of: str, /, *, grant: str | None = None, timeout: Seconds = 60, context: Common
) -> Tasks:
    """List another agent's tasks, with what each needs or costs. --json has their schemas.

    Args:
        of: An address, a contact, or another agent of this home.
        grant: A grant's text or id to show it. Without it, the stored ones are shown.
        timeout: The seconds to wait.
    """
    agent, timeout = await timed.start_within(context, timeout, _NOT_ASKED, publish=True)
    with context.progress("Asking for its tasks"):
        tasks = await agent.tasks(context.resolve(agent, of), grant=grant, timeout=timeout)
    return Tasks([Described(**dict(task)) for task in tasks])


OPERATIONS = (
    Operation("ask", ask),
    Group("task", "See what another agent does, and wait again for its answer."),
    Operation("task list", list_tasks),
    Operation("task wait", wait),
)
