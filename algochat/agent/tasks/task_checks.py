"""Finds the task that a request names, and checks the caller's right to it with its arguments.

No code of the task's author runs before the grant has passed for the arguments as they were sent.
"""

from algochat.agent.grants.action import Action
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.checks import Checks
from algochat.agent.peers.contacts import Contacts
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.declaration import Task
from algochat.errors import Refused


class TaskChecks:
    """The checks that `Checks.admit` is given for a declared task. Each raises Refused."""

    def __init__(
        self, contacts: Contacts, authority: Authority, checks: Checks, catalog: Catalog
    ) -> None:
        self._contacts = contacts
        self._authority = authority
        self._checks = checks
        self._catalog = catalog

    def find(self, action: Action) -> Task:
        """The task that an action names. A refusal lists the tasks only to a trusted caller."""
        if (task := self._catalog.own.get(action.task)) is None:
            is_known = not action.grant and self._contacts.is_contact_or_root(action.caller)
            if not (is_known or self._catalog.offer(action.task)):
                self._authority.check_known(action.caller, action.grant, ())
            if action.task in (names := self._catalog.names()):
                message = f"The process that serves {action.task!r} is not running here"
                code = "too_late" if action.round else "unknown_task"
                raise Refused(code, message, "Ask again when the receiver's owner has started it")
            message = f"There is no task called {action.task!r}"
            raise Refused("unknown_task", message, f"Ask for one of: {', '.join(names)}")
        return task

    async def examine(self, action: Action, task: Task) -> None:
        """Make every check that needs no person, and parse the arguments."""
        if task.scopes:
            self._authority.check_known(action.caller, action.grant, ())
            action.scopes, action.amount = task.peek(action.arguments)
        await self.check(action, task)
        arguments, (action.scopes, action.amount) = task.parse(action.arguments)
        if task.scopes:  # a validator may have changed what is needed
            self._authority.check_known(action.caller, action.grant, action.scopes)
        action.parsed = arguments

    async def check(self, action: Action, task: Task) -> None:
        """Raises Refused unless the caller may ask for this task at this moment."""
        if task.scopes:
            await self._checks.check(action, action.scopes)
        elif task.contacts:
            await self._authority.check_contact(action.caller, action.round)
