"""Keeps an open store up to date with the chain, and does nothing that costs a fee."""

from algochat.agent.agent import Agent
from algochat.agent.tasks.job import read_ask
from algochat.chain.dispenser import top_up
from algochat.delegation.approval import Review
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError


class Watch:
    """For an agent that is `offline`. It takes no mail and no task from other processes."""

    def __init__(self, agent: Agent) -> None:
        self._services = agent._services
        self._may_send = False

    async def start(self) -> None:
        services = self._services
        runtime = services.runtime
        await services.key_upkeep.before_reading(None)
        await services.own_signer.refresh()
        services.start_filing()
        await services.catch_up()
        runtime.follow(services.outbox.trailing.keep_up, lambda: [runtime.address])
        for loop in (
            services._upkeep.keep_up,
            services._upkeep.watch_node,
            services.peer_checks.watch,
            services.room_reader.accept_invitations,
        ):
            runtime.keep_running(loop)

    async def prepare_to_send(self) -> None:
        services = self._services
        await top_up(services.runtime.chain, services.runtime.address)
        if not self._may_send:
            self._may_send = True
            await services.outbox.resume()
        await services.key_upkeep.after_reading()

    async def failure(self) -> None:
        await self._services.runtime.until(lambda: None, on=[])

    def revision(self) -> int:
        db = self._services.runtime.db
        return int(db.value("SELECT total_changes()") + db.value("PRAGMA data_version"))

    def reviews(self) -> list[Review]:
        self._services.job_mail.file_notices()
        return self._services.reviews.waiting()

    def is_revoked(self, grant: Grant) -> bool:
        return revoked_link(grant, self._services.authority.revocations(grant)) is not None

    def grant_of(self, job: str, caller: str) -> Grant | None:
        services = self._services
        messages, authority = services.worker._messages, services.authority
        try:
            row = messages.find(job, caller)
            shown = authority.grants_in(read_ask(messages, row), caller) if row else []
        except AlgoChatError:
            return None
        return next((grant for grant in shown if authority.was_granted(grant, caller)), None)
