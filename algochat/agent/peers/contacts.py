"""Who is heard, and what they are called here."""

import time

from algochat.address import parse_address
from algochat.agent.session import Session
from algochat.errors import BadInput
from algochat.store.keystore import is_name

# Writing to someone admits this many answers for this long, without making them a contact.
EXPECTED_MESSAGES = 100
EXPECTED_SECONDS = 24 * 3600


class Contacts:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._db = session.db

    def add(self, address: str, name: str | None) -> None:
        with self._db.transaction():
            if self._address_of(name) not in (None, address):
                message = f"Another contact is already called {name}"
                raise BadInput("name_taken", message, "Choose another name")
            self._db.run(
                "INSERT INTO contacts VALUES (?, ?)"
                " ON CONFLICT (address) DO UPDATE SET name = coalesce(excluded.name, name)",
                address,
                name,
            )
            self._db.run(
                "UPDATE messages SET state = iif(round > ?, 'new', 'done')"
                " WHERE state = 'request' AND sender = ?"
                " AND sender NOT IN (SELECT address FROM rekeyed)",
                self._db.birth_round,
                address,
            )
        self._session.notify()

    def all(self) -> dict[str, str | None]:
        rows = self._db.rows("SELECT address, name FROM contacts ORDER BY name, address")
        return {row["address"]: row["name"] for row in rows}

    def __contains__(self, address: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM contacts WHERE address = ?", address))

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
        if address not in self:
            now = int(time.time())
            self._db.run(
                "INSERT INTO expected VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
                " SET until = excluded.until, remaining = excluded.remaining WHERE ? OR until <= ?",
                *(address, now + EXPECTED_SECONDS, EXPECTED_MESSAGES, renew, now),
            )

    def admit(self, address: str, sent_at: int) -> bool:
        """Whether one more message from this address is heard, however late it is read."""
        return address in self or bool(
            self._db.run(
                "UPDATE expected SET remaining = remaining - 1"
                " WHERE address = ? AND remaining > 0 AND until > ?",
                address,
                sent_at,
            )
        )

    async def is_rekeyed(self, address: str) -> bool:
        """Whether the address's own key has ever been seen to lose control of it.

        This is remembered, because closing the account hands control back to the old key.
        """
        if (await self._session.chain.algod.account(address)).auth_addr not in (None, address):
            self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)
        return self.was_rekeyed(address)

    def was_rekeyed(self, address: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM rekeyed WHERE address = ?", address))

    def reinstate(self, address: str) -> None:
        self._db.run("DELETE FROM rekeyed WHERE address = ?", address)

    def _address_of(self, name: str | None) -> str | None:
        address: str | None = self._db.value("SELECT address FROM contacts WHERE name = ?", name)
        return address
