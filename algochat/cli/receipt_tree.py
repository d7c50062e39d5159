"""Draws receipts as the tree of who let whom do what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from algochat.cli import terms

if TYPE_CHECKING:
    from algochat.delegation.tree import Branch


class Request(Protocol):
    """One request and what came of it, or several that were alike."""

    @property
    def task(self) -> str | None: ...
    @property
    def scopes(self) -> Sequence[str]: ...
    @property
    def outcome(self) -> str: ...
    @property
    def code(self) -> str | None: ...
    @property
    def approvers(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Tally:  # The number of requests that were alike and ended alike.
    task: str
    scopes: tuple[str, ...]
    outcome: str
    code: str | None
    approvers: tuple[str, ...]
    count: int


@dataclass(frozen=True)
class Node:  # One holder in a chain of grants, with its requests and those it delegated to.
    address: str
    link: str | None
    scopes: tuple[str, ...]
    requests: list[Tally]
    children: "list[Node]"

    @classmethod
    def of(cls, branch: "Branch", link: str | None = None) -> "Node":
        requests = [Tally(*ending, count) for ending, count in branch.endings.items()]
        children = [cls.of(child, id_) for id_, child in branch.children.items()]
        return cls(branch.address, link, branch.scopes, requests, children)

    def lines(self, names: terms.Names) -> Iterator[str]:
        held = f" [{', '.join(self.scopes)}]" if self.scopes else ""
        yield names.get(self.address, self.address) + held
        blocks = [[describe(t, names) + f" x{t.count}" * (t.count > 1)] for t in self.requests]
        blocks += [list(child.lines(names)) for child in self.children]
        for number, (first, *rest) in enumerate(blocks, 1):
            last = number == len(blocks)
            yield ("└─ " if last else "├─ ") + first
            yield from (("   " if last else "│  ") + line for line in rest)


def describe(request: Request, names: terms.Names) -> str:
    if request.task is None:
        return "Another home has used this key, and what it decided is not in this record"
    words = f"{request.task} {', '.join(request.scopes)}".rstrip() + f": {request.outcome}"
    if request.code:
        words += f" ({request.code})"
    if request.approvers:
        words += f", approved by {', '.join(names.get(who, who) for who in request.approvers)}"
    return words
