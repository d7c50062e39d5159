"""Stops answering a contact at a limit, before the mind is called, and tells them so once.

The notice is paid for from within the limit: it is a thread's last reply, and the fee of one is
always kept back. So even a bot that answers every notice cannot make more be spent.
"""

from contextlib import suppress

from algochat import Agent, File, Message, SendFailed
from algochat.serve.daily import DailyCounts

# Our messages with this prefix are kept from the mind. A notice to the owner may quote another
# contact, whose words must not reach a model that is acting with the owner's rights.
NOTICE = "[notice] "
ALL_FOR_TODAY = f"{NOTICE}That is all that I can answer today."
ALL_IN_THREAD = f"{NOTICE}That is all that I can answer in this thread. To go on,"
_ALL_IN_CONVERSATION = f"{ALL_IN_THREAD} wait two minutes, and send a message that is not a reply."
_TOO_DEAR = f"{NOTICE}I cannot pay to answer that. Please try again tomorrow."


class ReplyLimits:
    """Each method returns why there is to be no answer, if there is to be none."""

    def __init__(self, agent: Agent, daily_messages: int) -> None:
        self._agent = agent
        self._daily_messages = daily_messages
        self._messages = DailyCounts(agent, "messages")
        self._unpaid = DailyCounts(agent, "unpaid")

    async def take(self, message: Message) -> str | None:
        """Count one call of the mind."""
        if (left := self._agent.replies_left(message)) <= 1:
            if left:
                await self._tell(message, _ALL_IN_CONVERSATION)
            return "is over the limit of replies in one thread"
        if why := await self.afford(message, _TOO_DEAR):  # which is as cheap as any answer
            return why
        if (over := self._messages.add(message.sender) - self._daily_messages) == 1:
            await self._tell(message, ALL_FOR_TODAY)
        return "is over `daily_messages`" if over > 0 else None

    async def afford(self, message: Message, answer: str | File) -> str | None:
        """Check that the answer can be paid for, and a notice after it."""
        agent, sender = self._agent, message.sender
        fees = await agent.price(answer, sender) + await agent.price(_TOO_DEAR)
        try:
            await agent.afford(fees, answering=sender)
        except SendFailed as error:
            if self._unpaid.add(sender) == 1:
                await self._tell(message, _TOO_DEAR)
            return f"cannot be answered: {error}"
        return None

    async def _tell(self, message: Message, notice: str) -> None:
        with suppress(SendFailed):  # others have used up the budget, or the account is empty
            await message.reply(notice)
