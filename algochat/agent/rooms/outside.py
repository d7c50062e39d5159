"""Reads a room with only its ticket, as someone who checks what was said there."""

from tempfile import TemporaryDirectory

from algochat.agent.agent import Agent
from algochat.agent.mail.message import Message
from algochat.chain.network import NetworkLike
from algochat.identity import Identity
from algochat.wire.room import Ticket


async def read_room(ticket: Ticket, network: str | NetworkLike | None = None) -> list[Message]:
    """Every signed post under this key, in the chain's order, whoever is on the roster.

    It needs no identity, home or money. Raises BadInput on another network.
    """
    with TemporaryDirectory() as home:
        reader = Agent("reader", network=network, identity=Identity.generate(), home=home)
        async with reader.offline():
            await reader._parts.rooms.join(ticket, everyone=True)
            return reader._parts.history.posts(ticket.address)
