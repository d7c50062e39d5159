"""Commands for the record of what an agent decided."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from algochat.cli import terms
from algochat.cli.audit_ask import ask
from algochat.cli.context import Common, Context
from algochat.cli.operation import Exit, Group, Operation
from algochat.cli.receipt_tree import Node, describe
from algochat.cli.signing import Signing
from algochat.errors import BadData, BadInput
from algochat.files import explained, write_private

if TYPE_CHECKING:
    from algochat.delegation.audit import Decision

MAX_LINE_BYTES = 32 << 20  # a receipt holds the action that was reviewed, with all of it escaped


@dataclass(frozen=True)
class Entry:  # One receipt: the signed record of a decision about a request.
    number: int
    time: datetime
    request: str | None
    caller: str | None
    task: str | None
    scopes: tuple[str, ...]
    amount_microalgos: int | None
    grant: str | None
    outcome: str
    code: str | None
    link: int | None
    approvers: list[str]

    @classmethod
    def of(cls, receipt: "Decision") -> Self:
        same = cls.__annotations__.keys() - {"time", "approvers"}
        return cls(
            time=datetime.fromtimestamp(receipt.time, UTC),
            approvers=[approval.signer for approval in receipt.approvals if approval.approved],
            **{field: getattr(receipt, field) for field in same},
        )


@dataclass(frozen=True)
class Receipts:  # The latest receipts, oldest first.
    receipts: list[Entry]
    names: dict[str, str]

    def show(self, context: Context) -> None:
        for entry in self.receipts:
            context.say(
                (f"{entry.number} {terms.when(entry.time)} ", "dim"),
                (self.names.get(entry.caller or "", entry.caller or ""), "bold"),
                " ",
                describe(entry, self.names),
            )
        if not self.receipts:
            context.say("No receipts.")


@dataclass(frozen=True)
class Exported:  # The file that `audit export` wrote.
    path: Path
    receipts: int

    def show(self, context: Context) -> None:
        context.say(f"Wrote {self.receipts:,} receipts to {self.path}")


@dataclass(frozen=True)
class Verified:  # Whether a record is whole and signed, or else its first fault.
    valid: bool
    fault: str | None
    receiver: str | None
    receipts: int
    exported: datetime | None
    signers: tuple[str, ...] = ()  # with --partial, all whose receipts these are

    @property
    def exit_code(self) -> Exit:
        return Exit.OK if self.valid else Exit.NO

    def show(self, context: Context) -> None:
        if self.exported:
            context.say(f"All {self.receipts:,} receipts are signed by {self.receiver},")
            context.say(f"with none changed or left out up to {terms.when(self.exported)}.")
        elif self.valid:
            context.say(f"All {self.receipts:,} receipts are signed, and others may be left out.")
            for signer in self.signers:
                context.say(signer, indent=2)
        else:
            context.say((f"{self.fault}.", "bold red"))


@dataclass(frozen=True)
class Tree:  # Who delegated to whom, from each root down.
    roots: list[Node]
    others: list[Node]  # callers who showed no sound grant of their own
    names: dict[str, str]

    def show(self, context: Context) -> None:
        for node in (*self.roots, *self.others):
            if self.others and node is self.others[0]:
                context.say(("Under no grant:", "bold"))
            for line in node.lines(self.names):
                context.say(line)
        if not self.roots and not self.others:
            context.say("No receipts.")


async def list_receipts(*, limit: int = 50, context: Common) -> Receipts:
    """List this agent's latest decisions, oldest first.

    Args:
        limit: The most to list.
    """
    if limit < 1:
        raise BadInput("usage", "The limit is at least 1", "Pass a larger one")
    agent = await context.start()
    return Receipts(list(map(Entry.of, agent.audit(limit))), context.names(agent))


async def export(path: Path, /, *, context: Common) -> Exported:
    """Write all receipts to a file that anyone can verify. It shows the actions that were reviewed.

    Args:
        path: A new file to write them to, one JSON object a line.
    """
    agent = await context.start()
    lines = [receipt.encode() + b"\n" for receipt in agent.export_audit()]
    with explained(f"write {path}", "Choose a new name, in a folder that can be written to"):
        write_private(path, b"".join(lines), replace=False)
    return Exported(path, len(lines) - 1)


async def verify(
    path: Path | None = None,
    /,
    *,
    receiver: str | None = None,
    partial: bool = False,
    context: Common,
) -> Verified:
    """Check the signatures and the chain of an export, with no node, or of this agent's record.

    Args:
        path: A file from `audit export`.
        receiver: Whose record it must be. Anyone can make up one of their own.
        partial: The file is from `audit ask --save`, so check each receipt by itself.
    """
    signing = Signing(context)
    expected = receiver and await signing.address(receiver)
    try:
        if partial and path:
            return _verify_each(path, expected)
        [last] = deque(await _verified(signing, path), maxlen=1)
    except BadData as error:
        return Verified(False, error.message, None, 0, None)
    if expected not in (None, last.receiver):
        return Verified(False, f"It is the record of {last.receiver}", last.receiver, 0, None)
    exported = datetime.fromtimestamp(last.time, UTC)
    return Verified(True, None, last.receiver, last.number - 1, exported)


async def tree(path: Path | None = None, /, *, context: Common) -> Tree:
    """Draw who let whom ask for what, from the person down, and what came of it.

    Args:
        path: A file from `audit export`. Without it, this agent's record.
    """
    from algochat.delegation.tree import grow

    signing = Signing(context)
    roots, others = grow(await _verified(signing, path))
    return Tree(list(map(Node.of, roots)), list(map(Node.of, others)), signing.names())


def _verify_each(path: Path, expected: str | None) -> Verified:
    from algochat.delegation.audit import forgery

    signers: Counter[str] = Counter()
    for receipt in _read(path):
        signers[receipt.receiver] += 1
        is_foreign = expected not in (None, receipt.receiver)
        if fault := f"is by {receipt.receiver}" if is_foreign else forgery(receipt):
            return Verified(False, f"Receipt {signers.total()} {fault}", None, 0, None)
    if not signers:
        return Verified(False, "The file holds no receipt", None, 0, None)
    return Verified(True, None, expected, signers.total(), None, tuple(signers))


async def _verified(signing: Signing, path: Path | None) -> Iterator["Decision"]:
    from algochat.delegation.audit import verifying

    return verifying(_read(path) if path else (await signing.agent()).export_audit())


def _read(path: Path) -> Iterator["Decision"]:
    from algochat.delegation.audit import Decision

    fix = "Give a file that `audit export` wrote, as it wrote it"
    with (
        explained("read the export", fix),
        path.open(encoding="utf-8-sig", errors="replace") as file,
    ):
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            try:
                if line.strip():
                    yield Decision.decode(line.encode())
            except BadData:
                message = f"Line {number} is not a receipt as one line of JSON in UTF-8"
                raise BadData(message, code="bad_record", fix=fix) from None


OPERATIONS = (
    Group("audit", "See and prove what this agent allowed and refused."),
    Operation("audit", list_receipts),
    Operation("audit list", list_receipts),
    Operation("audit ask", ask),
    Operation("audit export", export),
    Operation("audit verify", verify),
    Operation("audit tree", tree),
)
