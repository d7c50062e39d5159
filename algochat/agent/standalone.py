"""Reads the chain with no identity, home or money, as someone who checks what others did."""

from contextlib import suppress
from tempfile import TemporaryDirectory

from algochat.agent.agent import Agent
from algochat.agent.messages.message import Message
from algochat.chain.network import NetworkLike
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant
from algochat.delegation.revocation import Revocation
from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire.places import bulletin
from algochat.wire.room import Ticket


async def revoked_before(
    grant: Grant, round_: int, network: str | NetworkLike | None = None
) -> bool:
    """Whether an issuer's own key revoked the grant in an earlier round of the grant's network.

    It needs no identity, home or money. Raises NodeUnavailable if the node lacks that history.
    """
    found = set()
    with TemporaryDirectory() as home:
        agent = Agent("reader", network=network, identity=Identity.generate(), home=home)
        async with agent.offline():
            reader = agent._parts.runtime.chain.reader
            for issuer in set(grant.issuers):
                async for payment in reader.newest_first(bulletin(issuer), round_ - 1):
                    with suppress(BadData):  # anyone can post anything there
                        link_id, revoker, _ = Revocation.decode(payment.note, grant.genesis_hash)
                        if link_id in grant.ids and revoker == issuer:
                            found.add((link_id, revoker))
    return revoked_link(grant, found) is not None


async def read_room(ticket: Ticket, network: str | NetworkLike | None = None) -> list[Message]:
    """Every signed post under this key, in the chain's order, whoever is on the roster.

    It needs no identity, home or money. Raises BadInput on another network.
    """
    with TemporaryDirectory() as home:
        reader = Agent("reader", network=network, identity=Identity.generate(), home=home)
        async with reader.offline():
            await reader._parts.rooms.join(ticket, everyone=True)
            return reader._parts.history.posts(ticket.address)
