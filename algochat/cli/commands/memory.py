"""Commands for an agent's memory and its rooms' libraries."""

from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from algochat.cli.context import Common, Context, File, Text
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.memory.entry import Change, Entry
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import ContactMemory, Memory

_STAYS = "Forgetting does not erase the ledger: every value sent stays there, sealed."
_PREVIEW_CHARACTERS = 200


@dataclass(frozen=True)
class Remembered:  # One entry of the agent's memory or of a room's library.
    key: str
    text: str
    author: str
    author_name: str | None
    updated: datetime
    term: str
    expires: datetime | None
    shared: bool
    contact: str | None
    room: str | None  # set for a library's entry, whose text another member may have written
    asset_id: int | None
    locked_microalgos: int

    @classmethod
    def of(cls, entry: "Entry", names: dict[str, str]) -> Self:
        same = {f.name: getattr(entry, f.name) for f in fields(cls) if f.name != "author_name"}
        return cls(author_name=names.get(entry.author), **same)

    def heading(self, context: Context, verb: str = "") -> None:
        facts = [
            self.room and f"by {self.author_name or self.author} in room {self.room[:8]}",
            f"{self.updated.astimezone():%Y-%m-%d %H:%M}",
            self.expires and f"expires {self.expires.astimezone():%Y-%m-%d %H:%M}",
            self.shared and "shared",
            self.asset_id
            and f"asset {self.asset_id}, {format_amount(self.locked_microalgos)} locked",
        ]
        said = "; ".join(fact for fact in facts if fact)
        context.say(verb, (self.key, "bold"), (f" ({said})", "dim"))


@dataclass(frozen=True)
class Recalled:  # Entries, shown in full.
    entries: list[Remembered]

    @classmethod
    def of(cls, entries: "list[Entry]", names: dict[str, str]) -> Self:
        return cls([Remembered.of(entry, names) for entry in entries])

    def show(self, context: Context) -> None:
        for entry in self.entries:
            entry.heading(context)
            context.quote(entry.text.rstrip())
        if not self.entries:
            context.say("No entries.")


@dataclass(frozen=True)
class Listed:  # A page of entries, shown as previews.
    entries: list[Remembered]
    next_after: str | None  # if there are more, the `after` that gives them

    def show(self, context: Context) -> None:
        for entry in self.entries:
            entry.heading(context)
            line = " ".join(entry.text.split())
            cut = "..." if len(line) > _PREVIEW_CHARACTERS else ""
            context.quote(line[:_PREVIEW_CHARACTERS] + cut)
        if not self.entries:
            context.say("No entries.")
        if self.next_after:
            context.say(f"There are more: add --after={self.next_after}")


@dataclass(frozen=True)
class Changed:  # An entry that was stored or forgotten, and what that cost.
    entry: Remembered
    forgotten: bool = False
    txid: str | None = None
    fee_microalgos: int = 0
    locked_microalgos: int = 0  # below zero when it is freed

    @classmethod
    def of(cls, change: "Change", names: dict[str, str], *, forgotten: bool = False) -> Self:
        entry = Remembered.of(change.entry, names)
        return cls(entry, forgotten, change.txid, change.fee_microalgos, change.locked_microalgos)

    def show(self, context: Context) -> None:
        if self.forgotten:
            context.say("Forgot ", (self.entry.key, "bold"))
        else:
            self.entry.heading(context, "Kept ")
        if self.txid:
            context.say(
                f"Sent as {self.txid}: {_price(self.fee_microalgos, self.locked_microalgos)}"
            )
            context.say(_STAYS)


@dataclass(frozen=True)
class Quoted:  # What it would cost to keep an entry on chain.
    fee_microalgos: int
    locked_microalgos: int

    def show(self, context: Context) -> None:
        context.say(f"On chain: {_price(self.fee_microalgos, self.locked_microalgos)}")
        context.say(_STAYS)


async def set_(
    key: str,
    text: Text = None,
    /,
    *,
    file: File = None,
    term: Literal["short", "long"] | None = None,
    on_chain: bool = False,
    room: str | None = None,
    contact: str | None = None,
    context: Common,
) -> Changed:
    """Store a text under a key, in place of what was there.

    Args:
        key: Letters, digits and - _ . : /, such as project-merlin or day-2026-06-25.
        text: Up to 32 KiB. Without it, the file or standard input.
        file: A file that holds the text.
        term: short lasts a week. A new entry is long, or short if it is a contact's.
        on_chain: Keep it as an asset too, for a fee and 0.1 ALGO locked. Needed to update one.
        room: Add it to this room's library instead, for a fee.
        contact: Keep it for the conversation with this contact only.
    """
    key, text = _read(context, key, text, file)
    agent = await context.start()
    if room is not None:
        _refuse_with_room(term=term, on_chain=on_chain, contact=contact)
        change = await (await _library(agent, room)).set(key, text)
    else:
        change = await _memory(context, agent, contact).set(key, text, on_chain, term=term)
    return Changed.of(change, context.names(agent))


async def get(
    key: str, /, *, room: str | None = None, contact: str | None = None, context: Common
) -> Recalled:
    """Print the entry under a key. In a library, that is each member's, the latest first.

    Args:
        key: The entry's key.
        room: Look in this room's library.
        contact: Look as the conversation with this contact does.
    """
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import no_entry

    agent = await context.start()
    place = await _place(context, agent, room, contact)
    if isinstance(place, Library):
        entries = await place.get(key)
    else:
        entries = [entry] if (entry := await place.entry(key)) else []
    if not entries:
        raise no_entry(key)
    return Recalled.of(entries, context.names(agent))


