"""On whose account a caller is answered. An answer costs a fee, so a stranger gets none."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from algochat.agent.budget import Allowance
from algochat.agent.session import log
from algochat.agent.tasks.authority import Authority
from algochat.chain.fees import MIN_FEE
from algochat.delegation.check import was_granted
from algochat.delegation.grant import Grant
from algochat.errors import Refused, SendFailed

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

HOUR, DAY = 3600, 24 * 3600
MAX_REFUSALS = 100  # an hour
MAX_REFUSALS_UNPROVED = 20  # a day, for a holder whose grant has ended, or is broken
MAX_REFUSALS_UNDERPAID = 100  # a day, for everyone together, besides those with a refund


class Sponsor(NamedTuple):
    address: str  # the contact or root whose daily cap pays
    account: str  # whose ration of refusals is used
    proved: bool  # whether the caller has a right to be heard now


class Sponsors:
    def __init__(self, parts: "Parts", authority: Authority) -> None:
        self._db = parts.session.db
        self._budget = parts.budget
        self._contacts = parts.contacts
        self._signers = parts.signers
        self._authority = authority

    def knows(self, address: str) -> bool:
        return address in self._contacts or address in self._authority.roots()

    def find(self, caller: str, grant: Grant | None) -> Sponsor | None:
        """A grant's bytes are no secret, so they earn nothing for one who was never given it."""
        if self.knows(caller):
            return Sponsor(caller, caller, True)
        if grant is None or grant.root not in self._authority.roots():
            return None
        branch = grant.links[0].holder
        with suppress(Refused):
            self._authority.check_known(caller, grant, ())
            return Sponsor(grant.root, branch, True)
        if was_granted(grant, caller, self._signers.confirmed()):
            return Sponsor(grant.root, f"ended grants through {branch}", False)
        return None

    def check_affordable(self, sponsor: Sponsor | None) -> None:
        """Raises Refused if no answer could be sent, since then the work should not start."""
        try:
            Allowance(self._budget).take(MIN_FEE, MIN_FEE, sponsor.address if sponsor else None)
        except SendFailed as error:
            message = "The receiver has no budget left to answer with"
            raise Refused(error.code, message, "Ask its owner to raise it") from None

    def may_refuse(self, sponsor: Sponsor) -> bool:
        """Whether one more refusal or listing is answered."""
        if sponsor.proved:
            return self.take(sponsor.account, MAX_REFUSALS, HOUR)
        return self.take(sponsor.account, MAX_REFUSALS_UNPROVED, DAY)

    def may_refuse_underpaid(self) -> bool:
        """Such a refusal is paid for, but its fee still counts against the budget."""
        return self.take("requests that underpay", MAX_REFUSALS_UNDERPAID, DAY)

    def take_refund(self, request: str, microalgos: int) -> bool:
        """Whether this payment may go back now. It is true only once for a request.

        A refund counts against the budget, since a node could invent the payment, and costs its
        caller only fees. So in any 24 hours they all share what one contact may cost.
        """
        db, since = self._db, time.time() - DAY
        with db.transaction(), suppress(SendFailed):
            Allowance(self._budget).take(microalgos, 0, None)
            old = "time <= ? AND request NOT IN (SELECT request FROM jobs)"
            db.run(f"DELETE FROM refunds WHERE {old}", since)
            used = db.value("SELECT total(microalgos) FROM refunds WHERE time > ?", since)
            if used + microalgos <= self._budget.limits.each_sponsor:
                row = (request, int(time.time()), microalgos)
                return bool(db.run("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", *row))
        return False

    def take(self, account: str, limit: int, seconds: int) -> bool:
        """Use one of the account's allowance for this period, if one is left."""
        count: int = self._db.value(
            "INSERT INTO allowances VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET"
            " period = excluded.period, count = iif(period = excluded.period, count, 0) + 1"
            " RETURNING count",
            *(account, int(time.time() // seconds)),
        )
        if count == limit + 1:
            log.warning("The allowance of %d for %s is used up for now", limit, account)
        return count <= limit
