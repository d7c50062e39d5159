"""What a mind may do while it answers one contact. It never acts with the agent's own rights."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from algochat import AlgoChatError, BadInput, ContactMemory, Entry
from algochat.models.conversation import Tool
from algochat.serve.log import Reporter

_RECALLED = 10


class Recall(BaseModel):  # The arguments of `recall`. A docstring here would be sent to the model.
    query: str = Field(description="A key, the start of one, or words to look for")


class Remember(BaseModel):  # The arguments of `remember`.
    key: str = Field(description="Such as project-merlin: letters, digits and dashes")
    text: str
    long_term: bool = Field(False, description="Keep it for good, and not just for a week")


class Forget(BaseModel):  # The arguments of `forget`.
    key: str


class TellOwner(BaseModel):  # The arguments of `tell_owner`.
    text: str = Field(min_length=1, max_length=1500)


def memory_tools(memory: ContactMemory) -> dict[str, Tool]:
    """Return tools that reach only what this contact told the agent, and what is shared."""

    async def recall(args: Recall) -> list[dict[str, object]]:
        found: list[Entry] = []
        for look in (memory.list, memory.search):
            with suppress(BadInput):  # words are no key, and an empty query has no words
                found += await look(args.query.strip(), limit=_RECALLED)
        entries = {(entry.key, entry.author, entry.room): entry for entry in found}
        return [_shown(entry) for entry in list(entries.values())[:_RECALLED]]

    async def remember(args: Remember) -> str:
        await memory.set(args.key, args.text, term="long" if args.long_term else None)
        return "stored"

    async def forget(args: Forget) -> str:
        return "forgotten" if await memory.forget(args.key) else "there was no such entry"

    return {
        "recall": Tool("Look up what you have stored.", Recall, recall),
        "remember": Tool("Store something for later conversations.", Remember, remember),
        "forget": Tool("Delete something that you stored.", Forget, forget),
    }


def owner_tool(tell: Callable[[str], Awaitable[None]]) -> dict[str, Tool]:
    async def tell_owner(args: TellOwner) -> str:
        await tell(args.text)
        return "sent"

    return {"tell_owner": Tool("Send your owner a message.", TellOwner, tell_owner)}


def logged(name: str, tool: Tool, contact: str, who: str, reporter: Reporter) -> Tool:
    async def run(args: Any) -> object:
        try:
            result = await tool.run(args)
        except AlgoChatError as error:
            reporter.note("tool", f"{name} for {who} ended as {error.code}", contact)
            raise
        reporter.note("tool", f"{name} for {who}", contact)
        return result

    return Tool(tool.description, tool.arguments, run)


def _shown(entry: Entry) -> dict[str, object]:
    shown: dict[str, object] = {"key": entry.key, "text": entry.text}
    return shown | ({"library_entry_by": entry.author} if entry.room else {})
