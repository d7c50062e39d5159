"""The grants that this agent holds, has sent, or was shown by their holders."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from algochat.agent.tasks.eviction import KNOWN, evict
from algochat.delegation.check import check_chain, check_use, decode
from algochat.delegation.grant import Grant, is_id
from algochat.delegation.issue import Limits, draft_grant, read_grant
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadData, BadInput, Refused

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

MAX_KEPT = 1000  # from each contact or root
MAX_KEPT_OF_STRANGERS = 1000  # in all; they are not used until their sender is a contact
_KEPT_SECONDS = 24 * 3600  # after a grant has ended
_KNOWN = f"(source = ?1 OR source IN {KNOWN})"


class Wallet:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db

    def issue(
        self, holder: str, scopes: Iterable[str], parent: Grant | str | None, limits: Limits
    ) -> Grant:
        """Sign a link, with contacts' names for addresses. Raises BadInput."""
        runtime, resolve, limits = self._runtime, self._desk.resolve, limits.copy()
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
            parent=None if parent is None else self.find(parent),
            **limits,
        ).sign(runtime.identity)

    def keep(self, grant: Grant, sender: str) -> None:
        """Store a grant that came from `sender`. Call this in a transaction. Raises BadData."""
        me = self._runtime.address
        if sender != me and grant.holder not in (me, sender):
            raise BadData("The grant is made out to someone else", code="not_holder")
        try:
            check_chain(grant, self._desk.signers.confirmed())
        except Refused as refusal:
            raise BadData(refusal.message, code=refusal.code, fix=refusal.fix) from None
        known = sender == me or self._desk.sponsors.knows(sender)
        source = grant.root if not known and grant.root in self._desk.authority.roots() else sender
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

    def end(self, grant: Grant) -> None:
        """Use it no more."""
        self._db.run("UPDATE grants SET expires = ? WHERE id = ?", int(time.time()), grant.id)

    def usable(self, scopes: Sequence[str] = (), at: str | None = None) -> list[Grant]:
        """The held grants that nothing known here rules out for this, the newest first."""
        held = self._select("holder = ?1 AND expires > ?2", time.time())
        return [grant for grant in held if self.allows(grant, scopes, at)]

    def for_receiver(self, receiver: str) -> list[Grant]:
        """Those usable there, or else those that ended lately, which still earn a reason."""
        return self.usable(at=receiver) or [
            grant
            for grant in self._select("holder = ?1 AND expires > ?2", time.time() - _KEPT_SECONDS)
            if grant.audience in (None, receiver)
        ]

    def sent(self) -> list[Grant]:
        """Those of which this agent issued the last link."""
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
                revoked=self._desk.authority.revocations(grant),
            )
            return True
        return False

    def shown_by(self, caller: str, scopes: Sequence[str]) -> Grant | None:
        """The grant to judge a caller by: one that covers this, or else one that says why not."""
        roots = self._desk.authority.roots()
        shown = [grant for grant in self._select("holder = ?2", caller) if grant.root in roots]
        for grant in (None, *shown):
            with suppress(Refused):
                self._desk.authority.check_known(caller, grant, scopes)
                self._desk.authority.check_counts(grant, 1, 0)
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
        """A grant itself, its text form, or the start of a stored one's id."""
        if not (isinstance(which, str) and is_id(which)):
            return read_grant(which, self._runtime.genesis_hash)
        found = self._select("id >= ?2 AND id < ?2 || 'g'", which.strip().lower())
        if len(found) != 1:
            message = "No one grant that is stored here has that id"
            raise BadInput(
                "no_grant", message, "Give its text, or an id from `algochat grant list`"
            )
        return found[0]

    def _select(self, condition: str, value: object) -> list[Grant]:
        self._desk.notices.file()
        query = f"SELECT data FROM grants WHERE {condition} AND {_KNOWN} ORDER BY rowid DESC"
        rows = self._db.rows(query, self._runtime.address, value)
        return [decode(self._db.unseal(data), self._runtime.genesis_hash) for (data,) in rows]
