"""Checks a caller's grant against this agent's roots, its counts and the chain as it is now."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import suppress

from algochat.agent.peers.bulletins import Bulletins
from algochat.agent.peers.contacts import Contacts
from algochat.agent.session import Session
from algochat.delegation.check import Roots, check_chain, check_root, check_scopes, check_use
from algochat.delegation.grant import Grant
from algochat.errors import NodeUnavailable, Refused


class Authority:
    def __init__(self, session: Session, bulletins: Bulletins, contacts: Contacts) -> None:
        self._session = session
        self._db = session.db
        self._bulletins = bulletins
        self._contacts = contacts

    def trust_root(self, address: str, scopes: Sequence[str] | None) -> None:
        limit = None if scopes is None else json.dumps(scopes)
        self._db.run("INSERT OR REPLACE INTO roots VALUES (?, ?)", address, limit)

    def roots(self) -> Roots:
        rows = self._db.rows("SELECT address, scopes FROM roots")
        return {address: scopes and json.loads(scopes) for address, scopes in rows}

    def sponsor(self, caller: str, grant: Grant | None) -> tuple[str, bool] | None:
        """On whose account a caller may be answered, and whether it has proved that it may use it.

        A grant's bytes are no secret, so only its holder draws on the account of the one to whom
        the root gave it. None is a stranger.
        """
        sponsor = (caller, True) if caller in self._contacts or caller in self.roots() else None
        if grant and not sponsor:
            with suppress(Refused):
                check_root(grant, self.roots())
                sponsor = (grant.root, False)
                check_chain(grant)
                if grant.holder == caller:
                    sponsor = (grant.links[0].holder, True)
        return sponsor

    async def check(self, caller: str, grant: Grant | None, needed: Sequence[str]) -> None:
        """Raises Refused unless the caller may do this at this moment."""
        self.check_known(caller, grant, needed)  # what is plainly refused costs no requests
        issuers = set(grant.issuers if grant else ())
        try:
            through = await self._session.chain.latest_round()
            await asyncio.gather(
                *(self._bulletins.read(issuer, through) for issuer in issuers),
                *(self._check_signer(address) for address in issuers | {caller}),
            )
        except NodeUnavailable:
            message = "The receiver cannot read the chain, so it cannot rule out a revocation"
            raise Refused("stale", message, "Try again") from None
        self.check_known(caller, grant, needed)

    def charge(self, grant: Grant) -> None:
        """Count one use against every counted link, or against none. Raises Refused."""
        with self._db.transaction():
            for number, (link, id_) in enumerate(zip(grant.links, grant.ids, strict=True), 1):
                if link.uses is None:
                    continue
                if (link.issued_ms or 0) < self._db.birth_ms:
                    message = f"Link {number} counts uses, and is older than the receiver's records"
                    raise Refused("uncountable", message, "Ask for a new grant", link=number)
                count = self._db.value(
                    "INSERT INTO uses VALUES (?, 1, 0)"
                    " ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count",
                    id_,
                )
                if count > link.uses:
                    message = f"Link {number} has had all of its {link.uses} uses"
                    raise Refused("used_up", message, "Ask for a new grant", link=number)

    def check_known(self, caller: str, grant: Grant | None, needed: Sequence[str]) -> None:
        """`check`, with the chain as it was last read."""
        roots = self.roots()
        if grant is None and caller not in roots:
            message = "The caller has no grant, and is not a trusted root here"
            raise Refused("no_grant", message, "Pass grant= with one from a root that it trusts")
        if grant:
            check_root(grant, roots)
            check_chain(grant)
            check_use(
                grant,
                needed,
                caller=caller,
                receiver=self._session.address,
                now=time.time(),
                revoked=self._bulletins.revocations(grant.ids),
            )
        if (limit := roots[grant.root if grant else caller]) is not None:
            check_scopes(limit, needed)

    async def _check_signer(self, address: str) -> None:
        if await self._contacts.is_rekeyed(address):
            message = f"{address} has been rekeyed, so its own key no longer speaks for it"
            raise Refused("rekeyed", message, "Use a grant that does not pass through that account")
