"""The command that asks other agents for their receipts."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from algochat.cli import terms
from algochat.cli.context import Common, Context, Seconds
from algochat.cli.operation import Exit
from algochat.cli.receipt_tree import Node
from algochat.errors import BadInput
from algochat.files import explained, write_private

if TYPE_CHECKING:
    from algochat.agent.tasks.inquirer import Report

_NEW_NAME = "Choose a new name, in a folder that can be written to"
_TROUBLES = {
    "silent": "did not answer",
    "old_release": "was not asked",
    "not_asked": "could not be asked",
    "refused": "refused",
    "invalid": "gave an answer that does not verify",
}


@dataclass(frozen=True)
class Asked:  # One agent that was asked. The receipts are verified, and the rest is its word.
    address: str
    status: str  # answered, silent, old_release, refused, invalid or not_asked
    reason: str | None
    receipts: int
    since: datetime | None  # when its record begins
    has_more: bool  # older receipts
    too_large: int  # receipts that no answer could hold
    roots: list[Node]

    @classmethod
    def of(cls, report: "Report") -> Self:
        from algochat.delegation.tree import grow

        same = cls.__annotations__.keys() - {"receipts", "roots"}
        return cls(
            receipts=len(report.receipts),
            roots=[Node.of(branch) for branches in grow(report.receipts) for branch in branches],
            **{field: getattr(report, field) for field in same},
        )

    def show(self, context: Context, names: terms.Names) -> None:
        name = (names.get(self.address, self.address), "bold")
        if self.since:
            count = f"{self.receipts:,} signed receipt{'' if self.receipts == 1 else 's'}"
            context.say(name, f": {count}", (f" (record since {terms.when(self.since)})", "dim"))
        if self.reason:
            context.say(name, (f" {_TROUBLES[self.status]}. {self.reason}", "yellow"))
        for line in (line for root in self.roots for line in root.lines(names)):
            context.say(line, indent=2)
        if self.has_more:
            context.say("It has older ones: raise --limit.", indent=2)
        if self.too_large:
            context.say(f"Too large to send: {self.too_large}. Ask for an export.", indent=2)


@dataclass(frozen=True)
class Reports:  # What each agent did under the grants.
    agents: list[Asked]
    names: dict[str, str]

    @property
    def exit_code(self) -> Exit:
        statuses = {agent.status for agent in self.agents}
        if "invalid" in statuses:
            return Exit.NO
        return Exit.UNDECIDED if statuses - {"answered"} else Exit.OK

    def show(self, context: Context) -> None:
        for agent in self.agents:
            agent.show(context, self.names)
        if not self.agents:
            context.say("This home has sent no grant. Give the grant's text, or a --worker.")


async def ask(
    grant: str | None = None,
    /,
    *,
    worker: tuple[str, ...] = (),
    limit: int = 100,
    timeout: Seconds = 30,
    save: Path | None = None,
    context: Common,
) -> Reports:
    """Ask the agents that your grants have reached what they did, and verify their receipts.

    Args:
        grant: Its text or id. Without it, every grant of which this agent is the root.
        worker: An agent to ask besides those that are found.
        limit: The most receipts to get from each agent, the newest.
        timeout: Seconds to wait for each answer.
        save: A new file for the signed receipts, which `audit verify --partial` checks.
    """
    if save:
        _check_new(save)  # before any fee is paid
    agent = await context.start(publish=True)
    workers = [context.resolve(agent, who) for who in worker]
    with context.progress("Asking"):
        reports = await agent.jobs.reports(grant, workers=workers, limit=limit, timeout=timeout)
    if save:
        lines = (each.encode() + b"\n" for report in reports for each in report.receipts)
        with explained(f"write {save}", _NEW_NAME):
            write_private(save, b"".join(lines), replace=False)
    return Reports(list(map(Asked.of, reports)), context.names(agent))


def _check_new(path: Path) -> None:
    with explained(f"write {path}", _NEW_NAME):
        if path.exists() or not path.parent.is_dir():
            raise BadInput("usage", f"{path} exists, or its folder does not", _NEW_NAME)
