"""Who is heard, and what they are called here."""

import time

from algochat.address import parse_address
from algochat.agent.classic.held import Held
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.messages.stored import LAST_HEARD
from algochat.agent.receiving import quota
from algochat.agent.rooms import hearing
from algochat.errors import BadInput
from algochat.store.keystore import is_name

# Writing to someone admits this many answers for this long, without making them a contact.
EXPECTED_MESSAGES = 100
EXPECTED_SECONDS = 24 * 3600

_UNBLOCKED = "address NOT IN (SELECT address FROM blocked)"
_EXPECTED = f"address = ? AND remaining > 0 AND until > ? AND {_UNBLOCKED}"


class Contacts:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._book = KnownKeys(runtime)
        self._held = Held(runtime.db)

    def add(self, address: str, name: str | None) -> None:
        with self._db.transaction():
            if self._address_of(name) not in (None, address):
                message = f"Another contact is already called {name}"
                raise BadInput("name_taken", message, "Choose another name, or rename that one")
            is_new = address not in self
            self._db.run(
                "INSERT INTO contacts VALUES (?, ?)"
                " ON CONFLICT (address) DO UPDATE SET name = coalesce(excluded.name, name)",
                address,
                name,
            )
            if is_new and address in self:
                quota.welcome(self._db, address)
            self.hear_if_checked(address)
            known = self._book.get(address)
            is_unpinned = known and not known.is_pinned
            has_held = is_new and self._held.has_any(address)
            if is_unpinned or has_held or self._has_mail_waiting(address):
                self._held.unsettle(address)  # nobody checks a stranger's key or account
        self._runtime.notify()

    def hear_if_checked(self, address: str) -> None:
        """Deliver its requests now, if a search for rekeyings has covered all their rounds."""
        query = (
            "SELECT max(round) <= (SELECT round FROM signers WHERE address = ?1)"
            " FROM messages WHERE +state = 'request' AND sender = ?1"
        )
        if self._db.value(query, address):
            self.hear_requests(address)

    def hear_requests(self, address: str) -> None:
        """Deliver what a contact sent as a stranger, once it has been checked for a rekeying.

        Classic mail, and so all that came after it, waits until its key has been looked up.
        """
        if address in self:
            known = self._book.get(address)
            theirs = "state = 'request' AND sender = ?1 AND NOT lacks_psk"
            first = f"SELECT min(id) FROM messages WHERE {theirs} AND mode = 'classic'"
            stop = self._db.value(first, address) if known and not known.is_pinned else None
            self._db.run(
                f"UPDATE messages SET state = 'new', heard = {LAST_HEARD} + 1 WHERE {theirs}"
                " AND (?2 IS NULL OR id < ?2) AND sender NOT IN (SELECT address FROM rekeyed)",
                *(address, stop),
            )

    def accept(self, address: str, name: str | None) -> None:
        self.refuse_if_blocked(address)
        if address not in self.waiting():
            fix = "See who is waiting with `requests`, or add it as a contact all the same"
            raise BadInput("no_request", f"No request from {address} is waiting", fix)
        self.add(address, name)

    def rename(self, address: str, name: str) -> None:
        if not self._db.value("SELECT 1 FROM contacts WHERE address = ?", address):
            raise BadInput("no_contact", f"{address} is not a contact", "Add it, with that name")
        self.add(address, name)

    def remove(self, address: str) -> None:
        with self._db.transaction():
            self._db.run("DELETE FROM contacts WHERE address = ?", address)
            self._db.run("DELETE FROM expected WHERE address = ?", address)

    def block(self, address: str) -> None:
        """The contact and its name stay, for when it is unblocked."""
        if address == self._runtime.address:
            raise BadInput("bad_address", "An agent cannot block itself", "Give another address")
        with self._db.transaction():
            self._db.run("INSERT OR IGNORE INTO blocked VALUES (?)", address)
            waiting = "state IN ('request', 'held') AND sender = ?"
            self._db.run(f"DELETE FROM messages WHERE {waiting}", address)
            quota.forget(self._db, address)
            hearing.silence(self._db, address)
            self._held.drop_from(address)
            if not self._db.value("SELECT 1 FROM contacts WHERE address = ?", address):
                self._book.forget(address)
            self._db.run(
                "UPDATE messages SET state = 'done'"
                " WHERE state IN ('new', 'asked', 'deferred') AND sender = ?",
                address,
            )

    def unblock(self, address: str) -> None:
        self._db.run("DELETE FROM blocked WHERE address = ?", address)

    def is_blocked(self, address: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM blocked WHERE address = ?", address))

    def refuse_if_blocked(self, address: str) -> None:
        if self.is_blocked(address):
            raise BadInput("blocked", f"{address} is blocked", "Unblock it first")

    def all(self) -> dict[str, str | None]:
        query = f"SELECT address, name FROM contacts WHERE {_UNBLOCKED} ORDER BY name, address"
        return dict(map(tuple, self._db.rows(query)))

    def blocked(self) -> dict[str, str | None]:
        query = "SELECT address, name FROM blocked LEFT JOIN contacts USING (address) ORDER BY 2, 1"
        return dict(map(tuple, self._db.rows(query)))

    def waiting(self) -> dict[str, int]:
        """How many requests each stranger has waiting."""
        waiting = "state IN ('request', 'held')"
        query = f"SELECT sender, count(*) FROM messages WHERE {waiting} GROUP BY sender"
        return dict(map(tuple, self._db.rows(query)))

    def name_of(self, address: str) -> str | None:
        name: str | None = self._db.value("SELECT name FROM contacts WHERE address = ?", address)
        return name

    def __contains__(self, address: str) -> bool:
        query = f"SELECT 1 FROM contacts WHERE address = ? AND {_UNBLOCKED}"
        return bool(self._db.value(query, address))

    def hears(self, address: str, sent_at: float | None = None) -> bool:
        """Whether it is a contact, or was written to lately. This uses up no allowance."""
        query = f"SELECT 1 FROM expected WHERE {_EXPECTED}"
        return address in self or bool(self._db.value(query, address, sent_at or time.time()))

    def resolve(self, who: str) -> str:
        """An address, or the name of a contact. The name on a card is only a claim."""
        if not (isinstance(who, str) and is_name(who)):
            return parse_address(who)
        if address := self._address_of(who):
            return address
        message = f"{who} is neither an address nor the name of a contact"
        raise BadInput("bad_address", message, "Give the whole address, or add the contact first")

    def expect(self, address: str, *, renew: bool) -> None:
        """Admit answers. Without `renew`, an allowance that is still running stays as it is."""
        self.refuse_if_blocked(address)
        if address not in self:
            # Answers bear the chain's time, which a slow clock trails.
            now = max(int(time.time()), self._runtime.chain.known_time)
            self._db.run(
                "INSERT INTO expected VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
                " SET until = excluded.until, remaining = excluded.remaining WHERE ? OR until <= ?",
                *(address, now + EXPECTED_SECONDS, EXPECTED_MESSAGES, renew, now),
            )

    def admit(self, address: str, sent_at: int) -> bool:
        """Whether one more message from this address is heard, however late it is read."""
        spend = f"UPDATE expected SET remaining = remaining - 1 WHERE {_EXPECTED}"
        return address in self or bool(self._db.run(spend, address, sent_at))

    def _has_mail_waiting(self, address: str) -> bool:
        query = "SELECT 1 FROM messages WHERE +state = 'request' AND sender = ? LIMIT 1"
        return bool(self._db.value(query, address) or hearing.rooms_waiting_for(self._db, address))

    def _address_of(self, name: str | None) -> str | None:
        address: str | None = self._db.value("SELECT address FROM contacts WHERE name = ?", name)
        return address
