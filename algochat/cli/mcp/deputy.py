"""Keeps a model from using the agent's own rights while it works on a caller's task.

An agent that works for a caller is a deputy: it picks none of its own grants, and does not count as
a root. A program may still name one of those grants, but a model may not, since the caller's words
may be steering it. A `Vet` checks a tool's arguments, and raises BadInput. A tool that has none,
and is not read-only, is refused while a task is held.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from algochat.agent.tasks.deputy import is_deputy
from algochat.cli.mcp.host import Hosted
from algochat.errors import AlgoChatError, BadInput, Timeout

T = TypeVar("T")
Vet = Callable[[dict[str, Any], Hosted], Awaitable[None] | None]

USE_WHAT_WAS_PASSED = (
    "Give the `passed_grant` of the task that you hold. If it has none that covers this, end the "
    "task with task_finish, and say which scope its caller must pass on"
)
_JOB_COMMAND = re.compile(r"`algochat job (\w+)[^`]*`(, or `[^`]*`)?")
_HELD = "You hold a caller's task, so you cannot"


def one_starting_with(start: str, by_id: Mapping[str, T]) -> T | None:
    """The value whose id starts so, if just one does."""
    found = [value for id_, value in by_id.items() if start and id_.startswith(start)]
    return found[0] if len(found) == 1 else None


def only_passed(parameter: str, *, required: bool = False) -> Vet:
    """While a task is held, allow in `parameter` only a grant that a caller passed on."""

    def vet(arguments: dict[str, Any], context: Hosted) -> None:
        calls = context.host.calls.values()
        passed = {call.passed.id: call.passed for call in calls if call.passed}
        if grant := one_starting_with((arguments[parameter] or "").lower(), passed):
            arguments[parameter] = str(grant)
        elif calls and (arguments[parameter] or required):
            raise BadInput("no_grant", f"{_HELD} use this agent's own grants", USE_WHAT_WAS_PASSED)
        elif not all(call.is_open for call in calls):  # the agent no longer counts it as held
            message = "A task that you took has run out of time"
            raise BadInput("task_held", message, "End it with task_finish first")

    return vet


def only_to_callers(arguments: dict[str, Any], context: Hosted) -> None:
    """While a task is held, allow mail only to callers: others may act on it with our rights."""
    agent, callers = context.host.agent, {call.caller for call in context.host.calls.values()}
    if callers and agent.resolve(context.resolve(agent, arguments["to"])) not in callers:
        fix = "Write to the caller, use `ask` with its `passed_grant`, or call task_finish first"
        raise BadInput("task_held", f"{_HELD} write to others in this agent's name", fix)


def only_callers_jobs(parameter: str) -> Vet:
    """While a task is held, allow only a job that was started for it, or that is with its caller.

    Any other was asked for with rights that are not the caller's, so even its result is withheld.
    """

    async def vet(arguments: dict[str, Any], context: Hosted) -> None:
        if not (calls := list(context.host.calls.values())):
            return
        job = await context.host.agent.jobs.get(arguments[parameter])
        arguments[parameter] = job.id
        if not any(job.parent == call.id or job.peer == call.caller for call in calls):
            fix = "End the task with task_finish first"
            raise BadInput("task_held", f"{_HELD} read or steer this agent's other jobs", fix)

    return vet


def not_while_held(arguments: dict[str, Any], context: Hosted) -> None:
    if context.host.calls:
        fix = "End the task with task_finish first"
        raise BadInput("task_held", f"{_HELD} use this tool", fix)


def even_while_held(arguments: dict[str, Any], context: Hosted) -> None:
    """Allow the call. This is for a tool that does nothing to others in this agent's name."""


def fix_for_a_model(error: AlgoChatError, arguments: dict[str, Any], context: Hosted) -> str:
    """Return the error's advice, with tools for commands, and as a deputy can follow it."""
    fix = _JOB_COMMAND.sub(r"job_\1", error.fix)
    if not is_deputy(context.host.agent.address):
        return fix
    if error.code == "no_grant":
        return USE_WHAT_WAS_PASSED
    unanswered = isinstance(error, Timeout) and error.state in (None, "sent")
    if unanswered and "task" in arguments and not arguments["grant"]:
        return f"Wait longer with job_wait, or the task may need a grant. {USE_WHAT_WAS_PASSED}"
    return fix
