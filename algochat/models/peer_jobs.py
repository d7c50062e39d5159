"""Runs a model's calls of peers' tasks as jobs, and tells it in JSON how each one stands.

A job can outlast a tool's call, and can have a question. Then the model is given the job's id, and
goes on with `follow`, so that it never has to ask and pay again. It can follow only the jobs that
were started here, and can answer only a question that it was shown.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from algochat.agent.agent import Agent
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.tasks.handles import Job
from algochat.agent.tasks.outgoing import encode_arguments
from algochat.attachment import replace_files
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, BadInput, SendFailed, Timeout
from algochat.models.conversation import first_problem
from algochat.models.peer_tasks import PeerTask
from algochat.models.prompt import shown
from algochat.units import format_amount

MAX_RESULT = 50_000  # characters of a result that a model is given
MAX_REMEMBERED = 1000  # jobs that have not been seen to end
_REPEAT_SECONDS = 600  # after a call is left unfinished, the same again is taken for a mistake
_SHORT_ID = 12
_BRIEF_QUESTION = 100  # characters
_BRIEF_SECONDS = 0.001

Outcome = dict[str, Any]


class Follow(BaseModel):  # The arguments of `follow`. A docstring here would be sent to the model.
    model_config = ConfigDict(extra="forbid")

    job: str = Field(description="Its id")
    answer: str = Field("", description="The answer to its question, if it has asked one")
    cancel: bool = Field(False, description="Stop it, since it is no longer wanted")


@dataclass
class Started:
    """What is remembered of a job."""

    tool: str
    call: str  # a digest of the tool's name and arguments
    question: str | None = None  # the id of the last one that was shown
    asks: str = ""  # its text, until it is answered
    left_at: float = 0  # when a call last ended, or was cut off, with the job unfinished


class PeerJobs:
    """The jobs of one model. No method raises an AlgoChatError: each is an outcome's `error`."""

    def __init__(
        self,
        agent: Agent,
        follow_name: str,
        *,
        wait: float,
        allowance: Allowance | None,
        grant: Grant | str | None = None,
        on_behalf_of: str | None = None,
        advice: str = "",
    ) -> None:
        """`follow_name` is the name of the tool for `follow`. `advice` is for unfinished jobs."""
        self._advice = advice
        self._agent = agent
        self._follow_name = follow_name
        self._wait = wait
        self._allowance = allowance
        self._grant = grant
        self._on_behalf_of = on_behalf_of
        self.started: dict[str, Started] = {}  # by id, the oldest first

    async def call(
        self,
        task: PeerTask,
        arguments: Mapping[str, Any],
        on_sent: Callable[[str], None] | None = None,
    ) -> Outcome:
        try:
            task.check(encoded := encode_arguments(arguments))
            call = json.dumps([task.name, json.loads(encoded)], sort_keys=True)
            started = Started(task.name, hashlib.sha256(call.encode()).hexdigest())
            self._refuse_repeat(started)
        except AlgoChatError as error:
            return failure("not_sent", error)
        try:
            return await self._start(task, arguments, started, on_sent)
        except asyncio.CancelledError:  # as by a framework's timeout, after which it may retry
            started.left_at = time.time()
            raise

    async def _start(
        self,
        task: PeerTask,
        arguments: Mapping[str, Any],
        started: Started,
        on_sent: Callable[[str], None] | None,
    ) -> Outcome:
        began, sent = time.monotonic(), list[str]()

        def remember(id_: str, _: int) -> None:
            sent.append(id_)
            self.started[id_] = started
            if len(self.started) > MAX_REMEMBERED:
                self.forget(next(iter(self.started)))
            if on_sent:
                on_sent(id_)

        try:
            job = await self._agent.start(
                *(task.peer, task.task, arguments),
                grant=self._grant,
                # The model was told this price, so a peer that has raised it gets nothing.
                max_price=format_amount(task.price_microalgos),
                allowance=self._allowance,
                on_behalf_of=self._on_behalf_of,
                on_sent=remember,
            )
        except AlgoChatError as error:
            if sent and not _was_given_up(error):
                return self._unfinished(sent[0], {"state": "sending"})
            for id_ in sent:
                self.forget(id_)
            return failure("not_sent", error)
        return await self._wait_for(sent[0], job, began)

    async def follow(self, arguments: Mapping[str, Any]) -> Outcome:
        began = time.monotonic()
        try:
            wanted = _read_follow(arguments)
            id_, started = self._find(wanted.job)
            job = await self._agent.jobs.get(id_)
            if wanted.cancel:
                await job.cancel()
            elif wanted.answer:
                await job.answer(wanted.answer, question=started.question or "unseen")
                started.asks = ""
        except AlgoChatError as error:
            return failure("unknown", error)
        return await self._wait_for(id_, job, began)

    def unfinished(self) -> list[Outcome]:
        """For a model that no longer has the calls in front of it."""
        return [
            {"job": id_[:_SHORT_ID], "tool": each.tool}
            | ({"question": each.asks[:_BRIEF_QUESTION]} if each.asks else {})
            for id_, each in self.started.items()
        ]

    def forget(self, id_: str) -> None:
        self.started.pop(id_, None)

    async def outcome(self, id_: str, job: Job) -> Outcome:
        """How the job stands, as of `job.latest`."""
        update = job.latest
        if update.is_final:
            self.forget(id_)
            return {"job": id_[:_SHORT_ID], **await _ending(job)}
        outcome: Outcome = {"state": update.state}
        if update.question and (started := self.started.get(id_)):
            started.question, started.asks = update.question, update.text
        if update.text:
            outcome["question" if update.question else "progress"] = update.text
        if update.approvers:
            outcome["approvers"] = list(update.approvers)
        if update.state == "sent":
            outcome["note"] = "It has not accepted the job. It may be away, or may not trust you."
        return self._unfinished(id_, outcome)

    async def _wait_for(self, id_: str, job: Job, began: float) -> Outcome:
        seconds = max(began + self._wait - time.monotonic(), _BRIEF_SECONDS)
        try:
            with suppress(Timeout):
                async for update in job.updates(timeout=seconds):
                    if update.question and not update.cancel_asked:
                        break
            return await self.outcome(id_, job)
        except AlgoChatError as error:
            return self._unfinished(id_, failure("unknown", error))

    def _unfinished(self, id_: str, outcome: Outcome) -> Outcome:
        if started := self.started.get(id_):
            started.left_at = time.time()
        how = "with its `answer`" if "question" in outcome else "to wait longer or to cancel it"
        advice = f"The job goes on, so do not ask again. Call {self._follow_name} {how}."
        return {"job": id_[:_SHORT_ID], **outcome, "next": f"{advice} {self._advice}".strip()}

    def _refuse_repeat(self, new: Started) -> None:
        for id_, old in self.started.items():
            if old.call == new.call and time.time() < old.left_at + _REPEAT_SECONDS:
                message = f"That very call is under way, as the job {id_[:_SHORT_ID]}"
                raise AlgoChatError("busy", message, f"Call {self._follow_name} with that id")

    def _find(self, given: str) -> tuple[str, Started]:
        start = given.strip().upper()
        found = [id_ for id_ in self.started if len(start) >= _SHORT_ID and id_.startswith(start)]
        if not found:
            message = "No unfinished job of yours has that id"
            raise BadInput("no_job", message, "Give the `job` that a tool returned")
        return found[0], self.started[found[0]]


def failure(state: str, error: AlgoChatError) -> Outcome:
    return {"state": state, "error": {k: getattr(error, k) for k in ("code", "message", "fix")}}


def _was_given_up(error: AlgoChatError) -> bool:
    """Whether a request that was stored will not be sent. After any other error, it still may."""
    return not error.request if isinstance(error, Timeout) else isinstance(error, SendFailed)


def _read_follow(arguments: Mapping[str, Any]) -> Follow:
    try:
        return Follow.model_validate({k: v for k, v in arguments.items() if v is not None})
    except ValidationError as error:
        raise BadInput("bad_arguments", first_problem(error), "Correct it") from None


async def _ending(job: Job) -> Outcome:
    try:
        result = replace_files(await job.result(), shown)
    except AlgoChatError as error:
        ending = failure(job.state, error)
    else:
        ending = {"state": "done", "result": result}
        if len(text := json.dumps(result, ensure_ascii=False)) > MAX_RESULT:
            ending = {"state": "done", "result_start": text[:MAX_RESULT], "characters": len(text)}
    paid = job.paid_microalgos - job.refunded_microalgos
    return ending | ({"paid": format_amount(paid)} if paid > 0 else {})
