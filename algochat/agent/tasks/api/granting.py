"""Making, keeping, sending and ending grants."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Unpack

from algochat.agent.messages.message import Receipt
from algochat.agent.tasks.api.asking import Asking
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant
from algochat.delegation.issue import Limits
from algochat.delegation.revocation import Revocation
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadInput, StoreUnavailable
from algochat.wire.places import bulletin
from algochat.wire.request import Notice


class Granting(Asking):
    @property
    def genesis_hash(self) -> bytes:
        """The network's, which a grant that is made with no node must be told."""
        return self._parts.runtime.genesis_hash

    def grant(
        self,
        holder: str,
        scopes: Iterable[str],
        *,
        parent: Grant | str | None = None,
        **limits: Unpack[Limits],
    ) -> Grant:
        """Sign a grant as a root, or pass on part of `parent`. Nothing is sent. Raises BadInput."""
        return self._parts.desk.wallet.issue(holder, scopes, parent, limits)

    def narrow(
        self,
        holder: str,
        scopes: Iterable[str],
        *,
        parent: Grant | str | None = None,
        **limits: Unpack[Limits],
    ) -> Grant:
        """Pass on part of `parent`, or of a held grant that covers it. Never makes a root grant."""
        wallet, wanted = self._parts.desk.wallet, parse_scopes(scopes)
        if not parent and self.is_deputy:
            fix = NAME_A_GRANT.replace("grant=", "parent=")
            raise BadInput("no_grant", "No grant to narrow was named", fix)
        return wallet.issue(holder, wanted, parent or wallet.parent_for(wanted), limits)

    async def send_grant(self, grant: Grant | str, *, to: str | None = None) -> Receipt:
        """Send a grant to its holder, whose agent stores it, or show a held one `to` a receiver."""
        desk = self._parts.desk
        grant = desk.wallet.find(grant)
        address = grant.holder if to is None else desk.resolve(to)
        if grant.holder not in (address, self.address):
            message = "A grant is sent to its holder, or shown by its holder"
            raise BadInput("not_holder", message, "Leave out the other address")
        return await desk.notices.send(address, Notice(grant=grant.encode()))

    def keep_grant(self, grant: Grant | str) -> Grant:
        """Store a grant that is made out to this agent, for `ask` and `narrow` to pick."""
        desk = self._parts.desk
        grant = desk.wallet.find(grant)
        if grant.holder != self.address:
            message = f"The grant is held by {grant.holder}, not by this agent"
            raise BadInput("not_holder", message, "Ask its holder to narrow it to you")
        if time.time() >= grant.expires.timestamp():
            raise BadInput("expired", "The grant has expired", "Ask its issuer for a new one")
        with desk.runtime.db.transaction():
            desk.wallet.keep(grant, self.address)
        return grant

    def grants(self, *, covering: str | Iterable[str] | None = None) -> list[Grant]:
        """The stored grants that this agent holds and that are not known to have ended.

        The newest is first. One that a stranger sent is left out until the sender is a contact.
        """
        scopes = () if covering is None else parse_scopes(covering)
        return self._parts.desk.wallet.usable(scopes)

    def grants_sent(self) -> list[Grant]:
        """Those that this agent issued and sent, and that are not known to have ended."""
        return self._parts.desk.wallet.sent()

    async def find_grant(self, id: str) -> Grant:  # noqa: A002
        """Catch up, and find the stored grant whose id starts so. Raises BadInput."""
        await self._parts.catch_up()
        return self._parts.desk.wallet.find(id)

    async def is_revoked(self, grant: Grant | str) -> bool:
        """Whether the chain, as it is now, ends this grant or one that it was made from."""
        desk = self._parts.desk
        grant = desk.wallet.find(grant)
        await desk.authority.read_revocations(grant)
        return revoked_link(grant, desk.authority.revocations(grant)) is not None

    async def revoke(self, grant: Grant | str | Revocation) -> Receipt:
        """End a grant and all that were made from it, or post a revocation signed elsewhere.

        No budget stands in the way of this.
        """
        parts = self._parts
        if isinstance(grant, Revocation):
            revocation = Revocation.decode(grant.encode(), self.genesis_hash)
        else:
            revocation = Revocation.sign(self.identity, parts.desk.wallet.find(grant))
        notes = [(bulletin(revocation.revoker), revocation.encode())]
        params = await parts.runtime.chain.follower.params()
        receipt = await parts.outbox.post(notes, params, budgeted=False)
        with suppress(StoreUnavailable):  # it is posted, and will be read from the chain
            parts.desk.authority.note_revocation(revocation)
        return receipt
