"""The tools with which a model does others' tasks. They exist only in the MCP server."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import Parameter

from algochat.agent.tasks.call import PulledCall
from algochat.cli.asking import parse_json
from algochat.cli.attachments import Attached, keep
from algochat.cli.context import Context
from algochat.cli.mcp.deputy import one_starting_with
from algochat.cli.mcp.host import Hosted
from algochat.cli.operation import Operation
from algochat.cli.task_file import check_paths
from algochat.cli.timed import start_within
from algochat.errors import BadInput, Refused

log = logging.getLogger("algochat")

Served = Annotated[Hosted, Parameter(parse=False)]


class _ForModels:
    """A result that is only ever given as JSON."""

    def show(self, context: Context) -> None:
        """No command line prints these."""


@dataclass(frozen=True)
class Work(_ForModels):  # A task that the model has taken.
    task_id: str
    task: str
    arguments: dict[str, Any]
    scopes: tuple[str, ...]  # what has been allowed
    caller: str
    caller_name: str | None
    passed_grant: str | None  # the id of what the caller passed on, to ask others with
    passed_scopes: tuple[str, ...]
    files: list[Attached]  # that are among the arguments

    @classmethod
    def of(cls, call: PulledCall, context: Hosted) -> Self:
        name = context.names(context.host.agent).get(call.caller)
        grant, scopes = (call.passed.id, tuple(call.passed.scopes)) if call.passed else (None, ())
        arguments = dict(call.arguments)
        files = keep(arguments, context.host.config.files.save)
        return cls(
            call.id, call.task, arguments, call.scopes, call.caller, name, grant, scopes, files
        )


@dataclass(frozen=True)
class Unfinished(_ForModels):  # The tasks that are taken and not yet ended.
    tasks: list[Work]


@dataclass(frozen=True)
class Allowed(_ForModels):  # The scopes that the caller was just found to hold.
    scopes: tuple[str, ...]


@dataclass(frozen=True)
class Standing(_ForModels):  # Whether a task is still wanted.
    is_open: bool


@dataclass(frozen=True)
class Reply(_ForModels):  # What a task's caller has answered.
    answer: str


@dataclass(frozen=True)
class Finished(_ForModels):  # A task whose outcome has been sent.
    task_id: str


async def next_task(*, timeout: float = 30, context: Served) -> Work:
    """Take the next task that has passed its grant and this agent's policy.

    Do only what its scopes allow, and end it with task_finish. Until then this agent's own grants
    cannot be used: ask others with the task's `passed_grant`.

    Args:
        timeout: Seconds to wait for one.
    """
    agent, timeout = await start_within(context, timeout, "so no task was started")
    deadline = time.monotonic() + timeout
    call = await agent.next_task(timeout)
    while refusal := _path_refusal(call, context):
        await call.fail(refusal)
        call = await agent.next_task(max(deadline - time.monotonic(), 0))
    try:
        work = Work.of(call, context)
    except BadInput:  # the model would hold a task whose id it was never told
        await call.fail("The task's files could not be saved")
        raise
    context.host.calls[call.id] = call
    return work


async def unfinished(*, context: Served) -> Unfinished:
    """List the tasks that you have taken and not finished."""
    return Unfinished([Work.of(call, context) for call in context.host.calls.values()])


async def require(task_id: str, scopes: list[str], *, context: Served) -> Allowed:
    """Check, just before you act, that a task's caller is allowed these scopes now.

    If this is refused, do not act: finish the task with an error.

    Args:
        task_id: From task_next.
        scopes: Such as ["push:main"].
    """
    await _taken(task_id, context).require(*scopes)
    return Allowed(tuple(scopes))


async def progress(
    task_id: str, text: str = "", *, fraction: float | None = None, context: Served
) -> Standing:
    """Tell a task's caller how far the work is, and learn whether it is still wanted.

    If `is_open` is false, the task was cancelled or ran out of time: stop, and call task_finish.

    Args:
        task_id: From task_next.
        text: Up to 200 bytes.
        fraction: From 0 to 1.
    """
    call = _taken(task_id, context)
    await call.progress(text, fraction=fraction)
    return Standing(call.is_open)


async def question(task_id: str, text: str, *, timeout: float = 600, context: Served) -> Reply:
    """Ask a task's caller something, and wait for the answer, which gives no further right.

    Args:
        task_id: From task_next.
        text: Up to 4,000 bytes.
        timeout: Seconds to wait for the answer.
    """
    return Reply(await _taken(task_id, context).question(text, timeout=timeout))


async def finish(
    task_id: str,
    *,
    result: Any = None,
    result_json: str | None = None,
    attach: Path | None = None,
    error: str | None = None,
    context: Served,
) -> Finished:
    """End a task, and send its caller the result or the reason that it was not done.

    Args:
        task_id: From task_next.
        result: The result as text, which is sent just as it is.
        result_json: The result as JSON, such as {"lines": 3}, instead of text.
        attach: A file to send as the result, instead of text.
        error: Why it was not done, instead of a result.
    """
    if sum(each not in (None, "") for each in (result, result_json, attach, error)) > 1:
        raise BadInput("usage", "A task ends with one result or an error", "Give one of them")
    call = _taken(task_id, context)
    if result_json:
        result = parse_json(result_json, "`result_json` is", "Correct it, or give text as `result`")
    result = context.attachment(attach) if attach else result
    del context.host.calls[call.id]
    if error == "" and (result is not None or result_json):  # filled in beside a result
        error = None
    if not await (call.finish(result) if error is None else call.fail(error)):
        message = "The task was cancelled or its grant revoked, so its caller was not sent this"
        raise BadInput("finished", message, "Take the next one")
    return Finished(call.id)


def _taken(task_id: str, context: Hosted) -> PulledCall:
    if call := one_starting_with(task_id.strip().upper(), context.host.calls):
        return call
    raise BadInput("no_task", "No one open task has that id", "Call task_unfinished to list them")


def _path_refusal(call: PulledCall, context: Hosted) -> Refused | str | None:
    """Return why the call's paths are refused, if so. A link can lead outside a scope."""
    task = context.host.config.tasks[call.task]
    try:
        check_paths(call, task.directory, task.arguments, task.scope)
    except Refused as refusal:
        return refusal
    except Exception:  # the call has been pulled, so it must be ended whatever went wrong
        log.exception("The paths of task %s could not be checked", call.task)
        return "The task's paths could not be checked"
    return None


OPERATIONS = (
    Operation("task next", next_task),
    Operation("task unfinished", unfinished),
    Operation("task require", require),
    Operation("task progress", progress),
    Operation("task question", question),
    Operation("task finish", finish),
)
