"""What a running task is told about its caller, and what it can do in the caller's name."""

import asyncio
import os
import stat
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any, TypeVar, Unpack

from algochat.agent.grants.action import Action
from algochat.agent.grants.checks import Checks, Needs
from algochat.agent.grants.control import Halted
from algochat.agent.grants.store import GrantStore
from algochat.agent.tasks import deputy
from algochat.agent.tasks.answers import cut
from algochat.agent.tasks.declaration import checked_amount
from algochat.delegation.grant import Grant
from algochat.delegation.issue import Limits
from algochat.delegation.scope import parse_scopes
from algochat.errors import AlgoChatError, BadInput, Refused, TaskFailed
from algochat.units import parse_amount
from algochat.wire.request import MAX_PROGRESS_BYTES, MAX_QUESTION_BYTES, MAX_TIMEOUT_SECONDS

E = TypeVar("E", bound=AlgoChatError)


class Call:
    """One request that has passed grant and policy. A trusted root needs no grant."""

    def __init__(self, receiver: str, grants: GrantStore, checks: Checks, action: Action) -> None:
        self._grants = grants
        self._checks = checks
        self._action = action
        self._own: list[AlgoChatError] = []
        self.id = action.id
        self.task = action.task
        self.caller = action.caller
        self.receiver = receiver
        self.scopes = action.scopes
        self.arguments: Any = action.parsed

    def __repr__(self) -> str:
        return f"<Call {self.task} from {self.caller}>"

    @property
    def is_open(self) -> bool:
        """What a task's function leaves running still serves its caller, so this stays true."""
        return True

    @property
    def grant(self) -> Grant | None:
        """The caller's grant, once it has been checked."""
        return self._action.grant if self._action.verified else None

    @property
    def passed(self) -> Grant | None:
        """What the caller passed on to this agent with `pass_on`, to ask others with."""
        return self._action.passed_on

    @property
    def stop_asked(self) -> bool:
        """Whether the job was cancelled or its grant revoked, even if its task must finish."""
        return bool(self._action.control.reasons)

    async def progress(self, text: str = "", *, fraction: float | None = None) -> None:
        """Say how far the work is. Call it as often as you like: only the newest is ever sent.

        `text` is cut to 200 bytes, and `fraction` is from 0 to 1.
        """
        is_fraction = fraction is None or (isinstance(fraction, int | float) and 0 <= fraction <= 1)
        if not (isinstance(text, str) and is_fraction):
            raise BadInput("usage", "Progress is a text, and a fraction from 0 to 1", "Pass those")
        if listener := self._action.listener:
            permille = None if fraction is None else round(fraction * 1000)
            listener.progress(cut(text, MAX_PROGRESS_BYTES), permille)
        await asyncio.sleep(0)  # so that a loop which awaits nothing else can still be stopped

    async def question(self, text: str, *, timeout: float = 3600) -> str:
        """Ask the caller something, and return the answer, which is untrusted text.

        Raises TaskFailed, for the caller to get, if it cannot be asked or does not answer in time.
        """
        if not (
            isinstance(text, str) and 0 < len(text.encode(errors="replace")) <= MAX_QUESTION_BYTES
        ):
            message = f"A question is text of 1 to {MAX_QUESTION_BYTES:,} bytes"
            raise BadInput("bad_content", message, "Shorten it, or write it as text")
        if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_TIMEOUT_SECONDS):
            message = "A question needs a timeout, above zero and up to 30 days"
            raise BadInput("bad_timeout", message, "Give it in seconds")
        listener, control = self._action.listener, self._action.control
        if listener is None or (control.has_ended and not control.stopped_by):
            message = "The task has a question, and no request is open to put it to"
            raise self.failure("cannot_ask", message, "Ask for the task with `start`")
        try:
            async with control.stoppable():
                return await listener.question(cut(text, MAX_QUESTION_BYTES), timeout)
        except (TaskFailed, Halted) as error:
            self._owned(error)
            raise

    async def require(self, *scopes: str) -> None:
        """Check grant and policy afresh for these scopes. Raises Refused, for the caller to get."""
        try:
            parsed = parse_scopes(scopes)
        except BadInput as error:  # it is usually made from a name that the caller chose
            raise self.refusal(error.code, error.message, error.fix) from None
        await self._require(parsed, None)

    async def spend(self, amount: str | int) -> None:
        """Charge "2 ALGO", or so many microalgos, to every link that has an amount.

        This only counts: it pays nobody. Raises Refused, for the caller to get.
        """
        await self._require((), parse_amount(amount) if isinstance(amount, str) else amount)

    def delegate(self, holder: str, scopes: Iterable[str], **limits: Unpack[Limits]) -> Grant:
        """Pass on part of what the caller passed, and never any of this agent's own rights."""
        if self.passed is None:
            message = "The caller passed no part of its grant on to this task"
            raise self.refusal("not_passed", message, "Ask again with pass_on=")
        try:
            return self._grants.issue(holder, scopes, self.passed, limits)
        except BadInput as error:
            raise self.refusal(error.code, error.message, error.fix) from None

    def path(self, root: str | os.PathLike[str], relative: str | os.PathLike[str]) -> Path:
        """`root / relative`. Raises Refused if that leaves the root or goes through a link."""
        if (path := _confined(root, relative)) is None:
            message = f"{os.fspath(relative)} is a link, or no name inside the task's folder"
            raise self.refusal("symlink", message, "Name the file itself")
        return path

    def refusal(self, code: str, message: str, fix: str) -> Refused:
        """An error to raise, whose words reach the caller."""
        return self._owned(Refused(code, message, fix))

    def failure(self, code: str, message: str, fix: str) -> TaskFailed:
        """An error to raise, whose words reach the caller."""
        return self._owned(TaskFailed(code, message, fix))

    def own_error(self, error: BaseException) -> AlgoChatError | None:
        """The error from this call that `error` is or holds. Any other may hold secrets."""
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(self.own_error, error.exceptions)), None)
        return next((own for own in self._own if own is error), None)

    async def _require(self, scopes: tuple[str, ...], amount: object) -> None:
        try:
            microalgos = None if scopes else checked_amount(amount)
            await self._checks.require(self._action, Needs(scopes, microalgos))
        except Refused as refusal:
            self._owned(refusal)
            raise

    def _owned(self, error: E) -> E:
        self._own.append(error)
        return error


