"""Which key speaks for an account.

A node's report can take trust away and never give it. So a rekeying suspends an account as soon as
it is seen, and only the user's confirmation ends that. It is remembered, because closing the
account, or rekeying it again, hands control back to a key that may have been given up as stolen.
"""

from algochat.agent.session import Session
from algochat.errors import BadInput

_ROUNDS_BETWEEN_WRITES = 1000  # reading these again after a restart is cheaper than a write each


class Signers:
    def __init__(self, session: Session) -> None:
        self._chain = session.chain
        self._db = session.db
        self._read: dict[str, int] = {}  # ahead of the stored rounds

    async def key(self, address: str, through: int) -> str | None:
        """The key that speaks for an account, or None while it is suspended.

        This also reads its history up to that round, for a rekeying that has since been undone.
        """
        stored = self._db.value("SELECT round FROM signers WHERE address = ?", address) or 0
        after = max(stored, self._read.get(address, 0))
        given_to = (
            await self._chain.reader.rekeyings(address, after, through) if after < through else []
        )
        if {*given_to, await self._in_control(address)} != {self._expected(address)}:
            self._suspend(address)
        self._read[address] = max(after, through)
        if not stored or through - stored > _ROUNDS_BETWEEN_WRITES:
            self._db.run(
                "INSERT INTO signers VALUES (?, NULL, ?)"
                " ON CONFLICT DO UPDATE SET round = max(round, excluded.round)",
                address,
                through,
            )
        key = self._expected(address)
        return None if key == address and self.was_rekeyed(address) else key

    async def is_rekeyed(self, address: str) -> bool:
        """Whether the address's own key has been seen to lose control of it, now or before."""
        if await self._in_control(address) != self._expected(address):
            self._suspend(address)
        return self.was_rekeyed(address)

    def was_rekeyed(self, address: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM rekeyed WHERE address = ?", address))

    def confirmed(self) -> dict[str, str]:
        """The new signer of each rekeyed account for which the user has confirmed one."""
        rows = self._db.rows("SELECT address, signer FROM signers WHERE signer IS NOT NULL")
        return {row["address"]: row["signer"] for row in rows}

    def all(self) -> dict[str, str | None]:
        query = "SELECT address, signer FROM rekeyed LEFT JOIN signers USING (address)"
        return {row["address"]: row["signer"] for row in self._db.rows(query)}

    async def confirm(self, address: str, signer: str) -> None:
        """Let `signer` speak for the account. Raises BadInput unless it controls it now."""
        through = await self._chain.latest_round()
        if (actual := await self._in_control(address)) != signer:
            message = f"The node says that {actual} signs for {address}, not {signer}"
            raise BadInput("wrong_signer", message, "Check the signer with the account's owner")
        self._trust(address, signer, through)

    def reinstate(self, address: str) -> None:
        self._trust(address, address, self._chain.follower.round)

    def _trust(self, address: str, signer: str, through: int) -> None:
        own = signer == address
        with self._db.transaction():
            row = (address, None if own else signer, through)
            self._db.run("INSERT OR REPLACE INTO signers VALUES (?, ?, ?)", *row)
            if own:
                self._db.run("DELETE FROM rekeyed WHERE address = ?", address)
            else:
                self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)

    def _suspend(self, address: str) -> None:
        with self._db.transaction():
            self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)
            self._db.run("UPDATE signers SET signer = NULL WHERE address = ?", address)

    def _expected(self, address: str) -> str:
        return self._db.value("SELECT signer FROM signers WHERE address = ?", address) or address

    async def _in_control(self, address: str) -> str:
        return (await self._chain.algod.account(address)).auth_addr or address
