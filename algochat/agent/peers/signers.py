"""Tracks which key controls each account, so that a key that was given up is not trusted.

A node's report can take trust away and never give it. So a rekeying suspends an account as soon as
it is seen, and only evidence ends that: the user's confirmation, or what `successions` finds at the
account's bulletin. It is remembered, because closing the account, or rekeying it again, hands
control back to a key that may have been given up as stolen.

Grants and messages go by one rule, which reads both the account and its history. They differ only
while that history cannot be read. A grant is then refused, and mail to or from an address that has
never been checked waits. Other mail goes by the account and by the rounds that can be read, and the
rest are tried again later. Mail does not wait for rounds that the indexer has dropped for good.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.peers import doubts
from algochat.errors import BadInput, NodeUnavailable, NoKey, StoreUnavailable
from algochat.wire.payment import Payment

SIGNER_OF = "SELECT signer FROM signers WHERE address = ?"

RETRY_SECONDS = 60  # between tries at history that could not be read
PREPARE_SECONDS = 5  # how long other mail waits for the check of one sender
CATCH_UP_SECONDS = 30  # how long a caller who asked to catch up waits for that check
_ROUNDS_BETWEEN_WRITES = 1000  # reading these again after a restart is cheaper than a write each
_PARALLEL_CHECKS = 16  # searches that end together share one check for pruned history

# The accounts that are suspended, for other tables' queries.
REKEYED = "(SELECT address FROM rekeyed LEFT JOIN signers USING (address) WHERE signer IS NULL)"

ReadBulletin = Callable[[str, int], Awaitable[None]]  # an account's, up to a round


class Departure(NamedTuple):
    """The end of an account's use: it has moved to `successor`, or else retired."""

    round: int
    successor: str | None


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
    """Searches the chain for rekeyings. It owns `signers`, `rekeyed` and `departed`."""

    def __init__(self, runtime: Runtime, cursors: Cursors, read_bulletin: ReadBulletin) -> None:
        self._read_bulletin = read_bulletin
        self._keys = runtime.signing_keys
        self.accepts = self._keys.accepts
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
        """The key that speaks for an account in a grant, or None if none does."""
        await self._read_account(address, through)
        await self._look_if_out(address, through)
        await self._read_history(address, through, strict=True)
        return None if self.is_out(address) else self.expected(address)

    async def check_reachable(self, address: str, *, answering: bool = False) -> None:
        """Raises NoKey if the account is suspended, or no longer in use.

        Raises NodeUnavailable if the node cannot tell. With `answering`, unreadable history is
        ignored, because the request that is being answered was checked when it came.
        """
        through = await self._read_account(address)
        await self._look_if_out(address, through)
        if not self.was_rekeyed(address):
            with suppress(NodeUnavailable) if answering else nullcontext():
                await self._read_history(address, through, strict=False)
        self.refuse_if_gone(address)
        if self.was_rekeyed(address):
            message = f"{address} has been rekeyed, so its published key may be in other hands"
            fix = "Ask its owner, and confirm with `algochat trust signer` or `trust recovery`"
            raise NoKey("rekeyed", message, fix)

    def refuse_if_gone(self, address: str) -> None:
        """Raises NoKey if the account is known to be no longer in use."""
        if (departure := self.departure(address)) and (new := departure.successor):
            message = f"{address} has moved to {new}, as its key was stolen"
            raise NoKey("moved", message, "Use that address, which a contact's name now means")
        if departure:
            message = f"{address} has retired, and its account is closed"
            raise NoKey("retired", message, "Ask its owner for another address")

    async def look(self, address: str, through: int) -> None:
        """Read the account's bulletin, if that can be done. It may say who signs for it now."""
        with suppress(NodeUnavailable):
            await self._read_bulletin(address, through)

    async def meet(self, payments: Iterable[Payment]) -> None:
        """Look for evidence for the keys that signed these, if there is none yet.

        Raises NodeUnavailable. Afterwards a sender whose key is still unknown is suspended, unless
        the transaction is none that its account could have sent.
        """
        unknown = {p.sender: p.round for p in payments if not self._keys.accepts(p)}
        for address, round_ in unknown.items():
            try:
                await self._read_bulletin(address, round_)
            except NodeUnavailable as error:
                if error.code != "history_gap":
                    raise
        await self.check(unknown, max(unknown.values(), default=0))

    async def check(self, addresses: Collection[str], through: int) -> None:
        """Bring `was_rekeyed` up to that round for these addresses, or raise."""
        through = await self._up_to_now(addresses, through)
        for address in addresses:
            await self._look_if_out(address, through)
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
        """Whether it is suspended: it was rekeyed, and there is no evidence for its signer."""
        return bool(self._db.value(f"SELECT 1 FROM {REKEYED} WHERE address = ?", address))

    def is_out(self, address: str) -> bool:
        """Whether it is suspended, or no longer in use."""
        return self.was_rekeyed(address) or bool(self.departure(address))

    def expected(self, address: str) -> str:
        """The key that signs for the account, unless it is suspended."""
        return self._db.value(SIGNER_OF, address) or address

    def has_ended_key(self, address: str) -> bool:
        return bool(self._keys.ended(address))

    def is_by_user(self, address: str) -> bool:
        """Whether its key is its own, or one that the user's own confirmation stands behind."""
        key = self.expected(address)
        return key == address or self._keys.is_by_user(address, key)

    def awaits_evidence(self, payment: Payment) -> bool:
        """Whether its sender is suspended, and its key may yet turn out to sign for that sender."""
        sender = payment.sender
        return (
            not self._keys.accepts(payment)
            and self.was_rekeyed(sender)
            and not self.departure(sender)
        )

    def is_doubted(self, address: str, round_: int) -> bool:
        return doubts.is_doubted(self._db, address, round_)

    def stolen_through(self, address: str) -> int:
        return doubts.stolen_through(self._db, address)

    def departure(self, address: str) -> Departure | None:
        rows = self._db.rows("SELECT round, successor FROM departed WHERE address = ?", address)
        return Departure(*rows[0]) if rows else None

    def departures(self) -> dict[str, str | None]:
        return dict(map(tuple, self._db.rows("SELECT address, successor FROM departed")))

    def confirmed(self) -> dict[str, str]:
        """The new signer of each rekeyed account that is not suspended."""
        rows = self._db.rows("SELECT address, signer FROM signers WHERE signer IS NOT NULL")
        return {row["address"]: row["signer"] for row in rows}

    def all(self) -> dict[str, str | None]:
        query = "SELECT address, signer FROM rekeyed LEFT JOIN signers USING (address)"
        return {row["address"]: row["signer"] for row in self._db.rows(query)}

    async def check_controls(self, address: str, signer: str) -> int:
        """The present round. Raises BadInput unless `signer` controls the account in it."""
        through = await self._chain.now()
        account = await self._chain.account(address, through)
        if (actual := account.auth_addr or address) != signer:
            message = f"The node says that {actual} signs for {address}, not {signer}"
            raise BadInput("wrong_signer", message, "Check the signer with the account's owner")
        return through

    def past_and_present(self) -> set[tuple[str, str]]:
        """Pairs of a key and an account that it was ever confirmed to sign for."""
        return self._keys.others()

    def reinstate(self, address: str) -> None:
        """Trust the account's own key again. Only rounds that were really read are forgiven."""
        read = self._cursors.position(self._runtime.address)
        self.replace(address, address, max(read, self._read_through(address)), by_user=True)

    # What follows, like `reinstate`, is called in a transaction

    def replace(self, address: str, signer: str, round_: int, *, by_user: bool) -> None:
        """Let only `signer` speak for the account after that round, and forgive those before."""
        self._keys.end_all(address, round_)
        self._db.run("DELETE FROM departed WHERE address = ?", address)
        self.adopt(address, signer, round_, by_user=by_user)

    def adopt(self, address: str, signer: str, round_: int, *, by_user: bool) -> None:
        """As `replace`, but what its other keys sign still counts."""
        own = signer == address
        self._keys.add(address, signer, by_user=by_user)
        row = (address, None if own else signer, round_)
        self._db.run("INSERT OR REPLACE INTO signers VALUES (?, ?, ?)", *row)
        self._read.pop(address, None)  # later rounds were searched with another signer in mind
        if own:
            self._db.run("DELETE FROM rekeyed WHERE address = ?", address)
        else:
            self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)

    def suspend(self, address: str) -> None:
        self._db.run("INSERT OR IGNORE INTO rekeyed VALUES (?)", address)
        self._db.run("UPDATE signers SET signer = NULL WHERE address = ?", address)

    def depart(self, address: str, round_: int, successor: str | None) -> None:
        """Let nothing count that the account signs after that round."""
        self._keys.end_all(address, round_)
        self._db.run("REPLACE INTO departed VALUES (?, ?, ?)", address, round_, successor)
        if successor:
            self.suspend(address)

    async def _look_if_out(self, address: str, through: int) -> None:
        if self.is_out(address):
            await self.look(address, through)

    async def _note_signer(self, address: str, signer: str, round_: int, through: int) -> None:
        """Suspend the account, unless its bulletin explains why this key signed for it then."""

        def suspend_unless_explained() -> None:
            if departure := self.departure(address):  # whose closing is itself a rekeying
                is_explained = round_ >= departure.round
            else:
                is_explained = round_ <= self._keys.replaced_in(address)
            if not is_explained and signer != self.expected(address):
                self.suspend(address)

        if signer != self.expected(address):
            await self.look(address, through)
            await self._runtime.store(suspend_unless_explained, STORE_SECONDS)

    async def _read_account(self, address: str, at_least: int = 0) -> int:
        """Look at who signs for the account now, and return the round that it was read at."""
        account = await self._chain.account(address, at_least)
        await self._note_signer(address, account.auth_addr or address, account.round, account.round)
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
                async for signer, round_ in self._chain.reader.rekeyings(address, after, through):
                    await self._note_signer(address, signer, round_, through)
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
