"""Ends a job: records how, leaves its receipt, and decides whether its caller is told.

A refusal says that nothing was done, so none is sent for a job that may have started. An answer
costs a fee, so a caller who has proved no right, and is owed nothing, gets none.
"""

import time

from algochat.agent.core.runtime import log
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.checks import Checks
from algochat.agent.grants.control import REVOKED, Halted
from algochat.agent.tasks import answers
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.job import ServedJob
from algochat.agent.tasks.runner import Runner
from algochat.agent.tasks.table import JobTable
from algochat.errors import AlgoChatError, Refused, TaskFailed
from algochat.wire.request import BUILT_IN, INQUIRE, Answer

PATIENCE_SECONDS = 3600  # after its deadline, in which a caller may still wait for an answer
_RECORDED_GRANT_BYTES = 2048  # of a caller who has proved nothing


class Endings:
    """Ends jobs. Each method runs in a transaction, and returns the answer to send, if any."""

    def __init__(
        self,
        authority: Authority,
        checks: Checks,
        reviews: Reviews,
        catalog: Catalog,
        jobs: JobTable,
        billing: Billing,
        runner: Runner,
    ) -> None:
        self._authority = authority
        self._checks = checks
        self._reviews = reviews
        self._catalog = catalog
        self._jobs = jobs
        self._billing = billing
        self._runner = runner

    def conclude(self, job: ServedJob, answer: Answer) -> Answer:
        """End a job whose task has run, or may have."""
        self._runner.conclude(job.action, answer)
        self._reviews.withdraw(job.id)
        self._jobs.answer(job.id, answer)
        return answer

    def end_with(self, job: ServedJob, error: AlgoChatError) -> Answer | None:
        """End a job that was refused, or could not be dealt with."""
        action = job.action
        self._reviews.withdraw(job.id)
        if job.has_started and isinstance(error, Refused) and error.code == REVOKED:
            error = Halted(REVOKED, error.message, error.fix, link=error.link)  # before a rerun
        if job.has_started and isinstance(error, Halted):
            return self.conclude(job, answers.failed(error))
        if job.has_started:
            ending = answers.INTERRUPTED if job.earlier_starts else answers.crash(action.task)
            return self.conclude(job, answers.failed(ending))
        if job.cancel_asked:  # whatever else stood in its way
            error = answers.cancelled()
        # Afresh, because the check may have found that the grant was revoked.
        job.sponsor = self._authority.sponsor(job.caller, action.grant)
        if job.sponsor and action.task == INQUIRE:  # which even an agent with no tasks pays for
            account = f"refused inquiries of {job.sponsor.account}"
            job.sponsor = job.sponsor._replace(account=account, proved=False)
        is_owed = job.is_refundable or job.was_reviewed
        if not job.is_in_doubt or action.task in BUILT_IN:
            return self._refuse(job, error, is_owed=is_owed or bool(job.terms))
        answer = answers.failed(answers.IN_DOUBT)
        may_wait = time.time() < job.deadline + PATIENCE_SECONDS
        if is_owed or (may_wait and job.sponsor and self._billing.may_refuse(job.sponsor)):
            return self.conclude(job, answer)
        self._jobs.advance_by(job.id, answer)
        return None

    def _refuse(self, job: ServedJob, error: AlgoChatError, *, is_owed: bool) -> Answer | None:
        action, sponsor = job.action, job.sponsor
        if job.is_refundable and not (sponsor or self._catalog.offer(action.task)):
            error = answers.NOT_ON_OFFER  # a payment buys no word of other tasks, or of roots
        refusal = answers.as_refusal(error)
        answer = answers.failed(error if isinstance(error, TaskFailed) else refusal, early=True)
        is_rationed = not is_owed and sponsor and self._billing.may_refuse(sponsor)
        if is_owed or is_rationed:
            self._jobs.answer(job.id, answer)
        else:
            self._jobs.advance_by(job.id, answer)
        if is_rationed or job.terms or not job.is_disposable:
            is_large = job.is_disposable and len(job.ask.grant) > _RECORDED_GRANT_BYTES
            self._checks.refuse(action, refusal, **({"grant": None} if is_large else {}))
        else:
            log.info("Task %a for the stranger %s: %s", action.task, job.caller, error.code)
        return answer if is_owed or is_rationed else None
