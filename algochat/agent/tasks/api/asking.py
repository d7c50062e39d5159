"""Having other agents run their tasks."""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from algochat.agent.front import Front
from algochat.agent.tasks import deputy
from algochat.agent.tasks.answers import result_of
from algochat.agent.tasks.asking import Arguments, Errand, encode_arguments
from algochat.delegation.grant import Grant
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadData
from algochat.units import parse_amount
from algochat.wire.request import Answer, TaskInfo


class Asking(Front):
    def __init__(self) -> None:
        super().__init__()
        self._own_code = deputy.OwnCode()

    @property
    def is_deputy(self) -> bool:
        """Whether the code running here may be serving a call, and so gets no rights unasked."""
        return deputy.is_deputy(self.address, is_own_code=self._own_code.is_here)

    async def ask(
        self,
        to: str,
        task: str,
        arguments: Arguments | None = None,
        *,
        grant: Grant | str | None = None,
        timeout: float = 60,
        returns: Any = None,
        max_price: str | None = None,
        pass_on: str | Iterable[str] = (),
        wait_for_approval: bool = True,
    ) -> Any:
        """Have a task run, and return its result as JSON, or as the type that it `returns`.

        With no `grant`, a held one is picked, unless the agent `is_deputy`. Nothing is paid beyond
        `max_price`. `pass_on` gives the receiver these scopes of the grant, to ask others with.
        Raises Refused, TaskFailed, Timeout, or Pending while people are being asked.
        """
        desk, onward = self._parts.desk, parse_scopes(pass_on) if pass_on else ()
        to, encoded = desk.resolve(to), encode_arguments(arguments)
        answer = await desk.asker.ask(
            Errand(to, task, encoded, timeout, onward, wait_for_approval, self.is_deputy),
            None if grant is None else desk.wallet.find(grant),
            None if max_price is None else parse_amount(max_price),
        )
        return _typed(answer, returns)

    async def wait(self, request: str, *, timeout: float = 60, returns: Any = None) -> Any:
        """Wait again for the answer to a request, from this process or an earlier one, as `ask`."""
        await self._parts.catch_up()
        return _typed(await self._parts.desk.asker.wait(request, timeout), returns)

    async def tasks(
        self, of: str, *, grant: Grant | str | None = None, timeout: float = 60
    ) -> list[TaskInfo]:
        """An agent's tasks, with their scopes and schemas. A stranger sees only the public ones."""
        desk = self._parts.desk
        shown = None if grant is None else desk.wallet.find(grant)
        return await desk.picker.tasks(desk.resolve(of), shown, timeout, deputy=self.is_deputy)


def _typed(answer: Answer, returns: Any) -> Any:
    result = result_of(answer)
    try:
        return result if returns is None else TypeAdapter(returns).validate_json(answer.result)
    except ValidationError as error:
        message = f"The task ran, and its result is of another type: {error.errors()[0]['msg']}"
        raise BadData(message, code="bad_result", fix="Check its schema with `tasks`") from None
