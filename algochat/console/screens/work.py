"""The screen "Work": who let whom do what, and the jobs that go under each grant.

It is put together from what the home's open agents have stored, so it costs nothing. Only the
newest jobs are read, however long the history is.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal

from algochat.agent.tasks.handles import Job
from algochat.cli.commands.messaging import Sent
from algochat.cli.job_views import JobInfo
from algochat.cli.operation import Operation
from algochat.console.residents import Resident
from algochat.console.route import Route, View
from algochat.console.visit import InConsole
from algochat.delegation.grant import Grant
from algochat.delegation.revocation import draft_revocation
from algochat.delegation.step import Step

# Of each agent
MAX_UNFINISHED = 100
MAX_RECENT = 10
MAX_GRANTS = 50


@dataclass(frozen=True)
class JobNode:  # A job, and those that its worker has started for it.
    job: JobInfo
    caller: str
    worker: str
    children: "list[JobNode]" = field(default_factory=list)


@dataclass(frozen=True)
class LinkNode:  # One link of a grant, with its jobs and the links that were made from it.
    step: Step
    grant: str  # the text of the grant that ends with this link
    issuers: tuple[str, ...]  # from the root down. Any of them can revoke it.
    state: Literal["active", "expired", "revoked"]
    jobs: list[JobNode] = field(default_factory=list)
    children: "list[LinkNode]" = field(default_factory=list)


@dataclass(frozen=True)
class Work(View):
    links: list[LinkNode]  # those that a root has issued
    jobs: list[JobNode]  # those under no grant
    names: dict[str, str | None]  # the contacts of the home's agents
    has_more: bool  # unfinished jobs or grants than are given


async def tree(*, context: InConsole) -> Work:
    """Give the tree of grants from each root down, with the unfinished and the newest jobs."""
    residents, has_more = context.everyone(), False
    seen: dict[str, list[tuple[Job, Resident]]] = {}
    grants: list[Grant] = []
    for resident in residents:
        agent = resident.agent
        unfinished = await agent.jobs.list(unfinished=True, limit=MAX_UNFINISHED, catch_up=False)
        recent = await agent.jobs.list(limit=MAX_RECENT, catch_up=False)
        for job in reversed({job.id: job for job in (*recent, *unfinished)}.values()):
            seen.setdefault(job.id, []).append((job, resident))
        stored = agent.grants_sent() + agent.grants()
        grants += stored[:MAX_GRANTS]
        has_more |= len(unfinished) == MAX_UNFINISHED or len(stored) > MAX_GRANTS

    nodes = {id_: _job_node(sides) for id_, sides in seen.items()}
    links, loose = _Links(residents), []
    for id_, node in sorted(nodes.items(), key=lambda pair: pair[1].job.time):
        watch = seen[id_][0][1].watch
        if parent := nodes.get(node.job.parent or ""):
            parent.children.append(node)
        elif grant := watch and watch.grant_of(id_, node.caller):
            links.add(grant).jobs.append(node)
        else:
            loose.append(node)
    for grant in grants:
        if links.state(grant) == "active":
            links.add(grant)
    if watch := next((each.watch for each in residents if each.is_current), None):
        watch.look_for_revocations(links.active)
    return Work(links.roots(), loose, _contacts(residents), has_more)


async def revoke(grant: str, *, by: str, context: InConsole) -> Sent:
    """End a grant. The agent in use posts that, and pays the fee.

    Args:
        grant: Its text.
        by: The name of the key that revokes. After a rekeying, its present signer signs.
    """
    key = context.identity(by)
    draft = draft_revocation(key.address, Grant.from_text(grant), signer=key.signer.address)
    revocation = draft.sign(key)
    return Sent.of(await (await context.start()).revoke(revocation))


def _job_node(sides: list[tuple[Job, Resident]]) -> JobNode:
    """If both sides are here, the worker knows the state, and the caller what it can answer."""
    by_role = {job.role: (job, resident.identity.address) for job, resident in sides}
    job, me = by_role.get("served") or by_role["asked"]
    info = JobInfo.of(job, {})
    if job.role == "asked":
        return JobNode(info, me, job.peer)
    if "asked" in by_role:
        asked = by_role["asked"][0]
        info = replace(
            info,
            parent=asked.parent,
            question=info.question if info.question == asked.latest.question else None,
            cancel_asked=info.cancel_asked or asked.latest.cancel_asked,
        )
    return JobNode(info, job.peer, me)


def _contacts(residents: Iterable[Resident]) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for agent in (resident.agent for resident in residents):
        for address, name in (dict.fromkeys(agent.roots()) | agent.contacts()).items():
            names[address] = names.get(address) or name
    return names


class _Links:
    """Joins grants into a tree, by the links that they share."""

    def __init__(self, residents: list[Resident]) -> None:
        self.active: list[Grant] = []
        self._watches = [resident.watch for resident in residents if resident.watch]
        self._nodes: dict[str, LinkNode] = {}

    def state(self, grant: Grant) -> Literal["active", "expired", "revoked"]:
        if any(watch.is_revoked(grant) for watch in self._watches):
            return "revoked"
        return "expired" if grant.expires.timestamp() <= time.time() else "active"

    def add(self, grant: Grant) -> LinkNode:
        if grant.id not in self._nodes:
            node = LinkNode(grant.steps[-1], str(grant), grant.issuers, self.state(grant))
            self._nodes[grant.id] = node
            if node.state == "active":
                self.active.append(grant)
            if len(grant.links) > 1:
                self.add(replace(grant, links=grant.links[:-1])).children.append(node)
        return self._nodes[grant.id]

    def roots(self) -> list[LinkNode]:
        order = attrgetter("step.expires", "step.id")  # which no change of a job disturbs
        for node in self._nodes.values():
            node.children.sort(key=order)
        return sorted((node for node in self._nodes.values() if len(node.issuers) == 1), key=order)


_LIMITS = ("expires", "hops", "audience", "uses", "amount", "approver", "quorum")

ROUTES = (
    Route(Operation("work tree", tree)),
    Route("job cancel", ["job"], {"timeout": 0}, acts=True),  # The tree shows how it ends.
    Route("job answer", ["job", "text", "question"], acts=True),
    Route("grant issue", ["holder", "scopes", *_LIMITS, "send"], acts=True),
    Route(Operation("grant revoke", revoke), ["grant", "by"], acts=True),
    Route("audit ask", acts=True),
)
