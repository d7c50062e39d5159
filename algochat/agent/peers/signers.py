"""Tracks which key controls each account, so that a key that was given up is not trusted.

A node's report can take trust away and never give it. So a rekeying suspends an account as soon as
it is seen, and only the user's confirmation ends that. It is remembered, because closing the
account, or rekeying it again, hands control back to a key that may have been given up as stolen.

Grants and messages go by one rule, which reads both the account and its history. They differ only
while that history cannot be read. A grant is then refused, and mail to or from an address that has
never been checked waits. Other mail goes by the account and by the rounds that can be read, and the
rest are tried again later. Mail does not wait for rounds that the indexer has dropped for good.
"""

import asyncio
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.errors import BadInput, NodeUnavailable, StoreUnavailable

RETRY_SECONDS = 60  # between tries at history that could not be read
PREPARE_SECONDS = 5  # how long other mail waits for the check of one sender
CATCH_UP_SECONDS = 30  # how long a caller who asked to catch up waits for that check
_ROUNDS_BETWEEN_WRITES = 1000  # reading these again after a restart is cheaper than a write each
_PARALLEL_CHECKS = 16  # searches that end together share one check for pruned history

REKEYED = "(SELECT address FROM rekeyed)"  # for other tables' queries


def checked_through(address: str) -> str:
    """SQL for the round up to which an account was searched, given the SQL for its address."""
    return f"coalesce((SELECT signers.round FROM signers WHERE address = {address}), 0)"


class _Skip(NamedTuple):
    """Unreadable history that checks for mail leave out, until it is time to try it again."""

    through: int
    until: float  # by `time.monotonic`


class _Slow(NamedTuple):
    """A check that was still running when `prepare` stopped waiting for it."""

    check: asyncio.Task[bool]
    deadline: float  # by `time.monotonic`


