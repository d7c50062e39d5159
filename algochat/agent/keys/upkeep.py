"""Rotates when that is due, and deletes an old epoch when nothing more can come under it.

A writer looks for the newest epoch before it seals, and what it seals lands within `LANDING_ROUNDS`
or never. So the chain itself says when a key is safe to delete. The clock must agree too, so that a
node with a false round cannot hurry that.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from algochat.agent.core.cursors import CatchUp, Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.epochs.rotation import Rotation
from algochat.agent.epochs.table import Epochs
from algochat.agent.receiving import overflow, sealed_mail
from algochat.agent.rooms import sealed_posts
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels
from algochat.agent.sending.sender import Options, Sender
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, SendFailed
from algochat.recovery import RecoveryPhrase
from algochat.wire.epoch import LANDING_ROUNDS
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import MAX_VALIDITY_ROUNDS
from algochat.wire.places import bulletin
from algochat.wire.ratchet import STEP_ROUNDS
from algochat.wire.request import Notice

# By then every room has also passed the step that it was at when the epoch was replaced.
KEPT_ROUNDS = LANDING_ROUNDS + STEP_ROUNDS
KEPT_SECONDS = 2 * 3600
KEPT_FOR_CONTACTS_SECONDS = 7 * 24 * 3600  # while mail of theirs waits on the chain to be fetched
CHECK_SECONDS = 10


class KeyUpkeep:
    """Keeps a protected identity's epochs in order, and keeps up with its contacts'."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        bulletins: Bulletins,
        epochs: Epochs,
        rotation: Rotation,
        channels: Channels,
        sender: Sender,
        rooms: RoomTable,
        catch_up: CatchUp,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._bulletins = bulletins
        self._epochs = epochs
        self._rotation = rotation
        self._channels = channels
        self._sender = sender
        self._rooms = rooms
        self._catch_up = catch_up
        self._looked_at = 0  # the round of the last `_keep_contacts_in_sight`

    async def before_reading(
        self, phrase: RecoveryPhrase | None, *, take_over: bool = False
    ) -> None:
        """Bring back what the phrase opens. Raises BadInput if mail could not then be read.

        With `take_over`, the read goes on past a thief's epochs, and the caller posts a newer one.
        """
        self._epochs.takes_over = take_over
        if phrase:
            if not take_over:
                await self._check(phrase)
            await self._runtime.store(partial(self._restore, phrase), STORE_SECONDS)
        self._epochs.check_held()

    async def after_reading(self) -> None:
        """Do what is due now, since this run may be short."""
        if self._epochs.number:
            await self._runtime.store(self._epochs.erase, STORE_SECONDS)
            await self._do_what_is_due()
        await self._keep_contacts_in_sight()

    async def keep_up(self) -> NoReturn:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            if self._epochs.number:
                await self._do_what_is_due()
            await self._keep_contacts_in_sight()

    async def greet(self, peers: Iterable[str]) -> None:
        """Open a channel to each peer that has none to the present epoch, so that it moves over."""

        async def greet(peer: str) -> None:
            try:
                round_ = await self._runtime.chain.follower.recent_round()
                ends = await self._channels.look_up(peer, round_)
                if ends.own and not self._channels.seal_for(peer, ends):
                    empty = Payload(Kind.NOTICE, Notice().encode())
                    await self._sender.send(peer, empty, Options(sponsor=peer))
            except AlgoChatError as error:
                log.warning("%s was not told of this agent's new key: %s", peer, error.message)

        await asyncio.gather(*map(greet, peers))

    async def _do_what_is_due(self) -> None:
        runtime = self._runtime
        with suppress(SendFailed):  # with no epoch to write under, each send says so
            await self._rotation.keep_current()
        if not self._rotation.is_due():  # until then, the last home's next epoch may still land
            self._epochs.forget_phrase()
        if self._expired(runtime.chain.follower.round):
            read_through = await runtime.chain.latest_round()
            await self._catch_up()
            await runtime.store(partial(self._give_up_expired, read_through), STORE_SECONDS)
            await runtime.store(self._epochs.erase, STORE_SECONDS)
        self._epochs.drop_cache()  # another process may have deleted some
        self._rooms.ratchets.drop_cache()
        for peer in (untold := sealed_mail.untold(runtime.db)):
            await runtime.store(partial(sealed_mail.mark_told, runtime.db, peer), STORE_SECONDS)
        await self.greet(untold)

    async def _keep_contacts_in_sight(self) -> None:
        """Read protected contacts' bulletins before an indexer that drops old rounds has done so.

        A rotation in those rounds could not be ruled out, so the contact could not be written to.
        """
        chain, bulletins = self._runtime.chain, self._bulletins
        if (now := chain.follower.round) < self._looked_at + MAX_VALIDITY_ROUNDS:
            return
        self._looked_at = now
        read = {
            who: self._cursors.position(bulletin(who)) for who in bulletins.protected_contacts()
        }
        if min(read.values(), default=now) + MAX_VALIDITY_ROUNDS > now:
            return
        first = 1
        with suppress(NodeUnavailable):
            first = await chain.reader.first_round()
        for contact, round_ in read.items():
            if first > 1 and round_ <= (first + now) // 2:  # in the older half of what is kept
                with suppress(NodeUnavailable):
                    await bulletins.read(contact, now)

    def _expired(self, read_through: int) -> list[int]:
        # A stranger's unread mail does not count, or anyone could keep a key alive.
        kept = KEPT_FOR_CONTACTS_SECONDS if overflow.contacts(self._runtime.db) else KEPT_SECONDS
        return self._epochs.replaced_before(time.time() - kept, read_through - KEPT_ROUNDS)

    def _give_up_expired(self, read_through: int) -> None:
        """This commit waits for the disk, and so makes all that the keys have opened durable."""
        read_through = min(read_through, self._cursors.position(self._runtime.address))
        if expired := self._expired(read_through):
            self._rooms.carry_over(expired, read_through)
            self._epochs.give_up(expired)
            self._rooms.ratchets.trim()

    async def _check(self, phrase: RecoveryPhrase) -> None:
        runtime, me = self._runtime, self._runtime.address
        await self._bulletins.read_epoch(me, await runtime.chain.now())
        if not (newest := self._bulletins.epoch(me)):
            message = f"{me} has never been protected on this network, so it needs no such phrase"
            fix = "Check the network. If the account was protected later, give its 25 words too"
            raise BadInput("wrong_phrase", message, fix)
        if self._epochs.holds(newest.number) and self._epochs.opens_an_old_one(phrase):
            return  # it may have been replaced, and still opens the mail of its time
        if not newest.open(phrase.archive, runtime.genesis_hash, me):
            message = f"The recovery phrase does not open the newest key of {me}"
            fix = "Give its newest phrase. If its key was stolen, run `algochat identity recover`"
            raise BadInput("wrong_phrase", message, fix)

    def _restore(self, phrase: RecoveryPhrase) -> None:
        db = self._runtime.db
        has_sealed_mail = bool(sealed_mail.counts(db) or sealed_posts.missed(db))
        self._epochs.restore(phrase, has_sealed_mail=has_sealed_mail)
        sealed_mail.read_again(db)
