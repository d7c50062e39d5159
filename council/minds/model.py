"""A mind that is a language model, with others to fall back on. It needs the `models` extra."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from algochat import AlgoChatError, BadInput
from algochat.models.conversation import Conversation
from algochat.models.endpoint import DEFAULT_SECONDS, Endpoint
from algochat.models.prompt import Prompt, cut_to, require_room
from council.mind import Docket
from council.minds.prompted import PromptedMind

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from algochat.models.provider import Client

T = TypeVar("T")
log = logging.getLogger("council")

FALLBACK_SECONDS = 120.0  # a model that hangs must leave the next one time within a stage


class ModelMind(PromptedMind):
    """`model` is a name such as "openai:gpt-6.1-sol", an Endpoint, a pydantic-ai Model, or a list.

    Each call goes to the first in the list that works. Raises BadInput if none can be set up.
    """

    def __init__(
        self,
        model: "str | Endpoint | Model | Sequence[str | Endpoint | Model]",
        *,
        persona: str = "",
        seconds: float = DEFAULT_SECONDS,
    ) -> None:
        super().__init__(persona)
        try:
            from algochat.models.provider import Client
        except ImportError:
            message = "Models need pydantic-ai, which is not installed"
            fix = 'Install the extra: pip install ".[models]" in a clone of the project'
            raise BadInput("no_models", message, fix) from None
        listed = [model] if isinstance(model, str) or not isinstance(model, Sequence) else model
        if not listed:
            raise BadInput("bad_model", "The list of models is empty", "Name at least one")
        self._clients: list[Client] = []
        errors: list[AlgoChatError] = []
        for place, source in enumerate(listed, 1):
            limit = seconds if place == len(listed) else min(seconds, FALLBACK_SECONDS)
            try:
                named = Endpoint(name=source) if isinstance(source, str) else source
                self._clients.append(Client(named, limit))
            except BadInput as error:
                errors.append(error)
        _raise_or_warn(errors, any_worked=bool(self._clients))
        self.label = f"model: {' or '.join(client.name for client in self._clients)}"[:200]
        self._working: list[Client] = []

    async def check(self, docket: Docket | None = None) -> None:
        """Call each model once, so that a wrong name or key shows before any fee is paid."""
        from algochat.models.exchange import fill

        async def trial(client: "Client") -> AlgoChatError | None:
            try:
                await fill(client, self._trial())
            except AlgoChatError as error:
                return error
            self._working.append(client)
            return None

        if docket:
            self._require_room(docket, self._clients)
        if not self._working:
            errors = await asyncio.gather(*map(trial, self._clients))
            _raise_or_warn(list(filter(None, errors)), any_worked=bool(self._working))
            if docket:
                self._require_room(docket, self._working)

    async def reply(self, conversation: Conversation) -> str:
        from algochat.models.exchange import talk

        # As many characters as there is room for tokens: about a quarter of the window.
        cut = cut_to(min(client.room for client in self._clients))
        return await talk(self._first, self._reply_instructions(conversation), conversation, cut)

    async def _fill(self, prompt: Prompt) -> dict[str, Any]:
        from algochat.models.exchange import fill

        return await self._first(lambda client: fill(client, prompt))

    async def _first(self, attempt: Callable[["Client"], Awaitable[T]]) -> T:
        errors = []
        for client in self._clients:
            try:
                result = await attempt(client)
            except AlgoChatError as error:
                if error.code == "token_cap":
                    raise
                errors.append(error)
            else:
                for failure in errors:
                    log.warning("%s, so %s answered", failure.message, client.name)
                return result
        raise _joined(errors)

    def _require_room(self, docket: Docket, clients: Sequence["Client"]) -> None:
        largest = max(clients, key=lambda client: client.room)
        require_room("The material", self._tokens_for(docket), largest.room, largest.name)


def _raise_or_warn(errors: Sequence[AlgoChatError], *, any_worked: bool) -> None:
    if not any_worked:
        raise _joined(errors)
    for error in errors:
        log.warning("%s, which leaves the other models in its list. %s.", error.message, error.fix)


def _joined(errors: Sequence[AlgoChatError]) -> AlgoChatError:
    if len(errors) == 1:
        return errors[0]
    kind = BadInput if all(isinstance(error, BadInput) for error in errors) else AlgoChatError
    fixes = dict.fromkeys(error.fix for error in errors)
    return kind(errors[0].code, ". ".join(error.message for error in errors), ". ".join(fixes))
