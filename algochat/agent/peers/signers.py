"""Which key speaks for an account.

A node's report can take trust away and never give it. So a rekeying suspends an account as soon as
it is seen, and only the user's confirmation ends that. It is remembered, because closing the
account, or rekeying it again, hands control back to a key that may have been given up as stolen.
"""

from algochat.agent.session import Session
from algochat.errors import BadInput


class Signers:
    def __init__(self, session: Session) -> None:
        self._chain = session.chain
        self._db = session.db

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
