"""What the page's frame shows: the home's agents, which are open, and whether any has changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from algochat.console.residents import Resident
from algochat.errors import StoreUnavailable
from algochat.store.keystore import Entry


@dataclass(frozen=True)
class Trouble:
    code: str
    message: str
    fix: str


@dataclass(frozen=True)
class Member:
    """One key of the home. While it is locked, nothing here depends on its store."""

    name: str
    address: str
    person: bool
    state: Literal["locked", "opening", "open", "stale", "failed"] = "locked"
    trouble: Trouble | None = None
    revision: int | None = None  # changes whenever its store does
    unlocked_until: float | None = None  # in Unix time, if this page has unlocked it


def members(
    entries: Mapping[str, Entry], residents: Mapping[str, Resident], until: Mapping[str, float]
) -> list[Member]:
    """The people first, and then the agents."""
    found = [_member(name, entries[name], residents.get(name), until.get(name)) for name in entries]
    return sorted(found, key=lambda member: not member.person)


def _member(name: str, entry: Entry, resident: Resident | None, until: float | None) -> Member:
    known = name, entry.address, entry.role == "person"
    if not resident:
        return Member(*known)
    watch, error, revision = resident.watch, resident.trouble, None
    try:
        revision = watch.revision() if watch else None
    except StoreUnavailable as fault:
        error = fault
    if not error:
        return Member(*known, "open" if resident.is_current else "opening", None, revision, until)
    trouble = Trouble(error.code, error.message, error.fix)
    return Member(*known, "stale" if watch else "failed", trouble, revision, until)
