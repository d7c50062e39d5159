"""Follows the chain for revocations of the grants that work is being done under."""

import asyncio
from collections.abc import Callable
from functools import partial

from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.authority import Authority
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant
from algochat.wire.places import bulletin

Found = Callable[[int], None]  # is given the number of the link that was revoked


class RevocationWatch:
    """Grants with the same issuers share one reader, so one revocation stops all at one moment."""

    def __init__(self, runtime: Runtime, authority: Authority) -> None:
        self._runtime = runtime
        self._authority = authority
        self._groups: dict[frozenset[str], tuple[asyncio.Task[None], dict[Found, Grant]]] = {}

    async def watch(self, grant: Grant, found: Found) -> None:
        """Until this is cancelled, call `found` whenever a read shows the grant to be revoked."""
        revokers = await self._runtime.read(partial(self._authority.revokers, grant))
        if (issuers := frozenset(grant.issuers)) not in self._groups:
            members: dict[Found, Grant] = {}
            bulletins = list(map(bulletin, revokers))
            reader = self._runtime.follow(partial(self._read, grant, members), lambda: bulletins)
            self._groups[issuers] = reader, members
        reader, members = self._groups[issuers]
        members[found] = grant
        try:
            await self._runtime.read(partial(self._check, grant, found))  # it may be read already
            await asyncio.Event().wait()
        finally:
            del members[found]
            if not members:
                del self._groups[issuers]
                reader.cancel()

    def _check(self, grant: Grant, found: Found) -> None:
        if number := revoked_link(grant, self._authority.revocations(grant)):
            found(number)

    async def _read(self, first: Grant, members: dict[Found, Grant], through: int) -> None:
        await self._authority.read_revocations(first, through)
        for found, grant in members.items():
            self._check(grant, found)