async def list_(
    prefix: str = "",
    /,
    *,
    limit: int = 100,
    after: str = "",
    room: str | None = None,
    contact: str | None = None,
    doubted: bool = False,
    context: Common,
) -> Listed:
    """List entries in the order of their keys.

    Args:
        prefix: What their keys start with.
        limit: The most keys to list.
        after: Go on from past this key.
        room: List this room's library.
        contact: List what the conversation with this contact can recall.
        doubted: List only what a thief may have written on chain, which is otherwise withheld.
    """
    agent = await context.start()
    if doubted:
        return Listed(Recalled.of(agent.memory.doubted(), context.names(agent)).entries, None)
    place = await _place(context, agent, room, contact)
    entries = await place.list(prefix, limit=limit, after=after)
    is_more = entries and await place.list(prefix, limit=1, after=entries[-1].key)
    listed = Recalled.of(entries, context.names(agent)).entries
    return Listed(listed, entries[-1].key if is_more else None)


async def search(
    words: str,
    /,
    *,
    limit: int = 10,
    room: str | None = None,
    contact: str | None = None,
    context: Common,
) -> Recalled:
    """Find entries by their words, in the agent's memory and its libraries, the best first.

    Args:
        words: An entry needs only one of them, in its key or its text.
        limit: The most entries to print.
        room: Search this room's library only.
        contact: Search as the conversation with this contact does.
    """
    agent = await context.start()
    place = await _place(context, agent, room, contact)
    return Recalled.of(await place.search(words, limit=limit), context.names(agent))


async def promote(
    key: str, /, *, on_chain: bool = False, contact: str | None = None, context: Common
) -> Changed:
    """Make a short-term entry long-term.

    Args:
        key: The entry's key.
        on_chain: Keep it as an asset too, for a fee and 0.1 ALGO locked.
        contact: The contact whose entry it is.
    """
    agent = await context.start()
    change = await _memory(context, agent, contact).promote(key, on_chain=on_chain)
    return Changed.of(change, context.names(agent))


async def forget(
    key: str,
    /,
    *,
    on_chain: bool = False,
    room: str | None = None,
    contact: str | None = None,
    context: Common,
) -> Changed:
    """Delete an entry. What was sent to the ledger stays there, sealed.

    Args:
        key: The entry's key.
        on_chain: Destroy its asset, for a fee, which frees 0.1 ALGO. Needed if it has one.
        room: Withdraw this agent's own entry from this room's library, for a fee.
        contact: The contact whose entry it is.
    """
    from algochat.agent.memory.memory import no_entry

    agent = await context.start()
    if room is not None:
        _refuse_with_room(on_chain=on_chain, contact=contact)
        change = await (await _library(agent, room)).forget(key)
    else:
        change = await _memory(context, agent, contact).forget(key, on_chain=on_chain)
    if change is None:
        raise no_entry(key)
    return Changed.of(change, context.names(agent), forgotten=True)


async def share(key: str, /, *, contact: str | None = None, context: Common) -> Changed:
    """Let a served agent recall an entry in its conversation with any contact.

    Args:
        key: The entry's key.
        contact: Share a copy of what this contact told the agent.
    """
    agent = await context.start()
    whose = None if contact is None else context.resolve(agent, contact)
    entry = await agent.memory.share(key, contact=whose)
    return Changed(Remembered.of(entry, context.names(agent)))


async def unshare(key: str, /, *, context: Common) -> Changed:
    """Keep an entry from contacts' conversations again.

    Args:
        key: The entry's key.
    """
    agent = await context.start()
    return Changed(Remembered.of(await agent.memory.unshare(key), context.names(agent)))


async def cost(
    key: str,
    text: Text = None,
    /,
    *,
    file: File = None,
    context: Common,
) -> Quoted:
    """Say what it would cost and lock to keep a text on chain. Nothing is sent.

    Args:
        key: The entry's key.
        text: Without it, the file or standard input.
        file: A file that holds the text.
    """
    key, text = _read(context, key, text, file)
    return Quoted(*await (await context.start()).memory.cost(key, text))


def _read(context: Context, key: str, text: str | None, file: Path | None) -> tuple[str, str]:
    """Refuse bad input before an agent starts."""
    from algochat.wire.memory import MAX_TEXT_BYTES, parse_key, parse_text

    return parse_key(key), parse_text(context.text(text, file, limit=MAX_TEXT_BYTES))


async def _place(
    context: Context, agent: "Agent", room: str | None, contact: str | None
) -> "Memory | ContactMemory | Library":
    if room is None:
        return _memory(context, agent, contact)
    _refuse_with_room(contact=contact)
    return await _library(agent, room)


def _memory(context: Context, agent: "Agent", contact: str | None) -> "Memory | ContactMemory":
    if contact is None:
        return agent.memory
    return agent.memory.for_contact(context.resolve(agent, contact))


async def _library(agent: "Agent", room: str) -> "Library":
    return agent.memory.library(await agent.room(room))


def _refuse_with_room(**options: object) -> None:
    if given := [name.replace("_", "-") for name, value in options.items() if value]:
        message = (
            f"--{given[0]} does not go with --room: a library is the room's, and does not expire"
        )
        raise BadInput("usage", message, "Give one of them")


def _price(fee: int, locked: int) -> str:
    price = f"{format_amount(fee)} in fees"
    if locked:
        verb = "locked as minimum balance until it is forgotten" if locked > 0 else "freed"
        price += f", and {format_amount(abs(locked))} {verb}"
    return price


OPERATIONS = (
    Group("memory", "Keep entries: here, on chain, or in a room's library."),
    Operation("memory set", set_),
    Operation("memory get", get),
    Operation("memory list", list_),
    Operation("memory search", search),
    Operation("memory promote", promote),
    Operation("memory forget", forget),
    Operation("memory share", share),
    Operation("memory unshare", unshare),
    Operation("memory cost", cost),
)
