"""Which key speaks for an account.

A node's report can take trust away and never give it. So a rekeying suspends an account as soon as
it is seen, and only the user's confirmation ends that. It is remembered, because closing the
account, or rekeying it again, hands control back to a key that may have been given up as stolen.

Grants and messages go by one rule, which reads both the account and its history. They differ only
while that history cannot be read. A grant is then refused, and mail from a sender who has never
been checked waits. Other mail goes by the account and by the rounds that can be read, and the rest
are tried again later. Mail does not wait for rounds that the indexer has dropped for good.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from algochat.agent.session import STORE_SECONDS, Session
from algochat.errors import BadInput, NodeUnavailable, StoreUnavailable

RETRY_SECONDS = 60  # between tries at history that could not be read
PREPARE_SECONDS = 5  # that other mail waits for one sender's history
_ROUNDS_BETWEEN_WRITES = 1000  # reading these again after a restart is cheaper than a write each
_PARALLEL_CHECKS = 8


class _Skip(NamedTuple):
    """History that mail is doing without for now."""

    through: int
    until: float  # by `time.monotonic`
    cause: NodeUnavailable


class Signers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._chain = session.chain
        self._db = session.db
        self._read: dict[str, int] = {}  # ahead of the stored rounds
        self._skips: dict[str, _Skip] = {}
        self._readers = WeakValueDictionary[str, asyncio.Lock]()
        self._slow: set[str] = set()  # senders whose check has outlasted the wait for it
        self._turns = asyncio.Semaphore(_PARALLEL_CHECKS)

    async def key(self, address: str, through: int) -> str | None:
        """The key that speaks for an account in a grant, or None while it is suspended."""
        await self._read_account(address, through)
        await self._read_history(address, through, strict=True)
        key = self._expected(address)
        return None if key == address and self.was_rekeyed(address) else key

    async def is_rekeyed(self, address: str) -> bool:
        """Whether the address's own key has lost control of it, now or before."""
        through = await self._read_account(address)
        if not self.was_rekeyed(address):
            await self._read_history(address, through, strict=False)
        return self.was_rekeyed(address)

    async def prepare(self, addresses: Iterable[str], through: int) -> set[str]:
        """Make `was_rekeyed` right for these senders, up to that round at least.

        Returns those for whom that cannot be done yet, whose mail must wait. A long read goes on in
        the background, so ask again. A sender costs no request while the blocks are followed.
        """
        through = max(through, self._chain.follower.round)  # or each old batch would cost a search
        unchecked = {
            address
            for address in set(addresses) - {self._session.address}
            if self._read.get(address, -1) < through and not self.was_rekeyed(address)
        }
        checks = {
            self._session.spawn(self._check_sender(address, through)): address
            for address in unchecked - self._slow
        }
        if checks:
            done, slow = await asyncio.wait(checks, timeout=PREPARE_SECONDS)
            unchecked -= {checks[check] for check in done if check.result()}
            self._slow |= {checks[check] for check in slow}
        return unchecked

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
        through = await self._chain.now()
        account = await self._chain.account(address, through)
        if (actual := account.auth_addr or address) != signer:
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

    async def _note_signer(self, address: str, signer: str) -> None:
        """Suspend the account unless this is the signer that is expected."""

        def suspend() -> None:
            self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)
            self._db.run("UPDATE signers SET signer = NULL WHERE address = ?", address)

        if signer != self._expected(address):
            await self._session.store(suspend, STORE_SECONDS)

    def _expected(self, address: str) -> str:
        return self._db.value("SELECT signer FROM signers WHERE address = ?", address) or address

    async def _read_account(self, address: str, at_least: int = 0) -> int:
        """Look at who signs for the account now, and return the round that it was read at."""
        account = await self._chain.account(address, at_least)
        await self._note_signer(address, account.auth_addr or address)
        return account.round

    async def _check_sender(self, address: str, through: int) -> bool:
        """Blocks show every change to an account, so it is read only if some were not followed."""
        try:
            # First checks may be long, so they take turns, and known senders do not queue.
            async with nullcontext() if self._read_through(address) else self._turns:
                after = await self._read_history(address, through, strict=False)
                skip = self._skips.get(address)
                if skip and skip.cause.code != "history_gap" and not self._read_through(address):
                    raise skip.cause
                followed = self._chain.follower.rekeyings.has
                if not (after and all(map(followed, range(through, after, -1)))):
                    await self._read_account(address, through)
        except (NodeUnavailable, StoreUnavailable) as error:
            self._skips.pop(address, None)
            self._session.report((self, address), error)
            return False
        finally:
            self._slow.discard(address)
        self._session.report((self, address), None)
        return True

    async def _read_history(self, address: str, through: int, *, strict: bool) -> int:
        """Look for a rekeying in the rounds not read yet, and return the round before those."""
        async with self._readers.setdefault(address, asyncio.Lock()):
            after = whole = self._read_through(address)
            skip = self._skips.get(address)
            if skip and not strict and time.monotonic() < skip.until:
                after = max(after, skip.through)
            try:
                async for signer in self._chain.reader.rekeyings(address, after, through):
                    await self._note_signer(address, signer)
            except NodeUnavailable as error:
                if strict:
                    raise
                self._skips[address] = _Skip(through, time.monotonic() + RETRY_SECONDS, error)
                return after
            if skip and after > whole:
                self._skips[address] = skip._replace(through=max(after, through))
            else:
                self._skips.pop(address, None)
                self._read[address] = max(after, through)
                self._store_round(address, through)
            return after

    def _read_through(self, address: str) -> int:
        return max(self._stored_round(address), self._read.get(address, 0))

    def _stored_round(self, address: str) -> int:
        return self._db.value("SELECT round FROM signers WHERE address = ?", address) or 0

    def _store_round(self, address: str, round_: int) -> None:
        """This only saves reading the rounds again, so it does not wait for the store."""
        stored = self._stored_round(address)
        if not stored or round_ - stored > _ROUNDS_BETWEEN_WRITES:
            with suppress(StoreUnavailable), self._db.without_waiting():
                self._db.run(
                    "INSERT INTO signers VALUES (?, NULL, ?)"
                    " ON CONFLICT DO UPDATE SET round = max(round, excluded.round)",
                    address,
                    round_,
                )
