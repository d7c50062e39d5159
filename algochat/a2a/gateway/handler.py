"""A2A's operations, which the SDK's routes call for each transport and version.

The SDK's own handler keeps tasks in a store of its own, and needs a running executor for each. Ours
are jobs in the home, which outlive the process, so this takes its place.
"""

import asyncio
import heapq
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.task import (
    ListTasksCursor,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_history_length,
    validate_page_size,
)
from msgspec.structs import asdict

from algochat import AlgoChatError
from algochat.a2a.gateway.card import Cards
from algochat.a2a.gateway.messages import read_answer, read_request
from algochat.a2a.gateway.records import Problem, Record, digest
from algochat.a2a.gateway.standing import Standing
from algochat.a2a.gateway.tasks import Tasks
from algochat.a2a.gateway.views import artifact_of, status_of, task_of

MAX_ID_CHARACTERS = 256
PAGE_SIZE = 50  # A2A's default
CANCEL_SECONDS = 10  # for the peer to say how a cancelled job ended, which takes two blocks
_SENDING_SECONDS = 2  # before a task is shown to a client that will not wait for its end
_RECORDS_AT_ONCE = 200  # that a listing reads before it lets other requests go on
_INTERRUPTED = ("INPUT_REQUIRED", "AUTH_REQUIRED")
_ERRORS: dict[str, type[errors.A2AError]] = {
    "no_job": errors.TaskNotFoundError,
    "no_question": errors.UnsupportedOperationError,
    "old_peer": errors.TaskNotCancelableError,
    "bad_content": errors.ContentTypeNotSupportedError,
    **dict.fromkeys(("usage", "too_large", "bad_data"), errors.InvalidParamsError),
}


class Handler(RequestHandler):
    """Answers requests that have passed the guard."""

    def __init__(self, tasks: Tasks, cards: Cards) -> None:
        self._tasks = tasks
        self._look, self._show = tasks.standings.look, tasks.standings.show
        self._cards = cards
        self._unfinished: set[asyncio.Task[None]] = set()

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            id_ = await self._accept(params)
            if params.configuration.return_immediately:
                await self._tasks.sent(id_, _SENDING_SECONDS)
                return task_of(self._show(await self._look(id_)))
            standing = await self._look(id_)
            async with aclosing(self._tasks.changes(standing)) as changes:
                while not (standing.is_final or standing.record.state in _INTERRUPTED):
                    standing = await anext(changes)
            return task_of(self._show(standing))

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_a2a_errors():
            standing = await self._look(await self._accept(params))
            async with aclosing(self._stream(standing, past_questions=False)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_a2a_errors():
            if (standing := await self._look(params.id)).is_final:
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            async with aclosing(self._stream(standing, past_questions=True)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _as_a2a_errors():
            return task_of(self._show(await self._look(params.id)))

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            record = (await self._look(params.id)).record
            if record.is_final and record.state != "CANCELED":
                raise errors.TaskNotCancelableError(f"The task's state is {record.state}.")
            await self._whoever_waits(self._tasks.cancel(params.id))
            return task_of(await self._tasks.ended(params.id, CANCEL_SECONDS))

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        validate_history_length(params)
        validate_page_size(size := params.page_size if params.HasField("page_size") else PAGE_SIZE)
        cursor = decode_list_tasks_cursor(params.page_token)
        if params.page_token and not cursor:
            raise errors.InvalidParamsError("The page token is not one of this gateway's.")
        response = a2a.ListTasksResponse(page_size=size)
        newest: list[tuple[int, str]] = []  # a heap, with one more than the page
        with _as_a2a_errors():
            async for record in self._matching(params):
                response.total_size += 1
                place = (round(record.changed * 1000) * 10**6, record.id)
                if not cursor or place < (cursor.timestamp_ns or 0, cursor.task_id):
                    (heapq.heappushpop if len(newest) > size else heapq.heappush)(newest, place)
            page = heapq.nlargest(size, newest)
            for _, id_ in page:
                standing = self._show(await self._look(id_))
                response.tasks.append(task_of(standing, with_result=params.include_artifacts))
        if len(newest) > size:
            response.next_page_token = encode_list_tasks_cursor(ListTasksCursor(*page[-1]))
        return response

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> a2a.AgentCard:
        return await self._cards.private()

    async def _refuse_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise _no_push()

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push

    async def _accept(self, params: a2a.SendMessageRequest) -> str:
        """Start a task or answer one, and return its id."""
        message = params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise _no_push()
        if max(len(message.message_id), len(message.context_id)) > MAX_ID_CHARACTERS:
            raise errors.InvalidParamsError(f"An id has up to {MAX_ID_CHARACTERS} characters.")
        key = digest(message.message_id.encode())
        if not message.task_id:
            id_ = str(uuid.UUID(key))
            parts = b"".join(part.SerializeToString(deterministic=True) for part in message.parts)
            await self._tasks.submit(id_, message.context_id, digest(parts), read_request(message))
            return id_
        if message.context_id not in ("", self._tasks.records[message.task_id].context):
            raise errors.InvalidParamsError("The task belongs to another context.")
        await self._whoever_waits(self._tasks.answer(message.task_id, key, *read_answer(message)))
        return message.task_id

    async def _whoever_waits(self, work: Coroutine[Any, Any, None]) -> None:
        """Do this to its end, even if the client leaves."""
        task = asyncio.create_task(work)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.remove)
        await asyncio.shield(task)

    async def _stream(self, standing: Standing, *, past_questions: bool) -> AsyncGenerator[Event]:
        """The task, and then its changes. An approval is given elsewhere, so it ends no stream."""
        id_, context = standing.record.id, standing.record.context
        yield task_of(self._show(standing))
        async with aclosing(self._tasks.changes(standing)) as changes:
            while not standing.is_final and (past_questions or not standing.question):
                before, standing = standing, self._show(await anext(changes))
                if standing.has_result:
                    yield a2a.TaskArtifactUpdateEvent(
                        task_id=id_,
                        context_id=context,
                        artifact=artifact_of(standing),
                        last_chunk=True,
                    )
                if (status := status_of(standing)) != status_of(before):
                    yield a2a.TaskStatusUpdateEvent(task_id=id_, context_id=context, status=status)

    async def _matching(self, params: a2a.ListTasksRequest) -> AsyncIterator[Record]:
        state = params.status and a2a.TaskState.Name(params.status).removeprefix("TASK_STATE_")
        since = params.status_timestamp_after.ToMilliseconds()
        for number, record in enumerate(self._tasks.records):
            if number % _RECORDS_AT_ONCE == 0:
                await asyncio.sleep(0)
            if params.context_id in ("", record.context):
                if not record.is_final:
                    record = (await self._look(record.id)).record
                if state in (0, record.state) and round(record.changed * 1000) >= since:
                    yield record


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except AlgoChatError as error:
        problem = Problem.of(error)
        raise _ERRORS.get(error.code, errors.InternalError)(str(problem), asdict(problem)) from None


def _no_push() -> errors.A2AError:
    return errors.PushNotificationNotSupportedError("The gateway calls no URL. Subscribe instead.")
