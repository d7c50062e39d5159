"""`peer_tools`: another agent's tasks as tools, for a model in any framework."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from algochat.agent.agent import Agent
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.tasks.client import info_of
from algochat.agent.tasks.outgoing import check_timeout
from algochat.delegation.grant import Grant
from algochat.errors import BadInput
from algochat.models.peer_jobs import Follow, PeerJobs, failure
from algochat.models.peer_tasks import as_prefix, describe
from algochat.text import printable
from algochat.wire.request import TaskInfo

if TYPE_CHECKING:
    from pydantic_ai import FunctionToolset

log = logging.getLogger("algochat")

FOLLOW = "Wait for a job that another tool left unfinished, answer its question, or cancel it."
_OBJECT = TypeAdapter(dict[str, Any])


@dataclass(frozen=True)
class PeerTool:
    """A tool for a model. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]
    _run: Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]] = field(repr=False)

    async def call(self, /, **arguments: Any) -> dict[str, Any]:
        """Give the job's `state`, with its `result`, its `error`, or what to do `next`."""
        return await self._run(arguments)

    async def call_json(self, arguments: str) -> str:
        """`call`, from the JSON text that a model wrote, and to text for it to read."""
        try:
            parsed = _OBJECT.validate_json(arguments.strip() or "{}")
        except ValidationError:
            error = BadInput("bad_arguments", "The arguments are not a JSON object", "Write one")
            outcome = failure("not_sent", error)
        else:
            outcome = await self._run(parsed)
        return json.dumps(outcome, ensure_ascii=False)


class PeerTools(tuple[PeerTool, ...]):
    """A tool for each task of a peer's, and one that follows their jobs."""

    __slots__ = ()

    def toolset(self) -> "FunctionToolset[Any]":
        """The tools for a pydantic-ai agent's `toolsets`."""
        from pydantic_ai import FunctionToolset, Tool

        return FunctionToolset(
            [Tool.from_schema(tool.call, tool.name, tool.description, tool.schema) for tool in self]
        )


async def peer_tools(
    agent: Agent,
    peer: str,
    *,
    tasks: Iterable[str] | None = None,
    grant: Grant | str | None = None,
    allowance: Allowance | str | None = None,
    prefix: str | None = None,
    wait: float = 60,
) -> PeerTools:
    """Turn a peer's tasks, or those named in `tasks`, into tools whose names start with `prefix`.

    Each call is a job, under `grant` or one that the agent holds, and waits `wait` seconds for it.
    A price is paid only within `allowance`. Raises BadInput, and what `Agent.tasks` does.
    """
    address = agent.resolve(peer)
    prefix = as_prefix(prefix or agent.contacts().get(address) or address[:8].lower())
    limit = None if allowance is None else Allowance.of(allowance)
    jobs = PeerJobs(agent, f"{prefix}_job", wait=check_timeout(wait), allowance=limit, grant=grant)
    wanted = None if tasks is None else {tasks} if isinstance(tasks, str) else set(tasks)
    listed = await public_tasks(agent, address) if wanted else []
    if wanted is None or not wanted <= {task.name for task in listed}:
        listed = await agent.tasks(address, grant=grant)
    chosen = [task for task in listed if wanted is None or task.name in wanted]
    described, left_out = await asyncio.to_thread(
        describe, address, prefix, chosen, can_pay=limit is not None
    )
    if missing := sorted((wanted or set()) - {each.task for each in described}):
        why = left_out.get(missing[0], "it is not among those that the peer shows this agent")
        message = f"The task {missing[0]} cannot be a tool: {why}"
        raise BadInput("bad_task", message, "Put that right, or take it out of `tasks`")
    for name, why in left_out.items():
        log.warning("The task %s of %s has no tool: %s", printable(name[:100]), prefix, why)
    tools = [PeerTool(t.name, t.description, t.schema, partial(jobs.call, t)) for t in described]
    follow = PeerTool(f"{prefix}_job", FOLLOW, Follow.model_json_schema(), jobs.follow)
    return PeerTools([*tools, follow] if tools else [])


async def public_tasks(agent: Agent, peer: str) -> list[TaskInfo]:
    """Those on its card, for which the peer is not asked."""
    card = await agent.card(peer)
    return list(map(info_of, card.tasks if card else ()))
