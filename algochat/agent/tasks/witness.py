"""Tells someone in a grant's chain what this agent has done under that grant.

An answer costs fees. So a stranger gets none, and everyone else's are rationed.
"""

import time
from functools import partial

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.authority import Authority, Sponsor
from algochat.agent.grants.trail import Trail
from algochat.agent.outbox.budget import Budget
from algochat.agent.peers.contacts import Contacts
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.job import ServedJob
from algochat.delegation.grant import Grant
from algochat.delegation.inquiry import Inquiry, parties_to
from algochat.errors import Refused
from algochat.wire.request import Answer

ENDED_SECONDS = 7 * 24 * 3600  # after a grant expires, in which it still earns a stranger answers


class Witness:
    """Answers inquiries. It does so after a grant has expired or been revoked too."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        budget: Budget,
        authority: Authority,
        trail: Trail,
        billing: Billing,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._budget = budget
        self._authority = authority
        self._trail = trail
        self._billing = billing

    async def answer(self, job: ServedJob) -> Answer | None:
        """A page, or None for a stranger or one who has stopped waiting. Raises Refused."""
        if time.time() >= job.deadline:
            return None
        asker, inquiry = job.caller, Inquiry.decode(job.ask.arguments)
        grant = Grant.from_text(inquiry.grant) if inquiry.grant else None
        if job.ask.deputy or (grant and asker not in parties_to(grant)):
            message = "Only a grant's issuers and holder, for themselves, are told of its use"
            raise Refused("not_in_chain", message, "Ask as one of them")
        subject = grant.id if grant else asker
        await self._trail.update()
        if (sponsor := self._sponsor(asker, subject, grant)) is None:
            return None
        # A key that has been replaced may be in other hands.
        await self._authority.check(asker, None, (), {asker: None}, at_least=job.action.round)
        if not await self._runtime.store(partial(self._may_spend, sponsor)):
            message = "The receiver has answered as many inquiries as it will for now"
            raise Refused("too_many_inquiries", message, "Ask again later, and for fewer receipts")
        job.sponsor = sponsor
        return Answer(result=self._trail.page(subject, inquiry).encode())

    def _sponsor(self, asker: str, subject: str, grant: Grant | None) -> Sponsor | None:
        """Whose cap and ration pay. Anyone can make up a grant, so only a used one counts."""
        contacts, trail = self._contacts, self._trail
        has_news = trail.has_receipts(subject) or trail.has_peers(subject)
        root = grant.root if grant else asker
        if contacts.is_contact_or_root(asker):
            is_proved = contacts.is_root(asker) or (has_news and asker == root)
            account = f"inquiries by {asker}" if is_proved else f"other inquiries by {asker}"
            return Sponsor(asker, account, is_proved)
        if grant and Clock(self._runtime.chain).now() >= grant.links[-1].expires + ENDED_SECONDS:
            return None
        if grant and has_news and contacts.is_contact_or_root(grant.root):
            return Sponsor(grant.root, f"inquiries through {grant.links[0].holder}", False)
        # This agent has chosen to use the grant, so its root is told where the work went.
        return Sponsor(asker, "inquiries by others", False) if trail.has_peers(subject) else None

    def _may_spend(self, sponsor: Sponsor) -> bool:
        """A holder may have been revoked, so it leaves half of its root's cap for work."""
        budget = self._budget
        has_room = budget.sponsored(sponsor.address) < budget.limits.each_sponsor // 2
        return (sponsor.proved or has_room) and self._billing.may_refuse(sponsor)
