"""Decides which posts reach the inbox. Only what was chosen in this home counts.

A post is heard if the room's owner is a contact. In the agent's own room, it is heard if this home
invited its author, or has that author as a contact. Until then a post is `deferred`. So a room that
comes back from the chain after a restore is silent until someone is trusted again.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from algochat.agent.messages.stored import LAST_HEARD
from algochat.store.database import Database

# Conditions on `messages`, with the agent's address as ?1 and the room's first address as ?2.
_IS_DEFERRED = """
    state = 'deferred' AND sender NOT IN (SELECT address FROM rekeyed)
    AND receiver IN (SELECT address FROM rooms WHERE origin = ?2 AND invited)
"""
_IS_VOUCHED = """(
    SELECT iif(owner = ?1, sender, owner) IN
        (SELECT address FROM contacts UNION ALL SELECT address FROM vouched WHERE origin = ?2)
        AND (owner = ?1 OR owner NOT IN rekeyed)
    FROM rooms WHERE address = ?2
)"""
_ROOMS_OF = "(SELECT address FROM rooms WHERE owner = ?2)"


class Waiting(NamedTuple):
    """One author's posts that have not been released."""

    author: str
    is_vouched: bool
    first_id: int
    last_id: int
    last_round: int


def is_open(db: Database, room: str) -> bool:
    """Whether a post at this address could ever be heard."""
    query = "SELECT invited AND owner NOT IN blocked FROM rooms WHERE address = ?"
    return bool(db.value(query, room))


def vouch(db: Database, origin: str, members: Iterable[str], *, invite: bool) -> None:
    """Call this in a transaction, for the members that this home has put in a room of its own."""
    rows = ((origin, member, invite) for member in members)
    db.run_many("INSERT OR REPLACE INTO vouched VALUES (?, ?, ?)", rows)


def invitees(db: Database, origin: str) -> set[str]:
    """The members that this home has set out to invite."""
    query = "SELECT address FROM vouched WHERE origin = ? AND is_invitee"
    return {address for (address,) in db.rows(query, origin)}


def waiting(db: Database, origin: str) -> list[Waiting]:
    query = (
        f"SELECT sender, {_IS_VOUCHED}, min(id), max(id), max(round) FROM messages"
        f" WHERE {_IS_DEFERRED} GROUP BY sender"
    )
    return [Waiting(*row) for row in db.rows(query, db.owner, origin)]


def release(db: Database, origin: str, authors: set[str], before: int) -> None:
    """Release the posts of these authors whose row ids are below `before`."""
    db.run(
        f"UPDATE messages SET state = 'new', heard = {LAST_HEARD} + 1 WHERE {_IS_DEFERRED}"
        f" AND {_IS_VOUCHED} AND sender IN (SELECT value FROM json_each(?3)) AND id < ?4",
        *(db.owner, origin, json.dumps(list(authors)), before),
    )


def rooms_waiting_for(db: Database, contact: str) -> list[str]:
    """The rooms with deferred posts that the contact has made, or that it owns."""
    query = (
        "SELECT DISTINCT origin FROM messages JOIN rooms ON address = receiver"
        " WHERE state = ?1 AND ?2 IN (sender, owner)"
    )
    return [address for (address,) in db.rows(query, "deferred", contact)]


def silence(db: Database, blocked: str) -> None:
    """Drop what waits in the rooms of an owner that is being blocked."""
    db.run(
        "UPDATE messages SET state = ?1 WHERE state IN ('new', 'deferred')"
        f" AND mode = 'room' AND receiver IN {_ROOMS_OF}",
        *("done", blocked),
    )
