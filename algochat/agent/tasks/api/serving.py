"""Declaring tasks and policy, and checking callers."""

import secrets
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, Unpack

from pydantic import BaseModel

from algochat.address import parse_address
from algochat.agent.front import Front
from algochat.agent.grants.policies import HomePolicy
from algochat.agent.tasks.answers import result_of
from algochat.agent.tasks.asking import Arguments, encode_arguments
from algochat.agent.tasks.call import PulledCall
from algochat.agent.tasks.catalog import Declared
from algochat.agent.tasks.declaration import Function, Task, TaskOptions, check_name, model_of
from algochat.agent.tasks.request import Request
from algochat.delegation.grant import Grant
from algochat.delegation.policy import Policy, Rule
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadInput

F = TypeVar("F", bound=Function)


class Serving(Front):
    def __init__(self) -> None:
        super().__init__()
        self._declared = Declared()

    def task(self, *, name: str | None = None, **options: Unpack[TaskOptions]) -> Callable[[F], F]:
        """Declare `async def name(args: Model, call: Call)` as a task. Raises BadInput.

        It needs `scope`, unless it is opened to `contacts` or is `public`. Its docstring is not
        shown to callers: `description` is.
        """

        def declare(function: F) -> F:
            self.add_task(name or function.__name__, model_of(function), function, **options)
            return function

        return declare

    def add_task(
        self,
        name: str,
        model: type[BaseModel],
        function: Function | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        """`task`, for one that is made at run time. With no function, see `next_task`."""
        self._declared.add(Task(name, model, function, options))
        if self._running:
            self._running.runtime.notify()
            self._running.desk.stored_policy.save()

    def remove_task(self, name: str) -> None:
        """Stop offering a task now. One that a program only leaves out lapses after a day."""
        self._declared.remove(name)
        if self._running:
            self._running.runtime.notify()

    def set_policy(
        self,
        rules: Iterable[Rule],
        *,
        default: Literal["proceed", "block"] = "proceed",
        label: str | None = None,
    ) -> None:
        """Replace the rules that apply after a grant has passed.

        The home keeps them for the tasks that this program declares, before or after this call.
        With no tasks, they bind the whole home, beside the home-wide policies with other labels.
        They also replace a policy with the same `label`, whatever its tasks. Raises BadInput.
        """
        if default not in ("proceed", "block"):
            message = 'What no rule is about can only "proceed" or "block"'
            raise BadInput("bad_policy", message, "Pass one of those as the default")
        policy = Policy(tuple(map(Rule.model_validate, rules)), default == "block")
        if self._running:
            self._running.desk.stored_policy.set(policy, label)
        else:
            self._declared.policy = policy, label

    def policy(self) -> Policy:
        """The rules of every policy that binds this process, with each approver as an address."""
        return self._parts.desk.stored_policy.get()

    def policies(self) -> list[HomePolicy]:
        """Each policy that is in force in the home, with its tasks and its label."""
        return self._parts.desk.stored_policy.in_force()

    def clear_policies(self, label: str | None = None) -> int:
        """Remove every worker's policy from the home, or the one with `label`. Returns how many."""
        return self._parts.desk.stored_policy.clear(label)

    async def next_task(self, timeout: float | None = None) -> PulledCall:
        """Start the next request for a task that has no function. Raises Timeout.

        It has passed grant and policy just now. End it with its `finish` or `fail`.
        """
        return await self._parts.desk.pulls.next(timeout)

    async def drain(self) -> None:
        """Take no more requests until the next start, and wait for those at work to be answered.

        Those that wait for people are taken up again then.
        """
        await self._parts.desk.server.drain()

    async def perform(
        self,
        task: str,
        arguments: Arguments | None = None,
        *,
        caller: str,
        grant: Grant | str | None = None,
    ) -> Any:
        """Run one of this agent's own tasks for `caller`, just as if they had asked for it.

        With no `grant`, one that they have shown is used. Raises Refused or TaskFailed.
        """
        request = self._request(caller, grant, task, arguments)
        return result_of(await self._parts.desk.runner.perform(request))

    async def authorize(
        self,
        caller: str,
        scopes: str | Iterable[str],
        *,
        grant: Grant | str | None = None,
        action: str = "action",
        arguments: Arguments | None = None,
    ) -> None:
        """Return only if `caller` may have this done. Raises Refused.

        As for a task, this waits for any review, counts a use and leaves a receipt. With no
        `grant`, one that the caller has shown is used.
        """
        desk, request = self._parts.desk, self._request(caller, grant, action, arguments)
        request.scopes = parse_scopes(scopes)
        request.grant = request.grant or desk.wallet.shown_by(request.caller, request.scopes)
        await desk.gate.authorize(request)

    async def check_grant(
        self,
        caller: str,
        grant: Grant | str | None,
        scopes: str | Iterable[str],
        *,
        root: str | None = None,
    ) -> None:
        """Raises Refused unless the grant allows this now, and policy does not block it.

        It counts nothing, asks nobody and leaves no receipt. With `root`, only that is trusted.
        """
        desk, needed = self._parts.desk, parse_scopes(scopes)
        roots = None if root is None else {parse_address(root): None}
        shown = None if grant is None else desk.wallet.find(grant)
        await desk.authority.check(desk.resolve(caller), shown, needed, roots)
        desk.stored_policy.reviews(needed)

    def _request(
        self, caller: str, grant: Grant | str | None, task: str, arguments: Arguments | None
    ) -> Request:
        check_name(task)
        desk, id_ = self._parts.desk, f"local-{secrets.token_hex(16)}"
        shown = None if grant is None else desk.wallet.find(grant)
        return Request(id_, desk.resolve(caller), task, encode_arguments(arguments), shown)
