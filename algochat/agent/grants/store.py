"""The grants that this agent holds, has sent, or was shown by their holders."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.eviction import evict
from algochat.agent.peers.contacts import CONTACTS_AND_ROOTS, Contacts
from algochat.agent.peers.signers import Signers
from algochat.delegation.check import check_chain, check_use, decode
from algochat.delegation.grant import Grant, is_id
from algochat.delegation.issue import Limits, draft_grant, read_grant
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadData, BadInput, Refused

MAX_KEPT = 1000  # from each contact or root
MAX_KEPT_OF_STRANGERS = 1000  # in all; they are not used until their sender is a contact
_KEPT_SECONDS = 24 * 3600  # after a grant has ended
_KNOWN = f"(source = ?1 OR source IN {CONTACTS_AND_ROOTS})"


class GrantStore:
    """Signs new grants, and keeps and finds them in the `grants` table."""

    def __init__(
        self, runtime: Runtime, contacts: Contacts, signers: Signers, authority: Authority
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._contacts = contacts
        self._signers = signers
        self._authority = authority

    def issue(
        self, holder: str, scopes: Iterable[str], parent: Grant | str | None, limits: Limits
    ) -> Grant:
        """Sign a link, with contacts' names for addresses. Raises BadInput."""
        runtime, resolve, limits = self._runtime, self._contacts.resolve, limits.copy()
        if audience := limits.get("audience"):
            limits["audience"] = resolve(audience)
        if approvers := limits.get("approvers"):
            names = [approvers] if isinstance(approvers, str) else approvers
            limits["approvers"] = list(map(resolve, names))
        return draft_grant(
            runtime.address,
            resolve(holder),
            scopes,
            genesis_hash=runtime.genesis_hash,
            signer=runtime.identity.signer.address,
            parent=None if parent is None else self.find(parent),
            **limits,
        ).sign(runtime.identity)

    def keep(self, grant: Grant, sender: str) -> None:
        """Store a grant that came from `sender`. Call this in a transaction. Raises BadData."""
        me = self._runtime.address
        if sender != me and grant.holder not in (me, sender):
            raise BadData("The grant is made out to someone else", code="not_holder")
        try:
            check_chain(grant, self._signers.confirmed())
        except Refused as refusal:
            raise BadData(refusal.message, code=refusal.code, fix=refusal.fix) from None
        known = sender == me or self._contacts.is_contact_or_root(sender)
        source = grant.root if not known and self._contacts.is_root(grant.root) else sender
        self._db.run(
            "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET source = excluded.source, sender = excluded.sender WHERE ?",
            *(grant.id, grant.holder, source, grant.links[-1].expires),
            *(self._db.seal(grant.encode()), sender, known),
        )
        self._db.run("DELETE FROM grants WHERE expires <= ?", time.time() - _KEPT_SECONDS)
        if source != me:
            evict(self._db, "grants", "sender", "source = ?", MAX_KEPT, source)
            evict(self._db, "grants", "sender", f"NOT {_KNOWN}", MAX_KEPT_OF_STRANGERS, me)

    def keep_own(self, grant: Grant) -> None:
        """Store a grant that the program has come by. Raises BadInput or BadData."""
        if grant.holder != self._runtime.address:
            message = f"The grant is held by {grant.holder}, not by this agent"
            raise BadInput("not_holder", message, "Ask its holder to narrow it to you")
        if time.time() >= grant.expires.timestamp():
            raise BadInput("expired", "The grant has expired", "Ask its issuer for a new one")
        with self._db.transaction():
            self.keep(grant, self._runtime.address)

    def end(self, grant: Grant) -> None:
        """Mark a stored grant as expired, so that it is not used again."""
        self._db.run("UPDATE grants SET expires = ? WHERE id = ?", int(time.time()), grant.id)

    def usable(self, scopes: Sequence[str] = (), at: str | None = None) -> list[Grant]:
        """The held grants that nothing known here rules out for this, the newest first."""
        held = self._select("holder = ?1 AND expires > ?2", time.time())
        return [grant for grant in held if self.allows(grant, scopes, at)]

    def for_receiver(self, receiver: str, issuer: str | None = None) -> list[Grant]:
        """The grants usable there, or else lately ended ones, whose refusal is explained.

        With an `issuer`, only those that it gave this agent count.
        """

        def counts(grant: Grant) -> bool:
            return grant.audience in (None, receiver) and issuer in (None, grant.issuers[-1])

        if usable := list(filter(counts, self.usable(at=receiver))):
            return usable
        ended = self._select("holder = ?1 AND expires > ?2", time.time() - _KEPT_SECONDS)
        return list(filter(counts, ended))

    def sent(self) -> list[Grant]:
        """The stored grants, still in force, whose last link this agent issued."""
        others = self._select("holder != ?1 AND expires > ?2", time.time())
        return [g for g in others if g.issuers[-1] == self._runtime.address and self.allows(g)]

    def allows(self, grant: Grant, scopes: Sequence[str] = (), at: str | None = None) -> bool:
        with suppress(Refused):
            check_use(
                grant,
                scopes,
                caller=grant.holder,
                receiver=at or grant.audience or "",
                now=time.time(),
                revoked=self._authority.revocations(grant),
            )
            return True
        return False

    def shown_by(self, caller: str, scopes: Sequence[str]) -> Grant | None:
        """The grant to judge a caller by: one that covers this, or else one that says why not."""
        roots = self._contacts.roots()
        shown = [grant for grant in self._select("holder = ?2", caller) if grant.root in roots]
        for grant in (None, *shown):
            with suppress(Refused):
                self._authority.check_known(caller, grant, scopes)
                self._authority.check_counts(grant, 1, 0)
                return grant
        return shown[0] if shown else None

    def parent_for(self, scopes: Iterable[str]) -> Grant:
        """The longest-lived held grant that covers these and may be passed on. Raises BadInput."""
        wanted = parse_scopes(scopes)
        held = [grant for grant in self.usable(wanted) if grant.links[-1].hops]
        if not held:
            message = f"This agent holds no grant for {', '.join(wanted)} that it may pass on"
            raise BadInput("no_grant", message, "Ask for one; `algochat grant list` shows its own")
        return max(held, key=lambda grant: grant.expires)

    def find(self, which: Grant | str) -> Grant:
        """Get a grant from a Grant, its text form, or the start of a stored one's id."""
        if not (isinstance(which, str) and is_id(which)):
            return read_grant(which, self._runtime.genesis_hash)
        found = self._select("id >= ?2 AND id < ?2 || 'g'", which.strip().lower())
        if len(found) != 1:
            message = f"{len(found) or 'No'} grants that are stored here have an id that starts so"
            fix = "Give its text, or an id from `algochat grant list`. `grant add` stores one"
            raise BadInput("no_grant", message, fix)
        return found[0]

    def _select(self, condition: str, value: object) -> list[Grant]:
        query = f"SELECT data FROM grants WHERE {condition} AND {_KNOWN} ORDER BY rowid DESC"
        rows = self._db.rows(query, self._runtime.address, value)
        return [decode(self._db.unseal(data), self._runtime.genesis_hash) for (data,) in rows]