class Signers:
    """Searches the chain for rekeyings. It owns `signers` and `rekeyed`."""

    def __init__(self, runtime: Runtime, cursors: Cursors) -> None:
        self._cursors = cursors
        self._runtime = runtime
        self._chain = runtime.chain
        self._db = runtime.db
        self._read: dict[str, int] = {}  # ahead of the stored rounds
        self._skips: dict[str, _Skip] = {}
        self._readers = WeakValueDictionary[str, asyncio.Lock]()
        self._slow: dict[str, _Slow] = {}
        self._turns = asyncio.Semaphore(_PARALLEL_CHECKS)

    async def key(self, address: str, through: int) -> str | None:
        """The key that speaks for an account in a grant, or None while it is suspended."""
        await self._read_account(address, through)
        await self._read_history(address, through, strict=True)
        key = self._expected(address)
        return None if key == address and self.was_rekeyed(address) else key

    async def is_rekeyed(self, address: str, *, answering: bool = False) -> bool:
        """Whether the address's own key has lost control of it, now or before.

        Raises NodeUnavailable if the node cannot tell. With `answering`, unreadable history is
        ignored, because the request that is being answered was checked when it came.
        """
        through = await self._read_account(address)
        if not self.was_rekeyed(address):
            with suppress(NodeUnavailable) if answering else nullcontext():
                await self._read_history(address, through, strict=False)
        return self.was_rekeyed(address)

    async def check(self, addresses: Collection[str], through: int) -> None:
        """Bring `was_rekeyed` up to that round for these addresses, or raise."""
        through = await self._up_to_now(addresses, through)
        if not (unchecked := self._unchecked(addresses, through)):
            return
        if known := list(filter(None, map(self._read_through, unchecked))):
            await self._chain.reader.prepare_rekeyings(known, through)
        checks = [asyncio.create_task(self._check(address, through)) for address in unchecked]
        try:
            await asyncio.gather(*checks)
        finally:
            for check in checks:
                check.cancel()
            self._store_rounds(unchecked)

    async def prepare(self, addresses: Collection[str], through: int) -> set[str]:
        """Like `check`, but it returns those that cannot be checked yet, whose mail must wait.

        A slow check goes on in the background, so a later call may find it done.
        """
        try:  # up to now, or each old batch would cost a search
            through = await self._up_to_now(addresses, through)
        except NodeUnavailable:
            return self._unchecked(addresses, sys.maxsize)
        unchecked = self._unchecked(addresses, through)
        checks = {
            self._runtime.spawn(self._try_check(address, through)): address
            for address in unchecked
            if address not in self._slow or self._slow[address].check.done()
        }
        if checks:
            deadline = time.monotonic() + CATCH_UP_SECONDS
            done, slow = await asyncio.wait(checks, timeout=PREPARE_SECONDS)
            unchecked -= {checks[check] for check in done if check.result()}
            self._slow |= {checks[check]: _Slow(check, deadline) for check in slow}
        return unchecked

    async def wait_for_slow(self) -> bool:
        """Give the checks that `prepare` left running some more time. Returns whether any ended."""
        waited = list(self._slow.values())
        for check, deadline in waited:
            if (left := deadline - time.monotonic()) > 0:
                await asyncio.wait([check], timeout=left)
        self._slow = {who: slow for who, slow in self._slow.items() if not slow.check.done()}
        return any(slow.check.done() for slow in waited)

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
        add = partial(self._runtime.signing_keys.add, address, signer, by_user=True)
        await self._runtime.store(add)

    def past_and_present(self) -> set[tuple[str, str]]:
        """Pairs of a key and an account that it was ever confirmed to sign for."""
        return self._runtime.signing_keys.others()

    def reinstate(self, address: str) -> None:
        """Trust the account's own key again. Only rounds that were really read are forgiven."""
        read = self._cursors.position(self._runtime.address)
        self._trust(address, address, max(read, self._read_through(address)))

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
            await self._runtime.store(suspend, STORE_SECONDS)

    def _expected(self, address: str) -> str:
        return self._db.value("SELECT signer FROM signers WHERE address = ?", address) or address

    async def _read_account(self, address: str, at_least: int = 0) -> int:
        """Look at who signs for the account now, and return the round that it was read at."""
        account = await self._chain.account(address, at_least)
        await self._note_signer(address, account.auth_addr or address)
        return account.round

    async def _up_to_now(self, addresses: Collection[str], through: int) -> int:
        """The round to check up to. With nobody to check, as for junk, the node is not asked."""
        return max(through, await self._chain.follower.recent_round()) if addresses else through

    def _unchecked(self, addresses: Iterable[str], through: int) -> set[str]:
        return {
            address
            for address in set(addresses) - {self._runtime.address}
            if self._read.get(address, -1) < through and not self.was_rekeyed(address)
        }

    async def _try_check(self, address: str, through: int) -> bool:
        try:
            await self._check(address, through)
        except (NodeUnavailable, StoreUnavailable) as error:
            self._runtime.report((self, address), error)
            return False
        return True

    async def _check(self, address: str, through: int) -> None:
        """Search the account's history. Read the account too at first, or if history fails."""
        report = partial(self._runtime.report, (self, address))
        is_first = not (self._read_through(address) or address in self._skips)
        message = f"Mail to and from {address} waits while its history is searched for a rekeying"
        slow = NodeUnavailable("check_slow", message, "Wait longer, or use a faster indexer")
        timer = asyncio.get_running_loop().call_later(PREPARE_SECONDS, report, slow)
        try:
            # First checks may be long, so they take turns, and known senders do not queue.
            async with self._turns if is_first else nullcontext():
                if is_first:
                    await self._read_account(address, through)
                is_whole = await self._read_history(address, through, strict=False)
                if not (is_first or is_whole):
                    await self._read_account(address, through)
        finally:
            timer.cancel()
            report(None)

    async def _read_history(self, address: str, through: int, *, strict: bool) -> bool:
        """Look for a rekeying in the rounds not read yet. Returns False if it had to skip them."""
        async with self._readers.setdefault(address, asyncio.Lock()):
            after = whole = self._read_through(address)
            skip = self._skips.get(address)
            if skip and not strict and time.monotonic() < skip.until:
                after = max(after, skip.through)
            try:
                async for signer, _ in self._chain.reader.rekeyings(address, after, through):
                    await self._note_signer(address, signer)
            except NodeUnavailable as error:
                if strict or not (after or error.code == "history_gap"):
                    raise
                self._skips[address] = _Skip(through, time.monotonic() + RETRY_SECONDS)
                return False
            if skip and after > whole:
                self._skips[address] = skip._replace(through=max(after, through))
                return True
            self._skips.pop(address, None)
            is_first = address not in self._read
            self._read[address] = max(after, through)
            if is_first or through - self._stored_round(address) > _ROUNDS_BETWEEN_WRITES:
                self._store_rounds([address])
            return True

    def _read_through(self, address: str) -> int:
        return max(self._stored_round(address), self._read.get(address, 0))

    def _stored_round(self, address: str) -> int:
        return self._db.value("SELECT round FROM signers WHERE address = ?", address) or 0

    def _store_rounds(self, addresses: Iterable[str]) -> None:
        """Store how far each was checked, unless the store is busy. It only saves rereading."""
        db, read = self._db, self._read
        with suppress(StoreUnavailable), db.without_waiting(), db.transaction(from_chain=True):
            db.run_many(
                "INSERT INTO signers VALUES (?, NULL, ?)"
                " ON CONFLICT DO UPDATE SET round = max(round, excluded.round)",
                [(address, read[address]) for address in addresses if address in read],
            )
