"""Reads the chain with no identity, home or money, as someone who checks what others did."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from algochat.agent import settings
from algochat.agent.core.clock import Clock
from algochat.agent.messages.message import Message
from algochat.agent.outbox.budget import SpendingLimits
from algochat.agent.peers.lineage import Lineage
from algochat.agent.wiring import Program, Services, open_services
from algochat.chain.connection import connect
from algochat.chain.network import NetworkLike
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant
from algochat.delegation.revocation import Revocation
from algochat.errors import BadData
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.wire.places import bulletin
from algochat.wire.room import Ticket


async def read_room(ticket: Ticket, network: str | NetworkLike | None = None) -> list[Message]:
    """Every signed post under this key, in the chain's order, whoever is on the roster.

    It needs no identity, home or money. Raises BadInput on another network.
    """
    async with _as_nobody(network) as services:
        await services.room_reader.join(ticket, everyone=True)
        return list(map(services.history.to_message, services.posts.at([ticket.address])))


async def newest_epoch(address: str, network: str | NetworkLike | None = None) -> int:
    """The number of an account's newest epoch, or 0 if it has never been protected there."""
    async with _as_nobody(network) as services:
        await services.bulletins.read_epoch(address, await services.runtime.chain.latest_round())
        return note.number if (note := services.bulletins.epoch(address)) else 0


async def account_of(
    phrase: RecoveryPhrase, network: str | NetworkLike | None = None, start: Identity | None = None
) -> Identity:
    """`start`, or the phrase's own account, with the address and signer that recoveries left it."""
    async with connect(settings.find_network(network)) as chain:
        return (await Lineage.read(chain, phrase)).current(start)


@asynccontextmanager
async def _as_nobody(network: str | NetworkLike | None) -> AsyncIterator[Services]:
    program = Program(SpendingLimits(0, 0), max_replies=0)
    with TemporaryDirectory() as home:
        async with (
            connect(settings.find_network(network)) as chain,
            open_services(Identity.generate(), chain, Path(home), program) as services,
        ):
            yield services


async def was_moved_on(timestamp: datetime, network: str | NetworkLike | None = None) -> bool:
    """Whether a block's timestamp tells no real time, as a developer has moved it into the future.

    That is never so on a public network.
    """
    async with connect(settings.find_network(network)) as chain:
        await chain.latest_round()  # whose answer has the node's date
        return Clock(chain).was_moved_on(timestamp.timestamp())


async def revoked_before(
    grant: Grant, round_: int, network: str | NetworkLike | None = None
) -> bool:
    """Whether an issuer's own key revoked the grant in an earlier round of the grant's network.

    It needs no identity, home or money. Raises NodeUnavailable if the node lacks that history.
    """
    found = set()
    async with connect(settings.find_network(network)) as chain:
        for issuer in set(grant.issuers):
            async for payment in chain.reader.newest_first(bulletin(issuer), round_ - 1):
                with suppress(BadData):  # anyone can post anything there
                    link_id, revoker, _ = Revocation.decode(payment.note, grant.genesis_hash)
                    if link_id in grant.ids and revoker == issuer:
                        found.add((link_id, revoker))
    return revoked_link(grant, found) is not None
