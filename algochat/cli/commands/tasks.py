"""Commands for having other agents run their tasks."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from algochat.cli.attachments import Attached, attached, check_folder, keep
from algochat.cli.context import Common, Context, File, Seconds, Text
from algochat.cli.operation import Group, Operation
from algochat.cli.timed import start_within
from algochat.errors import BadInput, Pending
from algochat.units import format_amount

_NOT_ASKED = "so the request was not sent, and nothing was paid for it"


@dataclass(frozen=True)
class Answered:  # What another agent's task returned.
    result: Any
    files: list[Attached]  # that are in it

    @classmethod
    def of(cls, result: Any, save: Path | None) -> Self:
        return cls(result, keep(result, save))

    def show(self, context: Context) -> None:
        from algochat.attachment import replace_files

        if isinstance(result := replace_files(self.result, lambda f: str(Attached.of(f))), str):
            context.quote(result)
        else:
            for line in json.dumps(result, indent=2, ensure_ascii=False).split("\n"):
                context.say(line)
        for path in filter(None, (file.path for file in self.files)):
            context.say(f"Saved {path}")
        if self.files and not self.files[0].path:
            context.say(("To keep a result's files, pass --save FOLDER", "dim"))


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
    no_wait: bool = False,
    context: Common,
) -> Answered:
    """Have another agent run a task, and print its result.

    Args:
        to: An address, a contact, or another agent of this home.
        task: The task's name, as `task list` shows it.
        arguments: A JSON object, or - for standard input.
        file: A file that holds that object.
        attach: NAME=PATH gives a file as an argument, and NAME[]=PATH adds one to a list.
        save: A folder for the files of the result. Nothing is overwritten.
        grant: A grant's text or id. Without it, a stored one that covers the task is picked.
        timeout: The seconds within which it must start, and to wait for its result.
        max_price: The most to pay for a public task, such as "0.1 ALGO". Nothing by default.
        pass_on: A scope of the grant to pass on to the receiver. Repeat it for several.
        no_wait: End as soon as it turns out that people have to approve.
    """
    given = arguments is not None or file is not None
    values = _parse(context.text(arguments, file, what="the arguments")) if given else {}
    values |= attached(context, attach)
    check_folder(save)
    agent, timeout = await start_within(context, timeout, _NOT_ASKED, publish=True)
    deadline = time.monotonic() + timeout
    with context.progress(f"Asking for {task}") as update:
        try:
            result = await agent.ask(
                context.resolve(agent, to),
                task,
                values,
                grant=grant,
                timeout=timeout,
                max_price=max_price,
                pass_on=pass_on,
                wait_for_approval=False,
            )
        except Pending as pending:
            if no_wait or (left := deadline - time.monotonic()) <= 0:
                raise
            names = context.names(agent)
            update(f"Waiting for {', '.join(names.get(who, who) for who in pending.approvers)}")
            result = await agent.wait(pending.request, timeout=left)
    return Answered.of(result, save)


async def wait(
    request: str, /, *, save: Path | None = None, timeout: Seconds = 60, context: Common
) -> Answered:
    """Wait again for the result of a request that was pending or timed out.

    Args:
        request: The id that `ask` reported.
        save: A folder for the files of the result. Nothing is overwritten.
        timeout: The seconds to wait.
    """
    agent, timeout = await start_within(context, timeout, "so the task may have run")
    with context.progress("Waiting for the answer"):
        return Answered.of(await agent.wait(request, timeout=timeout), save)


async def list_tasks(
    of: str, /, *, grant: str | None = None, timeout: Seconds = 60, context: Common
) -> Tasks:
    """List another agent's tasks, with what each needs or costs. --json has their schemas.

    Args:
        of: An address, a contact, or another agent of this home.
        grant: A grant's text or id to show it. Without it, the stored ones are shown.
        timeout: The seconds to wait.
    """
    agent, timeout = await start_within(context, timeout, _NOT_ASKED, publish=True)
    with context.progress("Asking for its tasks"):
        tasks = await agent.tasks(context.resolve(agent, of), grant=grant, timeout=timeout)
    return Tasks([Described(**dict(task)) for task in tasks])


def _parse(text: str) -> dict[str, Any]:
    from pydantic_core import from_json

    fix = """Write an object in straight quotes, such as '{"path": "auth/login.py"}'"""
    try:
        values = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise BadInput("bad_arguments", f"The arguments are not JSON: {error}", fix) from None
    if not isinstance(values, dict):
        raise BadInput("bad_arguments", "The arguments are not a JSON object", fix)
    return values


OPERATIONS = (
    Operation("ask", ask),
    Group("task", "See what another agent does, and wait again for its answer."),
    Operation("task list", list_tasks),
    Operation("task wait", wait),
)
