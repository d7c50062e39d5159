"""Entries kept on chain, each as an ARC-69 asset.

The store learns of a write only by reading it back from the account's own feed. So a crash, a
second home and a restore from the phrase all take the one path, and a failed write changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import Runtime, Topic, log
from algochat.agent.memory.entry import Change, Cost, Entry
from algochat.agent.memory.revisions import Revisions
from algochat.agent.memory.table import EntryTable, space_of
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers import doubts
from algochat.chain.algod import Params
from algochat.errors import BadData, BadInput, NodeUnavailable, SendFailed, StoreUnavailable
from algochat.units import to_datetime
from algochat.wire import asset
from algochat.wire.asset import Configuration, Create, Destroy, Update
from algochat.wire.memory import MORE, Revision, Vault, starts_entry
from algochat.wire.payment import ASSET_LOCK, Payment, Transfer, window

_READ_BACK = Topic("Entries have been read from the chain")
_UNIT = "MEMORY"
_OVER_A_PAYMENT_BYTES = 128  # what an asset's transaction adds: its lease and parameters
_LAST_SERIAL = 2**63 - 1  # that a revision can have
_ATTEMPTS = 3  # while other processes write the same key
_RIVAL_SECONDS = 15  # for the other's write to be confirmed: a few blocks
READ_BACK_SECONDS = 30


class _Plan(NamedTuple):
    """The transactions that one write takes."""

    revision: Revision
    configuration: Configuration
    transfers: list[Transfer]
    params: Params

    @property
    def cost(self) -> Cost:
        assets = {Create: 1, Update: 0, Destroy: -1}[type(self.configuration.action)]
        fees = self.configuration.fee + sum(transfer.fee for transfer in self.transfers)
        return Cost(fees, assets * ASSET_LOCK)

    def without_note(self) -> "_Plan":
        """A deletion as a wallet makes it, which says nothing about any entry."""
        return self._replace(configuration=self.configuration._replace(note=b"", lease=b""))


class Assets:
    """Writes entries to the chain, and takes in those that the account has written."""

    def __init__(
        self,
        runtime: Runtime,
        outbox: Outbox,
        table: EntryTable,
        revisions: Revisions,
        read_own: ReadOwn,
    ) -> None:
        self._runtime = runtime
        self._outbox = outbox
        self._read_own = read_own
        self._table = table
        self._revisions = revisions
        self._vault = Vault(self._runtime.identity, self._runtime.genesis_hash)

    async def cost(self, contact: str | None, key: str, text: str) -> Cost:
        plan = await self._plan(contact, key, text)
        return plan.cost if plan else Cost()

    async def put(self, entry: Entry) -> Change:
        """Make the entry's asset, or update it."""
        if doubts.stolen_through(self._runtime.db, self._runtime.address):
            message = "Memory on chain is sealed under this account's seed, which was stolen"
            raise BadInput("stolen_key", message, "Keep it in the home, or in a room's library")
        sent = await self._write(entry, entry.text)
        return replace(sent, entry=self._table.get(self._slot(entry.contact, entry.key)) or entry)

    async def remove(self, entry: Entry) -> Change:
        """Destroy the entry's asset."""
        return await self._write(entry, None)

    def entries(self) -> list[Entry]:
        """Every entry that has an asset."""
        return list(filter(None, map(self._table.get, self._revisions.slots_on_chain())))

    def without_doubted(self, entries: list[Entry]) -> list[Entry]:
        doubted = set(self.doubted_ids() if any(e.asset_id for e in entries) else ())
        return [entry for entry in entries if entry.asset_id not in doubted]

    def doubted_ids(self) -> list[int]:
        """The asset of each doubted entry."""
        return self._revisions.doubted_assets()

    def doubted(self) -> list[Entry]:
        doubted = set(self.doubted_ids())
        return [entry for entry in self.entries() if entry.asset_id in doubted]

    async def read_missed(self, latest: int) -> None:
        """Take in what another home wrote while this one ran a release that had no memory."""
        db, me = self._runtime.db, self._runtime.address
        if through := db.value("SELECT round FROM memory_missed WHERE address = ?", me):
            async for batch in self._runtime.chain.reader.oldest_first(me, 0, min(through, latest)):
                if sent := [txn for txn in batch.payments if txn.sender == me]:
                    with db.transaction():
                        self.absorb(sent)
            db.run("DELETE FROM memory_missed")

    def absorb(self, sent: Sequence[Payment]) -> None:
        """Take in whole rounds of what the account sent. Call this in a transaction."""
        rests = defaultdict(list)
        for txn in sent:
            is_rest = txn.kind == "pay" and txn.note.startswith(MORE) and txn.fields.get("grp")
            if is_rest and self._runtime.is_authentic(txn):
                rests[txn.fields["grp"]].append(txn.note)
        changes: dict[bytes, Entry | None] = {}
        for txn in sent:
            if txn.kind != "acfg" or not self._runtime.is_authentic(txn):
                continue
            if starts_entry(txn.note):
                try:
                    self._take(txn, rests[txn.fields.get("grp") or None], changes)
                except BadData as error:
                    log.warning("Skipped the memory in %s: %s.", txn.txid, error.message)
            if txn.fields.get("caid") and not txn.fields.get("apar"):  # destroyed, whatever it says
                for slot in self._revisions.slots_in(_asset_id(txn)):
                    self._revisions.record(slot, self._revisions.last(slot).serial)
                    changes[slot] = None
        self._table.write(changes)
        if changes:
            self._runtime.notify(_READ_BACK)

    def _take(self, txn: Payment, rest: list[bytes], changes: dict[bytes, Entry | None]) -> None:
        revision = self._vault.open([txn.note, *rest])
        slot = self._slot(revision.contact, revision.key)
        if revision.serial <= self._revisions.last(slot).serial:
            return
        if revision.text is None:
            self._revisions.record(slot, revision.serial)
            changes[slot] = None
            return
        if not (asset_id := _asset_id(txn)):
            raise BadData("The node does not say which asset was made")
        foreign_round = None if self._outbox.has_signed(txn) else txn.round
        self._revisions.record(slot, revision.serial, asset_id, foreign_round)
        old = changes[slot] if slot in changes else self._table.get(slot)
        changes[slot] = Entry(
            revision.key,
            revision.text,
            self._runtime.address,
            to_datetime(txn.time),
            shared=bool(old and old.shared),
            contact=revision.contact,
            asset_id=asset_id,
        )

    async def _write(self, entry: Entry, text: str | None) -> Change:
        slot, attempts = self._slot(entry.contact, entry.key), _ATTEMPTS
        while plan := await self._plan(entry.contact, entry.key, text):
            try:
                return Change(entry, await self._send(slot, plan), *plan.cost)
            except SendFailed as error:
                if error.code != "already_paid":
                    raise
            attempts -= 1
            if not attempts or not await self._arrives(slot, plan.revision.serial):
                message = "Another write to this entry is on its way to the chain"
                raise SendFailed("memory_busy", message, "Read the entry, and try again")
        return Change(entry)

    async def _plan(self, contact: str | None, key: str, text: str | None) -> _Plan | None:
        """What it takes for the chain to hold `text`, or nothing under the key. None if it does."""
        params = await self._outbox.prices.ask()
        await self._read_own(params.last_round)
        slot, tariff = self._slot(contact, key), params.tariff
        last, old = self._revisions.last(slot), self._table.get(slot)
        if text == (old.text if old and last.asset else None):
            return None
        is_used_up = last.serial == _LAST_SERIAL  # which only a thief's write brings about
        if is_used_up and text is not None:
            message = "Another holder of this account's seed has used up the key's revisions"
            raise BadInput("bad_key", message, "Forget the entry, and use another key")
        serial = min(last.serial + 1, _LAST_SERIAL)
        revision = Revision(key=key, serial=serial, text=text, contact=contact)
        action: Create | Update | Destroy = Create(self._vault.asset_name(revision), _UNIT)
        if last.asset:
            action = Destroy(last.asset) if text is None else Update(last.asset)
        first, *rest = self._vault.seal(revision, tariff.note_limit)
        fee = tariff.fee(len(first) + (_OVER_A_PAYMENT_BYTES if tariff.fee_per_byte else 0))
        configuration = Configuration(action, first, fee, self._vault.lease(revision))
        transfers = [
            Transfer(self._vault.overflow_address, note, tariff.fee(len(note))) for note in rest
        ]
        plan = _Plan(revision, configuration, transfers, params)
        return plan.without_note() if is_used_up else plan

    async def _send(self, slot: bytes, plan: _Plan) -> str:
        runtime = self._runtime
        plan = await self._check_asset(plan)
        group = asset.sign_configuration(
            runtime.identity,
            plan.configuration,
            plan.transfers,
            runtime.chain.genesis,
            window(plan.params.last_round)[0],
        )
        txid, round_ = group[0].txid, await self._outbox.post_signed(group)
        try:
            await runtime.retry(lambda: self._read_own(round_), READ_BACK_SECONDS)
        except (NodeUnavailable, StoreUnavailable) as error:
            message = f"{txid} is in round {round_}, and could not be read back. {error.message}"
            fix = "Do not write it again. Read the entry when that has passed"
            raise SendFailed("outcome_unknown", message, fix) from error
        last = self._revisions.last(slot)
        is_behind = last.serial < plan.revision.serial
        if is_behind if plan.configuration.note else last.asset:
            message = f"The node says that {txid} is in round {round_}, and does not show it"
            raise SendFailed("outcome_unknown", message, "Read the entry through another node")
        return txid

    async def _arrives(self, slot: bytes, serial: int) -> bool:
        """Whether someone else's revision with this serial is read in good time."""
        try:
            return await self._runtime.until(
                lambda: self._revisions.last(slot).serial >= serial or None,
                _RIVAL_SECONDS,
                on=[_READ_BACK],
            )
        except TimeoutError:
            return False

    async def _check_asset(self, plan: _Plan) -> _Plan:
        """Check that the asset is this entry's. A node reported its id, and could have lied.

        A thief may have named it otherwise. Such an asset can still be destroyed, if it is plainly
        one of memory and is no other entry's, by its id or by its name.
        """
        if isinstance(action := plan.configuration.action, Create):
            return plan
        found = await self._runtime.chain.algod.asset(action.asset_id)
        if found and found.creator == self._runtime.address:
            if found.name == self._vault.asset_name(plan.revision):
                return plan
            is_memory = (found.unit_name, found.total) == (_UNIT, 1)
            is_its_alone = len(self._revisions.slots_in(action.asset_id)) == 1
            is_anothers = found.name in map(self._asset_name, self.entries())
            if isinstance(action, Destroy) and is_memory and is_its_alone and not is_anothers:
                return plan.without_note()
        message = f"The node does not know asset {action.asset_id} as this entry's"
        fix = "Try again, or restore the agent into an empty home through another node"
        raise NodeUnavailable("wrong_asset", message, fix)

    def _asset_name(self, entry: Entry) -> str:
        revision = Revision(key=entry.key, serial=1, text=None, contact=entry.contact)
        return self._vault.asset_name(revision)

    def _slot(self, contact: str | None, key: str) -> bytes:
        return self._table.slot(space_of(contact), key)


def _asset_id(txn: Payment) -> int:
    named = txn.fields.get("caid")
    return named if named and isinstance(named, int) else txn.created_asset
