"""The messages that wait for the user: those of strangers, and those that lack a pre-shared key."""

import sqlite3

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.listing import NEWEST_FIRST
from algochat.agent.messages.table import UNFILED_MAIL, MessageTable, reply_topic
from algochat.agent.peers.contacts import CONTACTS, Contacts
from algochat.agent.peers.doubts import doubted
from algochat.agent.peers.signers import REKEYED, checked_through

# The plus sign keeps SQLite on the sender's index, since strangers may have very many requests.
_FROM_SENDER = "FROM messages WHERE +state = 'request' AND sender = ?1"
_UNDER_CLASSIC_KEY = "mode IN ('classic', 'hybrid')"  # which is all that shows who wrote them


class MessageRequests:
    """The messages in the states `request` and `held`. Call what changes them in a transaction."""

    def __init__(self, runtime: Runtime, contacts: Contacts, messages: MessageTable) -> None:
        self._messages = messages
        self._runtime = runtime
        self._db = runtime.db
        self._contacts = contacts

    def all(self) -> list[sqlite3.Row]:
        return self._db.rows(f"SELECT * FROM messages WHERE state = 'request' {NEWEST_FIRST}")[::-1]

    def newest_strangers(self, limit: int) -> list[str]:
        """The senders of the newest requests who are not contacts, the newest first."""
        rows = self._db.rows(
            "SELECT DISTINCT sender FROM (SELECT sender FROM messages WHERE state = 'request'"
            f" ORDER BY id DESC LIMIT ?) WHERE sender NOT IN (SELECT address FROM {CONTACTS})",
            limit,
        )
        return [sender for (sender,) in rows]

    def any_from(self, sender: str) -> bool:
        return bool(self._db.value(f"SELECT 1 {_FROM_SENDER} LIMIT 1", sender))

    def is_waiting(self, sender: str) -> bool:
        """Whether there is anything of the sender's for the user to accept."""
        query = "SELECT 1 FROM messages WHERE state IN ('request', 'held') AND sender = ? LIMIT 1"
        return bool(self._db.value(query, sender))

    def are_checked(self, sender: str) -> bool:
        """Whether the sender has requests, and was checked for a rekeying up to the last."""
        query = f"SELECT max(round) <= {checked_through('?1')} {_FROM_SENDER}"
        return bool(self._db.value(query, sender))

    def unchecked_senders(self, limit: int) -> list[str]:
        """The most recent senders whose requests have not been checked for a rekeying."""
        rows = self._db.rows(
            "SELECT sender FROM messages WHERE state = 'request'"
            f" AND round > {checked_through('sender')} AND sender NOT IN {REKEYED}"
            " GROUP BY sender ORDER BY max(id) DESC LIMIT ?",
            limit,
        )
        return [sender for (sender,) in rows]

    def hear(self, sender: str, *, stop_at_classic: bool, even_doubted: bool = False) -> None:
        """If the sender is now a contact, deliver what it sent as a stranger.

        Call this once it has been checked for a rekeying. If its classic key has yet to be looked
        up, `stop_at_classic` leaves the first under that key waiting, and all that came after.
        """
        if sender in self._contacts:
            theirs = "state = 'request' AND sender = ?1 AND NOT lacks_psk"
            first = f"SELECT min(id) FROM messages WHERE {theirs} AND {_UNDER_CLASSIC_KEY}"
            stop = self._db.value(first, sender) if stop_at_classic else None
            due = f"{theirs} AND (?2 IS NULL OR id < ?2) AND sender NOT IN {REKEYED}"
            due += "" if even_doubted else f" AND NOT {doubted('sender', 'round')}"
            self._messages.hear(due, sender, stop)

    def drop_classic(self, sender: str) -> int:
        """Delete the sender's requests under a classic key, and return how many there were."""
        these = f"state = 'request' AND sender = ? AND {_UNDER_CLASSIC_KEY}"
        return self._db.run(f"DELETE FROM messages WHERE {these}", sender)

    def drop_blocked(self, sender: str) -> None:
        """Delete what waits for the user, and put what waits for the program in the history."""
        self._db.run(
            "DELETE FROM messages WHERE state IN ('request', 'held') AND sender = ?", sender
        )
        self._db.run(
            "UPDATE messages SET state = 'done' WHERE state IN ('new', 'deferred') AND sender = ?",
            sender,
        )

    # What came without the pre-shared key that its sender should have used

    def count_lacking_psk(self) -> dict[str, int]:
        query = "SELECT sender, count(*) FROM messages WHERE lacks_psk AND state != 'done'"
        return dict(map(tuple, self._db.rows(f"{query} GROUP BY sender")))

    def excuse_psk(self, sender: str) -> list[sqlite3.Row]:
        """Stop holding the sender's mail that lacked the key, and return it in order."""
        rows = self._db.rows(
            "UPDATE messages SET lacks_psk = 0,"
            " state = iif(state != 'held', state, iif(kind = 'notice', 'unfiled', 'done'))"
            " WHERE sender = ? AND lacks_psk RETURNING id, round, mode, kind, reply_to, payload",
            sender,
        )
        self._runtime.notify(UNFILED_MAIL, *(reply_topic(row["reply_to"]) for row in rows))
        return sorted(rows, key=lambda row: row["id"])
