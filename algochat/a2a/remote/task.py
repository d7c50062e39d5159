"""An existing A2A server as one of an agent's tasks."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from algochat.a2a.remote.errors import malformed
from algochat.a2a.remote.exchange import Exchange, RemoteResult
from algochat.a2a.remote.server import RemoteServer, log
from algochat.a2a.remote_endpoint import A2AEndpoint
from algochat.agent.tasks.answers import cut
from algochat.agent.tasks.call import Call
from algochat.attachment import File
from algochat.errors import AlgoChatError, BadInput
from algochat.models.endpoint import DEFAULT_SECONDS
from algochat.wire.request import MAX_QUESTION_BYTES

MAX_QUESTIONS = 10  # in one job. Each costs the agent a fee, and may hold the job for an hour.


class RemoteArguments(BaseModel):
    """A message for the agent."""

    model_config = ConfigDict(extra="forbid")

    text: str = Field("", description="What to ask for, in words")
    data: Any = Field(None, description="Any JSON to go with it")
    files: list[File] = Field([], max_length=100)

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if not self.contents():
            raise ValueError("give `text`, `data` or `files`")
        return self

    def contents(self) -> list[object]:
        return [value for value in (self.text, self.data, *self.files) if value not in ("", None)]


class RemoteTask:
    """Hands each job to an A2A server, in a context of its own. Making it raises BadInput.

    Use it as `agent.add_task("translate", remote.arguments, remote.run, public=True)`. `seconds`
    limits the server's work on one job, without the waits for the caller's answers.
    """

    arguments = RemoteArguments

    def __init__(self, server: str | A2AEndpoint, *, seconds: float = DEFAULT_SECONDS) -> None:
        self._server, self._seconds = RemoteServer(server), seconds

    async def check(self) -> None:
        """Fetch the server's card, and try the token. Raises BadInput."""
        await self._server.check()

    async def is_ready(self) -> bool:
        """Whether the server answers now. Pass it as a priced task's `ready`."""
        try:
            await self._server.check()
        except BadInput as error:
            log.warning("%s", error.message)
            return False
        return True

    async def run(self, args: RemoteArguments, call: Call) -> RemoteResult:
        about = {"sender": call.caller, "job": call.id, "task": call.task}
        exchange = Exchange(self._server, self._seconds, about, progress=call.progress)
        try:
            result, asked = await exchange.say(*args.contents()), 0
            while exchange.state.is_asking:
                if (asked := asked + 1) > MAX_QUESTIONS:
                    raise self._server.report(malformed(f"asked over {MAX_QUESTIONS} questions"))
                answer = await call.question(cut(exchange.question(), MAX_QUESTION_BYTES))
                result = await exchange.say(answer, may_restart=False)
        except AlgoChatError as error:
            if call.own_error(error):
                raise
            raise call.failure(error.code, error.message, error.fix) from None
        finally:
            await exchange.cancel()
        return result

    async def aclose(self) -> None:
        """Close its idle connections."""
        await self._server.aclose()
