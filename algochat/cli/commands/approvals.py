"""Commands with which people answer reviews, which are requests to approve one action."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Self

from algochat.cli import terms
from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.cli.signing import Signing, Unsigned, tell_person
from algochat.errors import BadInput

if TYPE_CHECKING:
    from algochat.delegation.approval import Review


@dataclass(frozen=True)
class Action:  # What a review asks people to approve.
    id: str
    receiver: str
    caller: str
    via: tuple[str, ...]  # the issuers of the caller's grant, from the root down
    task: str
    arguments: str  # JSON, exactly as it is signed
    scopes: tuple[str, ...]
    quorums: list[tuple[int, tuple[str, ...]]]  # how many, and of whom
    deadline: datetime
    review: str  # its text form, for an approver whose agent was not sent it
    names: dict[str, str]

    @classmethod
    def of(cls, review: "Review", names: terms.Names) -> Self:
        seen = {review.receiver, review.caller, *review.via, *review.approvers}
        same = ("id", "receiver", "caller", "via", "task", "arguments", "scopes")
        return cls(
            quorums=[(quorum.needed, quorum.approvers) for quorum in review.quorums],
            deadline=datetime.fromtimestamp(review.deadline, UTC),
            review=str(review),
            names={address: name for address, name in names.items() if address in seen},
            **{field: getattr(review, field) for field in same},
        )

    def lines(self) -> Iterator[str]:
        receiver = self.names.get(self.receiver, f"{self.receiver} (not a contact)")
        caller, *via = (self.names.get(who, who) for who in (self.caller, *self.via))
        yield f"{self.id[: terms.SHORT_ID]}  {receiver} would run {self.task!a} for {caller}"
        yield f"  with      {self.arguments}"
        yield f"  needing   {', '.join(self.scopes)}"
        yield f"  granted   {' > '.join([*via, caller]) if via else 'as a root'}"
        for needed, approvers in self.quorums:
            yield f"  asked of  {terms.quorum(needed, approvers, self.names)}"
        yield f"  until     {terms.when(self.deadline)}"


@dataclass(frozen=True)
class Waiting:  # The actions that wait for an answer.
    waiting: list[Action]

    def show(self, context: Context) -> None:
        for line in (line for action in self.waiting for line in action.lines()):
            context.say(line)
        hint = "Answer with `algochat approve ID` or `algochat deny ID`. Silence is a no."
        context.say(hint if self.waiting else "Nothing is waiting.")


@dataclass(frozen=True)
class Answer:  # An approval or a denial that has been sent.
    id: str
    approved: bool
    signer: str

    def show(self, context: Context) -> None:
        context.say("Approved " if self.approved else "Denied ", self.id[: terms.SHORT_ID])


async def approve(
    review: str | None = None,
    /,
    *,
    by: str | None = None,
    unsigned: bool = False,
    signature: str | None = None,
    yes: bool = False,
    context: Common,
) -> Waiting | Answer | Unsigned:
    """Approve one action that waits for you. With no id, list those that wait.

    Args:
        review: Its id, or its text form.
        by: The key that answers, if not the agent in use, which then only carries the answer.
        unsigned: Print the text to be signed elsewhere.
        signature: The signature on that text, in base64.
        yes: At a terminal, do not show the action and ask first.
    """
    return await _answer(context, review, by, unsigned, signature, approve=True, confirm=not yes)


async def deny(
    review: str | None = None,
    /,
    *,
    by: str | None = None,
    unsigned: bool = False,
    signature: str | None = None,
    context: Common,
) -> Waiting | Answer | Unsigned:
    """Deny one action that waits for you, whatever others say. With no id, list those that wait.

    Args:
        review: Its id, or its text form.
        by: The key that answers, if not the agent in use, which then only carries the answer.
        unsigned: Print the text to be signed elsewhere.
        signature: The signature on that text, in base64.
    """
    return await _answer(context, review, by, unsigned, signature, approve=False, confirm=False)


async def _answer(
    context: Context,
    which: str | None,
    by: str | None,
    unsigned: bool,
    signature: str | None,
    *,
    approve: bool,
    confirm: bool,
) -> Waiting | Answer | Unsigned:
    if which is None and (by or unsigned or signature is not None):
        message = "An answer needs the id of the review that it is for"
        raise BadInput("usage", message, "List them with `algochat approve`, and give one")
    signing = Signing(context)
    agent = await signing.agent()
    if which is None:
        return Waiting([Action.of(review, signing.names()) for review in await agent.reviews()])
    review = await agent.review(which)
    draft = review.draft(await signing.signer(await signing.address(by), None), approve=approve)
    if unsigned:
        return Unsigned(draft.signer, draft.text)
    if confirm and signature is None and context.interactive:
        tell_person(Action.of(review, signing.names()).lines())
        context.confirm("Approve this?")
    with context.progress("Answering"):
        await agent.deliver(review, signing.sign(draft, signature))
    return Answer(review.id, approve, draft.signer)


OPERATIONS = (Operation("approve", approve), Operation("deny", deny))
