"""The messages that belong to rooms: posts, rosters, library entries and invitations."""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from algochat.agent.messages import listing
from algochat.agent.messages.stored import IS_USER_KIND
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.doubts import doubted
from algochat.store.database import Database

_IN_ROOM = f"mode = 'room' AND receiver = ? AND {listing.IS_LISTED}"
_IS_DEFERRED = "state = 'deferred' AND receiver IN (SELECT value FROM json_each(?1))"


class Deferred(NamedTuple):
    """One author's posts that have not reached the inbox."""

    author: str
    first_id: int
    last_id: int
    last_round: int


class Posts:
    """Finds and updates rooms' messages by address. A room that has moved has several."""

    def __init__(self, db: Database, messages: MessageTable) -> None:
        self._db = db
        self._messages = messages

    def at(self, addresses: list[str], limit: int | None = None) -> list[sqlite3.Row]:
        """The posts at each address in turn, or the last `limit` of those."""
        return listing.in_room(self._db, addresses, limit)

    def next_at(self, address: str, after: int) -> list[sqlite3.Row]:
        """The first post whose row id is above `after`, if there is one."""
        query = f"SELECT * FROM messages WHERE {_IN_ROOM} AND id > ? ORDER BY id LIMIT 1"
        return self._db.rows(query, address, after)

    def place_of(self, address: str, txid: str) -> tuple[int, int] | None:
        """The round and position of a post at this address, if there is one with that id."""
        query = "SELECT round, position FROM messages WHERE txid = ? AND +receiver = ?"
        return next(map(tuple, self._db.rows(query, txid, address)), None)

    def first_roster(self, address: str) -> tuple[int, int] | None:
        """The round and the time at which an address came into use."""
        query = "SELECT round, time FROM messages WHERE mode = 'room' AND receiver = ?"
        rows = self._db.rows(f"{query} AND kind = 'roster' ORDER BY id LIMIT 1", address)
        return next(map(tuple, rows), None)

    def last_roster_round(self, address: str) -> int | None:
        query = "SELECT max(round) FROM messages WHERE mode = 'room' AND receiver = ?"
        round_: int | None = self._db.value(f"{query} AND kind = 'roster'", address)
        return round_

    def has_posts(self, address: str) -> bool:
        """Whether a member has posted there, even if that has been pruned."""
        query = f"SELECT 1 FROM messages WHERE mode = 'room' AND receiver = ? AND {IS_USER_KIND}"
        return bool(self._db.value(f"{query} LIMIT 1", address))

    def entries(self, address: str, after: int, limit: int) -> list[sqlite3.Row]:
        """The first library entries whose row ids are above `after`."""
        return self._db.rows(
            "SELECT id, txid, sender, time, payload FROM messages"
            " WHERE kind = 'entry' AND mode = 'room' AND receiver = ? AND id > ?"
            " ORDER BY id LIMIT ?",
            *(address, after, limit),
        )

    # Posts on their way to the inbox

    def deferred(self, addresses: Collection[str]) -> list[Deferred]:
        query = f"SELECT sender, min(id), max(id), max(round) FROM messages WHERE {_IS_DEFERRED}"
        rows = self._db.rows(f"{query} GROUP BY sender", json.dumps(list(addresses)))
        return [Deferred(*row) for row in rows]

    def deferred_at(self, author: str | None = None) -> set[str]:
        """The addresses at which posts are deferred, or those of one author are."""
        query = "SELECT DISTINCT receiver FROM messages WHERE state = 'deferred'"
        rows = self._db.rows(f"{query} AND (?1 IS NULL OR sender = ?1)", author)
        return {address for (address,) in rows}

    def release(self, addresses: Collection[str], authors: Collection[str], before: int) -> None:
        """Deliver these authors' posts with row ids below `before`. Call this in a transaction."""
        due = f"{_IS_DEFERRED} AND sender IN (SELECT value FROM json_each(?2)) AND id < ?3"
        values = json.dumps(list(addresses)), json.dumps(list(authors)), before
        unheard = f"UPDATE messages SET state = 'done' WHERE {due} AND {doubted('sender', 'round')}"
        self._db.run(unheard, *values)
        self._messages.hear(due, *values)

    def silence(self, addresses: Collection[str]) -> None:
        """Put the posts that are waiting in the history."""
        self._db.run(
            "UPDATE messages SET state = 'done' WHERE state IN ('new', 'deferred')"
            " AND mode = 'room' AND receiver IN (SELECT value FROM json_each(?))",
            json.dumps(list(addresses)),
        )

    # Invitations

    def invitations_sent(self, after: int) -> list[sqlite3.Row]:
        return self._db.rows(
            "SELECT id, receiver, payload FROM messages INDEXED BY messages_inviting"
            " WHERE kind = 'invite' AND mode != 'hybrid' AND sender = ? AND id > ? ORDER BY id",
            *(self._db.owner, after),
        )

    def inviters_written_to(self, through: int) -> list[str]:
        """Those who had both invited this key and been written to by it, by that round."""
        rows = self._db.rows(
            "SELECT DISTINCT sender FROM messages AS invitation"
            " WHERE kind = 'invite' AND round <= ?2 AND EXISTS (SELECT 1 FROM messages"
            " WHERE sender = ?1 AND receiver = invitation.sender AND round <= ?2"
            f" AND {IS_USER_KIND})",
            *(self._db.owner, through),
        )
        return [sender for (sender,) in rows]

    def drop_invitations(self, sender: str) -> None:
        self._db.run("DELETE FROM messages WHERE kind = 'invite' AND sender = ?", sender)
