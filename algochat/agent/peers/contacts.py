"""The addresses that the user has chosen to hear, to block or to take grants from."""

import json
from collections.abc import Sequence

from algochat.address import parse_address
from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime, Topic
from algochat.errors import BadInput
from algochat.store.keystore import is_name

# Writing to someone admits this many answers for this long, without making them a contact.
EXPECTED_MESSAGES = 100
EXPECTED_SECONDS = 24 * 3600

CONTACTS_CHANGED = Topic("A contact has been added or blocked, or a root removed")

# Sets of addresses, for other tables' queries. A contact that is blocked stays in CONTACTS.
CONTACTS = "(SELECT address FROM contacts)"
BLOCKED = "(SELECT address FROM blocked)"
ROOTS = "(SELECT address FROM roots)"
CONTACTS_AND_ROOTS = "(SELECT address FROM contacts UNION SELECT address FROM roots)"

_UNBLOCKED = f"address NOT IN {BLOCKED}"
_EXPECTED = f"address = ? AND remaining > 0 AND until > ? AND {_UNBLOCKED}"


class Contacts:
    """The address book. It owns the tables `contacts`, `expected`, `blocked` and `roots`.

    `address in contacts` is true of a contact that is not blocked. What becomes of an address's
    waiting mail when it is trusted or blocked is up to `receiving.trust`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._clock = Clock(runtime.chain)

    def __contains__(self, address: str) -> bool:
        query = f"SELECT 1 FROM contacts WHERE address = ? AND {_UNBLOCKED}"
        return bool(self._db.value(query, address))

    def is_listed(self, address: str) -> bool:
        """Whether it is a contact, even a blocked one."""
        return self._is_in("contacts", address)

    def all(self) -> dict[str, str | None]:
        query = f"SELECT address, name FROM contacts WHERE {_UNBLOCKED} ORDER BY name, address"
        return dict(map(tuple, self._db.rows(query)))

    def name_of(self, address: str) -> str | None:
        name: str | None = self._db.value("SELECT name FROM contacts WHERE address = ?", address)
        return name

    def resolve(self, who: str) -> str:
        """The address for an address or a contact's name. A card's name does not count."""
        if not (isinstance(who, str) and is_name(who)):
            return parse_address(who)
        if address := self._address_of(who):
            return address
        message = f"{who} is neither an address nor the name of a contact"
        raise BadInput("bad_address", message, "Give the whole address, or add the contact first")

    def add(self, address: str, name: str | None) -> None:
        """Add or rename a contact. None keeps its old name. Call this in a transaction."""
        if self._address_of(name) not in (None, address):
            message = f"Another contact is already called {name}"
            raise BadInput("name_taken", message, "Choose another name, or rename that one")
        self._db.run(
            "INSERT INTO contacts VALUES (?, ?)"
            " ON CONFLICT (address) DO UPDATE SET name = coalesce(excluded.name, name)",
            *(address, name),
        )
        self._runtime.notify(CONTACTS_CHANGED)

    def remove(self, address: str) -> None:
        with self._db.transaction():
            self.unlist(address)

    def unlist(self, address: str) -> None:
        self._db.run("DELETE FROM contacts WHERE address = ?", address)
        self._db.run("DELETE FROM expected WHERE address = ?", address)

    # Blocks

    def block(self, address: str) -> None:
        """Block an address. If it is a contact, it stays listed for when it is unblocked."""
        if address == self._runtime.address:
            raise BadInput("bad_address", "An agent cannot block itself", "Give another address")
        self._db.run("INSERT OR IGNORE INTO blocked VALUES (?)", address)
        self._runtime.notify(CONTACTS_CHANGED)

    def unblock(self, address: str) -> None:
        self._db.run("DELETE FROM blocked WHERE address = ?", address)

    def is_blocked(self, address: str) -> bool:
        return self._is_in("blocked", address)

    def refuse_if_blocked(self, address: str) -> None:
        if self.is_blocked(address):
            raise BadInput("blocked", f"{address} is blocked", "Unblock it first")

    def blocked(self) -> dict[str, str | None]:
        query = "SELECT address, name FROM blocked LEFT JOIN contacts USING (address) ORDER BY 2, 1"
        return dict(map(tuple, self._db.rows(query)))

    # Answers from those who are not contacts. An allowance runs by the timestamps of blocks,
    # since those are what date the answers.

    async def prepare_to_expect(self) -> None:
        """Call this before `expect`, outside its transaction. Raises NodeUnavailable."""
        await self._clock.read_timestamp()

    def expect(self, address: str, *, renew: bool) -> None:
        """Let a stranger's answers be heard. Only `renew` resets an unexpired allowance."""
        self.refuse_if_blocked(address)
        if address not in self:
            now = self._clock.next_timestamp()
            self._db.run(
                "INSERT INTO expected VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
                " SET until = excluded.until, remaining = excluded.remaining WHERE ? OR until <= ?",
                *(address, now + EXPECTED_SECONDS, EXPECTED_MESSAGES, renew, now),
            )

    def was_expected(self, address: str) -> bool:
        """Whether `expect` was called for this address, even if the allowance has run out."""
        return self._is_in("expected", address)

    def hears(self, address: str, sent_at: float | None = None) -> bool:
        """Whether the address is a contact or has answers left. This uses none of them up."""
        query = f"SELECT 1 FROM expected WHERE {_EXPECTED}"
        return address in self or bool(
            self._db.value(query, address, sent_at or self._clock.next_timestamp())
        )

    def take_answer(self, address: str, sent_at: int) -> bool:
        """Use up one of the answers allowed at the time of sending. False if none was left."""
        spend = f"UPDATE expected SET remaining = remaining - 1 WHERE {_EXPECTED}"
        return bool(self._db.run(spend, address, sent_at))

    # Roots, whose grants count here

    def trust_root(self, address: str, scopes: Sequence[str] | None) -> None:
        limit = None if scopes is None else json.dumps(scopes)
        self._db.run("INSERT OR REPLACE INTO roots VALUES (?, ?)", address, limit)

    def distrust_root(self, address: str) -> None:
        self._db.run("DELETE FROM roots WHERE address = ?", address)
        self._runtime.notify(CONTACTS_CHANGED)

    def roots(self) -> dict[str, tuple[str, ...] | None]:
        """Each root, and the scopes that it is limited to, if it is."""
        rows = self._db.rows("SELECT address, scopes FROM roots")
        return {address: scopes and tuple(json.loads(scopes)) for address, scopes in rows}

    def is_root(self, address: str) -> bool:
        return self._is_in("roots", address)

    def is_contact_or_root(self, address: str) -> bool:
        return address in self or self.is_root(address)

    def _is_in(self, table: str, address: str) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM {table} WHERE address = ?", address))

    def _address_of(self, name: str | None) -> str | None:
        address: str | None = self._db.value("SELECT address FROM contacts WHERE name = ?", name)
        return address