class PulledCall(Call):
    """A call from `Agent.next_task`, which stays open until it is finished."""

    def __init__(
        self,
        receiver: str,
        grants: GrantStore,
        checks: Checks,
        action: Action,
        answered: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(receiver, grants, checks, action)
        self._answered = answered
        self.outcome: asyncio.Future[Any] = asyncio.Future()
        self.given_back = asyncio.Event()  # set when the program has finished or failed it

    @property
    def is_open(self) -> bool:
        return not self.outcome.done()

    async def finish(self, result: Any = None) -> bool:
        """Send the caller this result. Returns False, and sends none, if the job was stopped."""
        return await self._end(partial(self.outcome.set_result, result))

    async def fail(self, reason: str | Refused) -> bool:
        """As `finish`, with why the work was not done: in words, or a refusal of `require`."""
        error = (
            self.failure("task_failed", reason, "Ask again, or for less")
            if isinstance(reason, str)
            else self._owned(reason)
        )
        return await self._end(partial(self.outcome.set_exception, error))

    async def _end(self, settle: Callable[[], None]) -> bool:
        is_first = not self.given_back.is_set()
        deputy.close_pulled(self.receiver, self)
        self.given_back.set()
        # No error, since any caller could then end the program's loop by cancelling.
        if is_first and self._action.control.stopped_by:
            return False
        if not self.is_open:
            message = "This call was already finished, or ran out of time"
            raise BadInput("finished", message, "Take the next one")
        settle()
        await self._answered()
        return True


def _confined(root: str | os.PathLike[str], relative: str | os.PathLike[str]) -> Path | None:
    """`root / relative`, or None if it leaves the root, goes through a link or cannot be checked.

    A scope only matches names, so even a link within the root may lead to what it does not cover.
    """
    base, name = Path(root).resolve(), PurePath(relative)
    if name.anchor or ".." in name.parts or "\0" in str(name):
        return None
    path = base / name
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISLNK(path.lstat().st_mode):
                return None
        return path if Path(os.path.realpath(path)) == path else None
    except (OSError, UnicodeError):  # as for a name that is too long
        return None
