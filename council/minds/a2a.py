"""A mind that is an existing A2A server. It needs the `a2a` extra."""

import hashlib
import json
from collections.abc import MutableMapping
from typing import Any

from algochat import AlgoChatError
from algochat.a2a.extra import require_a2a
from algochat.a2a.remote_endpoint import A2AEndpoint
from algochat.models.conversation import Conversation
from algochat.models.endpoint import DEFAULT_SECONDS
from algochat.models.meter import Meter
from algochat.models.prompt import Prompt, estimate_tokens, require_room
from council.mind import Docket
from council.minds.prompted import ROOM_TOKENS, PromptedMind

MAX_FILES = 10  # of one answer, that are sent. The reply names the rest.
_NAME = "the A2A server"
_VERSION = 1  # of what is stored for a conversation


class A2AMind(PromptedMind):
    """`server` is the URL of an A2A server or of its card, or an A2AEndpoint. Raises BadInput.

    Each contact, and each member of each room, has a context of their own at the server, which
    keeps their history. Each turn on a council has a new one. `persona` is only for councils.
    """

    label = "a2a"  # The record is shared, so it has no URL.

    def __init__(
        self, server: str | A2AEndpoint, *, persona: str = "", seconds: float = DEFAULT_SECONDS
    ) -> None:
        super().__init__(persona)
        require_a2a()
        from algochat.a2a.remote import RemoteServer

        self._server, self._seconds = RemoteServer(server), seconds
        self._contexts = _Contexts({})
        self._tried = False

    def keep_in(self, notebook: MutableMapping[str, bytes]) -> None:
        """Keep the contexts' ids there, as in `agent.notebook("a2a")`, to outlast the process."""
        self._contexts = _Contexts(notebook)

    async def check(self, docket: Docket | None = None) -> None:
        """Fetch the card and try the token. Before a council, see that it can fill in a form."""
        if not docket:
            await self._server.check()
            return
        require_room("The material", self._tokens_for(docket), ROOM_TOKENS, _NAME)
        if not self._tried:
            await self._fill(self._trial())
            self._tried = True

    async def reply(self, conversation: Conversation) -> str:
        from algochat.a2a.remote import Exchange, as_text

        about = {"sender": conversation.sender}
        about |= {"room": conversation.room} if conversation.room else {}
        speaker = " ".join(about.values())
        context, task = self._contexts.get(speaker)
        exchange = Exchange(self._server, self._seconds, about, context=context, task=task)
        state = exchange.state
        try:
            result = await exchange.say(conversation.question)
        finally:
            if state.events:  # Otherwise the server has not heard, and nothing has changed.
                self._contexts.put(speaker, state.context, state.task if state.is_asking else "")
        if conversation.files is not None:
            conversation.files.extend(result.files[:MAX_FILES])
            del result.files[:MAX_FILES]
        return as_text(result) or (exchange.question() if state.is_asking else "")

    async def aclose(self) -> None:
        """Close its idle connections."""
        await self._server.aclose()

    async def _fill(self, prompt: Prompt) -> dict[str, Any]:
        from algochat.a2a.remote import Exchange, as_text

        meter, text = Meter.current(), self._in_words(prompt, _NAME)
        meter.allow(tokens := estimate_tokens(text))
        meter.spend(tokens)  # even if it is then cut off
        exchange = Exchange(self._server, self._seconds, {"purpose": "council"})
        output = as_text(await exchange.say(text))
        await exchange.cancel()  # Some servers wait for more input after every answer.
        meter.spend(estimate_tokens(output))
        try:
            return prompt.read(output)
        except ValueError as error:
            message = f"What the A2A server said is no answer to a council: {error}"
            fix = "Seat a server that answers with JSON when it is asked to"
            raise AlgoChatError("remote_malformed", message, fix) from None


class _Contexts:
    """Each speaker's context at the server, and the task in it that waits for their answer.

    A server that has restarted may give out an id again. So each context's owner is stored too,
    and whoever had it before starts a new one.
    """

    def __init__(self, notebook: MutableMapping[str, bytes]) -> None:
        self._notebook = notebook

    def get(self, speaker: str) -> tuple[str, str]:
        match json.loads(self._notebook.get(speaker, b"null")):
            case [version, str(context), str(task)] if version == _VERSION:
                if self._notebook.get(_owner_key(context)) == speaker.encode():
                    return context, task
        return "", ""

    def put(self, speaker: str, context: str, task: str) -> None:
        if (before := self.get(speaker)) == (context, task):
            return
        self._notebook[_owner_key(context)] = speaker.encode()
        self._notebook[speaker] = json.dumps([_VERSION, context, task]).encode()
        if before[0] not in ("", context):
            self._notebook.pop(_owner_key(before[0]), None)


def _owner_key(context: str) -> str:
    """A notebook's keys are not encrypted, and a context's id may be enough to read it."""
    return f"owner {hashlib.sha256(context.encode()).hexdigest()}"
