"""Serves requests. A task starts only after the caller's grant has passed, and then once."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from textwrap import shorten
from typing import NoReturn

from pydantic import BaseModel
from pydantic_core import to_json

from algochat.agent.mail.courier import Courier
from algochat.agent.session import Session, log
from algochat.agent.tasks.authority import Authority
from algochat.agent.tasks.task import Call, Task
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, BadData, Refused
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Answer, Ask, Failure

MAX_RUNNING = 256
MAX_RUNNING_FOR_ONE_CALLER = 32
ANSWER_SECONDS = 3600  # how long an answer waits for a node that is down
# A refusal costs us a fee, so it is cut to about one note, and rationed by the hour.
MAX_REFUSALS = 100
MAX_REFUSALS_UNPROVED = 10
_SCOPE_BYTES = 180  # in each of a refusal's two lists


class TaskServer:
    def __init__(
        self, session: Session, tasks: Mapping[str, Task], authority: Authority, courier: Courier
    ) -> None:
        self._session = session
        self._db = session.db
        self._tasks = tasks
        self._authority = authority
        self._courier = courier
        self._running: Counter[str] = Counter()

    async def serve(self) -> NoReturn:
        while True:
            row = await self._session.until(self._claim)
            self._running[row["sender"]] += 1
            self._session.spawn(self._handle(row))

    def _claim(self) -> sqlite3.Row | None:
        """Take a request for good. An agent with no tasks leaves them for a process that has."""
        if not self._tasks or self._running.total() >= MAX_RUNNING:
            return None
        busy = [caller for caller, n in self._running.items() if n >= MAX_RUNNING_FOR_ONE_CALLER]
        rows = self._db.rows(
            "UPDATE messages SET state = 'done' WHERE id = (SELECT id FROM messages"
            " WHERE state = 'asked' AND sender NOT IN (SELECT value FROM json_each(?))"
            " ORDER BY id LIMIT 1) RETURNING *",
            json.dumps(busy),
        )
        return rows[0] if rows else None

    async def _handle(self, row: sqlite3.Row) -> None:
        caller, txid = row["sender"], row["txid"]
        try:
            ask = Ask.decode(Payload.decode(self._db.unseal(row["payload"])).body)
            if answer := await self._answer(caller, ask):
                send = partial(
                    self._courier.send, caller, Payload(Kind.ANSWER, answer.encode(), txid)
                )
                await self._session.persist(send, ANSWER_SECONDS)
        except AlgoChatError as error:
            log.warning("Request %s from %s was not answered: %s", txid, caller, error)
        finally:
            self._running -= Counter([caller])
            self._session.notify()

    async def _answer(self, caller: str, ask: Ask) -> Answer | None:
        grant = None
        try:
            grant = Grant.decode(ask.grant, self._session.genesis_hash) if ask.grant else None
            task, arguments = await self._admit(caller, grant, ask)
        except (Refused, BadData) as refusal:
            log.info("Refused %r to %s: %s", ask.task, caller, refusal.message)
            answer = _refusal(refusal)
        except Exception:
            log.exception("The request for %r could not be checked", ask.task)
            answer = _failure(ask.task)
        else:
            return await _run(ask.task, task, arguments, Call(self._authority, caller, grant))
        return answer if self._may_refuse(caller, grant) else None

    async def _admit(self, caller: str, grant: Grant | None, ask: Ask) -> tuple[Task, BaseModel]:
        """Make every check. Raises Refused."""
        self._authority.check_known(caller, grant, ())  # before any of the user's validators run
        if (task := self._tasks.get(ask.task)) is None:
            message = f"There is no task called {ask.task!r}"
            raise Refused("unknown_task", message, f"Ask for one of: {', '.join(self._tasks)}")
        arguments, needed = task.parse(ask.arguments)
        await self._authority.check(caller, grant, needed)
        if time.time() * 1000 >= ask.deadline_ms:
            message = "The request's deadline passed before it could start"
            raise Refused("too_late", message, "Allow it longer, or check both clocks")
        if grant:
            self._authority.charge(grant)
        return task, arguments

    def _may_refuse(self, caller: str, grant: Grant | None) -> bool:
        if (sponsor := self._authority.sponsor(caller, grant)) is None:
            return False
        account, proved = sponsor
        count: int = self._db.value(
            "INSERT INTO refusals VALUES (?, ?, ?, 1) ON CONFLICT DO UPDATE"
            " SET hour = excluded.hour, count = iif(hour = excluded.hour, count + 1, 1)"
            " RETURNING count",
            *(account, proved, int(time.time() // 3600)),
        )
        limit = MAX_REFUSALS if proved else MAX_REFUSALS_UNPROVED
        if count == limit + 1:
            log.warning("Refusals on the account of %s go unanswered for this hour", account)
        return count <= limit


async def _run(name: str, task: Task, arguments: BaseModel, call: Call) -> Answer:
    try:
        result = await task.function(*((arguments, call) if task.takes_call else (arguments,)))
        answer = Answer(result=to_json(result, inf_nan_mode="null"))
        Payload(Kind.ANSWER, answer.encode()).encode()  # fail here if it is too large to send
    except (Exception, asyncio.CancelledError) as error:
        current = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
            raise  # the agent is stopping
        if refusal := call.own_refusal(error):
            return _refusal(refusal)
        log.exception("The task %r failed", name)
        return _failure(name)
    return answer


def _refusal(error: AlgoChatError) -> Answer:
    link, needed, held = (
        (error.link, error.needed, error.held) if isinstance(error, Refused) else (None, (), ())
    )
    failure = Failure(
        refused=True,
        code=error.code,
        message=shorten(error.message, 250),
        fix=shorten(error.fix, 150),
        link=link,
        needed=_first_few(needed),
        held=_first_few(held),
    )
    return Answer(failure=failure)


def _first_few(scopes: tuple[str, ...]) -> tuple[str, ...]:
    lengths = accumulate(map(len, scopes))
    return tuple(s for s, total in zip(scopes, lengths, strict=True) if total <= _SCOPE_BYTES)


def _failure(name: str) -> Answer:
    message, fix = f"The task {name!r} failed", "Ask the receiver's owner to look in its log"
    return Answer(failure=Failure(refused=False, code="task_failed", message=message, fix=fix))
