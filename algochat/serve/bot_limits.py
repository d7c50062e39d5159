"""Bounds what the members of rooms, who are mostly strangers, can make a served agent spend."""

from algochat import Agent, MailboxRoom, SendFailed
from algochat.serve.config import AgentConfig
from algochat.serve.daily import DailyCounts

ROOM_SHARES, MEMBER_SHARES = 2, 10  # one room gets half of `daily_posts`, and one stranger a tenth
ANSWER_MICROALGOS = 10_000  # enough for a post, and a result by hybrid mail with its handshake
NOTICE_MICROALGOS = 1000


class BotLimits:
    """Strangers share `daily_posts`. A contact or a root has a count that they cannot use up."""

    def __init__(self, agent: Agent, config: AgentConfig) -> None:
        self._agent = agent
        self._config = config
        self._counts = DailyCounts(agent, "posts")
        self._told = DailyCounts(agent, "told")

    def is_known(self, member: str) -> bool:
        return member in self._agent.contacts() or member in self._agent.roots()

    async def take(self, room: MailboxRoom, member: str) -> str | None:
        """Count one answer to a member, or say why there is to be none."""
        posts = self._config.daily_posts
        if self.is_known(member):
            setting, limits = "daily_messages", {member: self._config.daily_messages}
        else:
            shares = {member: MEMBER_SHARES, f"room {room.id}": ROOM_SHARES, "all": 1}
            setting, limits = "daily_posts", {key: -(-posts // n) for key, n in shares.items()}
        if any(self._counts[key] >= limit for key, limit in limits.items()):
            return f"is over `{setting}`"
        if why := await self._afford(ANSWER_MICROALGOS, member):
            return why
        for key in limits:
            self._counts.add(key)
        return None

    async def take_notice(self, member: str) -> bool:
        """Whether to tell a member that they are cut off. Strangers together have one's share."""
        limits = {member: 1}
        if not self.is_known(member):
            limits["all"] = -(-self._config.daily_posts // MEMBER_SHARES)
        if any(self._told[key] >= limit for key, limit in limits.items()):
            return False
        if await self._afford(NOTICE_MICROALGOS, member):
            return False
        for key in limits:
            self._told.add(key)
        return True

    async def _afford(self, microalgos: int, member: str) -> str | None:
        agent, budget = self._agent, self._agent.budget_microalgos
        try:
            await agent.afford(microalgos, answering=member)
        except SendFailed as error:
            return f"cannot be answered: {error}"
        if budget is not None and agent.spending().microalgos + microalgos > budget // 2:
            return "would use the half of `budget` that is kept from rooms"
        return None
