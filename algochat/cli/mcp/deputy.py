"""The deputy rule for a model: while it holds a caller's task, no tool lends the agent's rights.

The agent itself then picks no grant, and does not count as a root. A program may still name one of
the agent's own grants, but a model may not, since the caller's words may be steering it.
Each `Vet` here checks a tool's arguments, and raises BadInput. A tool that is given none, and is
not read-only, is refused while a task is held.
"""

from collections.abc import Callable
from typing import Any

from algochat.agent.tasks.deputy import is_deputy
from algochat.cli.mcp.host import Hosted
from algochat.errors import AlgoChatError, BadInput, Pending, Timeout

Vet = Callable[[dict[str, Any], Hosted], None]

USE_WHAT_WAS_PASSED = (
    "Give the `passed_grant` of the task that you hold. If it has none that covers this, end the "
    "task with task_finish, and say which scope its caller must pass on"
)
_HELD = "You hold a caller's task, so you cannot"


def only_passed(parameter: str, *, required: bool = False) -> Vet:
    """The grant in this parameter must be one that a caller passed on, which is not stored."""

    def vet(arguments: dict[str, Any], context: Hosted) -> None:
        calls = context.host.calls.values()
        passed = {call.passed.id: call.passed for call in calls if call.passed}
        if grant := passed.get(arguments[parameter]):
            arguments[parameter] = str(grant)
        elif calls and (arguments[parameter] or required):
            raise BadInput("no_grant", f"{_HELD} use this agent's own grants", USE_WHAT_WAS_PASSED)
        elif not all(call.is_open for call in calls):  # the agent no longer counts it as held
            message = "A task that you took has run out of time"
            raise BadInput("task_held", message, "End it with task_finish first")

    return vet


def only_to_callers(arguments: dict[str, Any], context: Hosted) -> None:
    """A served agent runs tasks for a message, with the rights of whoever sent it."""
    agent, callers = context.host.agent, {call.caller for call in context.host.calls.values()}
    if callers and agent.resolve(context.resolve(agent, arguments["to"])) not in callers:
        fix = "Write to the caller, use `ask` with its `passed_grant`, or call task_finish first"
        raise BadInput("task_held", f"{_HELD} write to others in this agent's name", fix)


def not_while_held(arguments: dict[str, Any], context: Hosted) -> None:
    if context.host.calls:
        fix = "End the task with task_finish first"
        raise BadInput("task_held", f"{_HELD} use this tool", fix)


def even_while_held(arguments: dict[str, Any], context: Hosted) -> None:
    """For a tool that does nothing to anyone else in this agent's name."""


def fix_for_a_model(error: AlgoChatError, arguments: dict[str, Any], context: Hosted) -> str:
    """The agent's own advice to a deputy that lacks a grant is meant for a Python program."""
    if not is_deputy(context.host.agent.address):
        return error.fix
    if error.code == "no_grant":
        return USE_WHAT_WAS_PASSED
    unanswered = isinstance(error, Timeout) and not isinstance(error, Pending)
    if unanswered and "task" in arguments and not arguments["grant"]:
        return f"Wait longer with task_wait, or the task may need a grant. {USE_WHAT_WAS_PASSED}"
    return error.fix
