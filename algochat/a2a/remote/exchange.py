"""Sends a message to an A2A server, and follows its task until that ends or asks a question."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, cast
from uuid import uuid4

from a2a.client import Client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    TaskState,
)
from pydantic import BaseModel

from algochat.a2a.parts import Content, Link, read_parts, to_parts
from algochat.a2a.remote.errors import (
    ASK_OWNER,
    explain,
    is_cut_off,
    malformed,
    may_be_bad_id,
    too_slow,
)
from algochat.a2a.remote.server import RemoteServer
from algochat.a2a.remote.state import RemoteState
from algochat.attachment import File
from algochat.errors import BadData, TaskFailed

CANCEL_SECONDS = 2.0  # to learn the task's id, and as much again to cancel it
MAX_OUTPUT_BYTES = 2 << 20  # twice what a job's result can hold, since that is compressed
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.005, 2.0
_MISSED_POLLS, _MISSED_SECONDS = 3, 0.5  # so that one lost connection does not lose the work
_STREAM_END_SECONDS = 0.05  # A stream that is read to its end leaves its connection for reuse.
_REASON_CHARACTERS = 200

Progress = Callable[[str], Awaitable[None]]


class RemoteResult(BaseModel):
    """What an A2A server made. All of it is untrusted, and no link has been fetched."""

    text: str = ""
    data: list[Any] = []
    files: list[File] = []
    links: list[Link] = []
    message: str = ""  # what it said beside its text, such as a closing remark


class Exchange:
    """One task at the server, in a new context unless `context` and `task` name earlier ones.

    `seconds` is for all of the server's work, and does not run between calls of `say`.
    """

    def __init__(
        self,
        server: RemoteServer,
        seconds: float,
        about: Mapping[str, str],
        *,
        context: str = "",
        task: str = "",
        progress: Progress | None = None,
    ) -> None:
        self._server, self._about, self._progress = server, dict(about), progress
        self._seconds = self._seconds_left = seconds
        self._client: Client | None = None
        self._heard = asyncio.Event()
        # We offer an id, because a server that makes one up need not tell it in a bare message.
        self.state = RemoteState(context or str(uuid4()), task)

    async def say(self, *values: object, may_restart: bool = True) -> RemoteResult:
        """Send texts, JSON and files. `state.is_asking` tells a question from a result.

        With `may_restart`, a task or a context that the server will not take is replaced by a new
        one. Raises AlgoChatError, which anyone may be shown, after cancelling what is unfinished.
        """
        parts = [part for value in values for part in to_parts(value)]
        clock = asyncio.get_running_loop().time
        started, work = clock(), asyncio.create_task(self._follow(parts, may_restart))
        try:
            await asyncio.wait([work], timeout=self._seconds_left)
            self._seconds_left -= clock() - started
            if not work.done():
                raise self._server.report(too_slow(self._seconds))
            return work.result()
        except BaseException:
            await self._abandon(work)
            raise

    async def cancel(self) -> None:
        """Have the server cancel the task, if it is unfinished. A failure is only logged."""
        if not (self._client and self.state.is_open):
            return
        self.state.state = TaskState.TASK_STATE_CANCELED
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._client.cancel_task(CancelTaskRequest(id=self.state.task))
        except Exception as error:  # noqa: BLE001  the SDK's parsers raise many classes
            self._server.report(malformed("did not confirm that it cancelled a task"), error)

    def question(self) -> str:
        return as_text(self._result([], self.state.message)) or "More input is needed."

    async def _abandon(self, work: asyncio.Task[RemoteResult]) -> None:
        if work.done() and not self.state.events:
            return  # The server did not take the message, so any question of its is still open.
        work.add_done_callback(lambda _: self._heard.set())
        try:
            if self._client and not self.state.task:  # Only its first event gives a task's id.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._heard.wait(), CANCEL_SECONDS)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        await self.cancel()

    async def _follow(self, parts: Sequence[Part], may_restart: bool) -> RemoteResult:
        try:
            self._client = client = await self._server.connect()
            await self._deliver(client, parts, may_restart)
            await self._poll(client)
            result = self._outcome()
        except Exception as error:  # noqa: BLE001  the SDK's parsers raise many classes
            self._server.forget_card()
            raise self._server.report(explain(error), error) from None
        if isinstance(result, TaskFailed):
            raise self._server.report(result, _words(self.state.message))
        return result

    async def _deliver(self, client: Client, parts: Sequence[Part], may_restart: bool) -> None:
        """The message is sent again only after a refusal, and never after a lost connection."""
        state = self.state
        while True:
            try:
                return await self._send(client, parts)
            except Exception as error:
                if state.events and is_cut_off(error):
                    return None  # The task goes on without its stream, and can be polled.
                if state.events or not (may_restart and may_be_bad_id(error)):
                    raise
                if state.task:
                    state.task = ""
                elif state.context:
                    state.context = ""
                else:
                    raise

    async def _send(self, client: Client, parts: Sequence[Part]) -> None:
        state, is_answer = self.state, bool(self.state.task)
        state.begin_turn()
        message = Message(
            message_id=str(uuid4()),
            role=Role.ROLE_USER,
            parts=parts,
            context_id=state.context,
            task_id=state.task,
            metadata={"algochat": self._about},
        )
        request = SendMessageRequest(message=message)
        # Returning at once gives a new task's id. After an answer it could give the old question.
        request.configuration.return_immediately = not (is_answer or self._server.streams)
        events = cast(AsyncGenerator[StreamResponse], client.send_message(request))
        async with aclosing(events):
            async for event in events:
                await self._take(event)
                # A stream may open with the task as it was before our answer.
                is_old = is_answer and state.events == 1 and event.HasField("task")
                if not (state.is_busy or (is_old and state.is_asking)):
                    with suppress(Exception):
                        async with asyncio.timeout(_STREAM_END_SECONDS):
                            await anext(events, None)
                    return

    async def _poll(self, client: Client) -> None:
        pause, missed = _FIRST_POLL_SECONDS, 0
        while self.state.is_busy:
            if not self.state.task:
                raise malformed("ended its answer with no task or message")
            await asyncio.sleep(_MISSED_SECONDS if missed else pause)
            pause = min(pause * 1.3, _LAST_POLL_SECONDS)
            try:
                task = await client.get_task(GetTaskRequest(id=self.state.task, history_length=1))
            except Exception as error:
                missed += 1
                if missed == _MISSED_POLLS or explain(error).code != "remote_unreachable":
                    raise
            else:
                missed = 0
                await self._take(StreamResponse(task=task))

    async def _take(self, event: StreamResponse) -> None:
        self.state.apply(event)
        self._heard.set()
        if self._progress and self.state.is_busy and not event.HasField("artifact_update"):
            text = _words(self.state.message)
            if text and not self._server.has_token(text.encode()):
                await self._progress(text)

    def _outcome(self) -> RemoteResult | TaskFailed:
        state = self.state
        match state.state:
            case TaskState.TASK_STATE_COMPLETED | TaskState.TASK_STATE_INPUT_REQUIRED:
                output = state.output()
                return self._result(output, state.message or ([] if output else state.earlier))
            case TaskState.TASK_STATE_REJECTED:
                # This reason is meant for the caller. That of a failure is often an exception's.
                why = self._result([], state.message).text[:_REASON_CHARACTERS].rstrip(". ")
                message = "The A2A server rejected the request" + (f": {why}" if why else "")
                return TaskFailed("remote_rejected", message, "Ask for something else")
            case TaskState.TASK_STATE_AUTH_REQUIRED:
                message = "The A2A server needs an authorisation that this agent cannot give"
                return TaskFailed("remote_auth_required", message, "Tell this agent's owner")
            case TaskState.TASK_STATE_CANCELED:
                return TaskFailed("remote_failed", "The A2A server cancelled the task", ASK_OWNER)
        return TaskFailed("remote_failed", "The A2A server says that the task failed", ASK_OWNER)

    def _result(self, output: Sequence[Part], message: Sequence[Part]) -> RemoteResult:
        encoded = [part.SerializeToString() for part in (*output, *message)]
        if sum(map(len, encoded)) > MAX_OUTPUT_BYTES:
            raise malformed(f"made over {MAX_OUTPUT_BYTES:,} bytes of output")
        if any(map(self._server.has_token, encoded)):
            raise malformed("put its token in its answer, which is therefore withheld")
        made, said = _read(output), _read(message)
        text, remark = "\n\n".join(made.texts), "\n".join(said.texts)
        return RemoteResult(
            text=text or remark,
            data=made.data + said.data,
            files=made.files + said.files,
            links=made.links + said.links,
            message=remark if text and remark.strip() != text.strip() else "",
        )


def as_text(result: RemoteResult) -> str:
    """A result for a reader who can be sent only text."""
    pieces = [
        result.text,
        *(json.dumps(value, ensure_ascii=False) for value in result.data),
        *(f"{link.name} {link.url}".strip() for link in result.links),
        *(f"[The file {file.name} is left out.]" for file in result.files),
        result.message,
    ]
    return "\n\n".join(filter(None, pieces)).strip()


def _read(parts: Sequence[Part]) -> Content:
    try:
        return read_parts(parts)
    except BadData:
        raise malformed("gave data that is not JSON") from None


def _words(parts: Sequence[Part]) -> str:
    return " ".join(part.text for part in parts).strip()
