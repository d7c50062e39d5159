"""Asks another agent to run a task, and waits for its answer."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json, to_json

from algochat.agent.mail.courier import Courier, Options
from algochat.agent.session import Session
from algochat.delegation.grant import Grant
from algochat.delegation.issue import read_grant
from algochat.errors import BadData, BadInput, Refused, SendFailed, TaskFailed, Timeout
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import MAX_TASK_NAME, Answer, Ask

MAX_TIMEOUT_SECONDS = 30 * 24 * 3600

Arguments = BaseModel | Mapping[str, Any]


async def ask(
    session: Session,
    courier: Courier,
    to: str,
    task: str,
    arguments: Arguments,
    grant: Grant | str | None,
    timeout: float,
) -> Any:
    """The task's result as JSON. Raises Refused, TaskFailed or Timeout."""
    grant = None if grant is None else read_grant(grant, session.genesis_hash)
    request = _request(task, arguments, grant, timeout)
    started = time.monotonic()
    try:
        receipt = await courier.send(
            to, Payload(Kind.ASK, request.encode()), Options(timeout=timeout)
        )
    except SendFailed as error:
        if error.code != "outcome_unknown":
            raise
        message = f"The request for {task!r} was not confirmed in {timeout:g} seconds"
        raise Timeout(
            "timeout", message, "Allow longer; if it started, it may still finish"
        ) from None
    query = "SELECT payload FROM messages WHERE kind = 'answer' AND reply_to = ? AND sender = ?"
    sealed = await session.until(
        lambda: session.db.value(query, receipt.txid, to),
        timeout,
        started=started,
        awaited=f"answer to {task!r}",
        fix="Check that the receiver is running, has tasks and trusts the grant's root; "
        "if the task has started, it may still finish",
    )
    answer = Answer.decode(Payload.decode(session.db.unseal(sealed)).body)
    if failure := answer.failure:
        words = (failure.code[:40], failure.message[:1000], failure.fix[:1000])
        if failure.refused:
            raise Refused(*words, link=failure.link, needed=failure.needed, held=failure.held)
        raise TaskFailed(*words)
    try:
        return from_json(answer.result, allow_inf_nan=False)
    except ValueError:
        raise BadData(
            f"The result of {task!r} is not JSON", fix="Tell the receiver's owner"
        ) from None


def _request(task: str, arguments: Arguments, grant: Grant | None, timeout: float) -> Ask:
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        message = "A request needs a timeout, above zero and up to 30 days"
        raise BadInput("bad_timeout", message, "Pass timeout= in seconds")
    if not (0 < len(task) <= MAX_TASK_NAME and task.isprintable()):
        message = f"A task's name is one line of up to {MAX_TASK_NAME} characters"
        raise BadInput("bad_task", message, "Use the name that the receiver declared")
    try:
        encoded = to_json(arguments)
    except PydanticSerializationError:
        message = "The arguments cannot be written as JSON"
        raise BadInput("bad_arguments", message, "Pass a pydantic model or a plain dict") from None
    deadline_ms = int((time.time() + timeout) * 1000)
    return Ask(
        task=task,
        arguments=encoded,
        deadline_ms=deadline_ms,
        grant=grant.encode() if grant else b"",
    )
