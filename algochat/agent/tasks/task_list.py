"""Answers a request for the list of this agent's tasks, for a caller with a right to it."""

from algochat.agent.grants.authority import Authority
from algochat.agent.peers.contacts import Contacts
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.job import ServedJob
from algochat.delegation.grant import Grant
from algochat.wire.request import Answer, TaskList


class TaskLister:
    """Lists the tasks, and which of the caller's roots are trusted, so that it can pick a grant."""

    def __init__(
        self, contacts: Contacts, authority: Authority, catalog: Catalog, billing: Billing
    ) -> None:
        self._contacts = contacts
        self._authority = authority
        self._catalog = catalog
        self._billing = billing

    def answer(self, job: ServedJob) -> Answer | None:
        """The list, or None past the ration. Call this in a transaction. Raises Refused."""
        caller = job.caller
        grants: list[Grant | None] = [None, *self._authority.grants_in(job.ask, caller)]
        found = [(s, grant) for grant in grants if (s := self._authority.sponsor(caller, grant))]
        job.sponsor, grant = max(found, key=lambda pair: pair[0].proved, default=(None, None))
        if job.sponsor is None or not job.sponsor.proved:
            job.action.grant = grant
            self._authority.check_known(caller, grant, ())  # which says why not
        if job.sponsor is None or not self._billing.may_refuse(job.sponsor):
            return None
        asked = {caller, *(grant.root for grant in grants if grant)}
        task_list = TaskList(
            tasks=tuple(self._catalog.tasks().values()),
            roots={root: limit for root, limit in self._contacts.roots().items() if root in asked},
        )
        return Answer(result=task_list.model_dump_json(exclude_defaults=True).encode())
