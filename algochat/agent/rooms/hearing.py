"""Decides which posts reach the inbox. Only what was chosen in this home counts.

A post is heard if the room's owner is a contact. In the agent's own room, it is heard if this home
invited its author, or has that author as a contact. Until then a post is `deferred`. So a room that
comes back from the chain after a restore is silent until someone is trusted again.
"""

import json
from collections.abc import Iterable

from algochat.agent.mail.arrival import LAST_HEARD
from algochat.store.database import Database

# A condition on `messages`, with the agent's address as ?1.
_IS_VOUCHED = """
    state = 'deferred' AND sender NOT IN (SELECT address FROM rekeyed)
    AND EXISTS (SELECT 1 FROM rooms WHERE address = receiver AND invited AND iif(
        owner = ?1,
        sender IN (SELECT address FROM contacts) OR (origin, sender) IN vouched,
        owner IN (SELECT address FROM contacts) AND owner NOT IN rekeyed))
"""
_ROOMS_OF = "(SELECT address FROM rooms WHERE owner = ?2)"


def is_open(db: Database, room: str) -> bool:
    """Whether a post at this address could ever be heard."""
    query = "SELECT invited AND owner NOT IN blocked FROM rooms WHERE address = ?"
    return bool(db.value(query, room))


def vouch(db: Database, origin: str, members: Iterable[str]) -> None:
    """Call this in a transaction, for the members that this home has put in a room of its own."""
    db.run_many("INSERT OR IGNORE INTO vouched VALUES (?, ?)", ((origin, m) for m in members))


def waiting(db: Database, room: str) -> set[str]:
    """The authors of the posts at this address that are vouched for and not yet released."""
    query = f"SELECT DISTINCT sender FROM messages WHERE receiver = ?2 AND {_IS_VOUCHED}"
    return {sender for (sender,) in db.rows(query, db.owner, room)}


def release(db: Database, room: str, authors: set[str], through: int) -> None:
    """Release the posts of authors that were checked up to a round."""
    theirs = "receiver = ?2 AND sender IN (SELECT value FROM json_each(?3)) AND round <= ?4"
    update = f"UPDATE messages SET state = 'new', heard = {LAST_HEARD} + 1 WHERE {_IS_VOUCHED}"
    db.run(f"{update} AND {theirs}", db.owner, room, json.dumps(list(authors)), through)


def rooms_waiting_for(db: Database, contact: str) -> list[str]:
    """The addresses with deferred posts that the contact has made, or that are in its rooms."""
    query = (
        "SELECT DISTINCT receiver FROM messages"
        f" WHERE state = ?1 AND (sender = ?2 OR receiver IN {_ROOMS_OF})"
    )
    return [address for (address,) in db.rows(query, "deferred", contact)]


def silence(db: Database, blocked: str) -> None:
    """Drop what waits in the rooms of an owner that is being blocked."""
    db.run(
        "UPDATE messages SET state = ?1 WHERE state IN ('new', 'deferred')"
        f" AND mode = 'room' AND receiver IN {_ROOMS_OF}",
        *("done", blocked),
    )
