"""Posts a bot's list of commands, once in each room where it answers only commands."""

import asyncio

from algochat import Agent, AlgoChatError, BotMode, MailboxRoom
from algochat.serve.bot_answers import POST_BYTES, Delivery
from algochat.serve.bot_limits import BotLimits
from algochat.serve.log import Reporter
from algochat.serve.slash import fit
from algochat.wire.room_bot import LIST_START

RETRY_SECONDS = 60.0  # after the rate, a limit or a fault has stood in the way


class CommandList:
    """The home remembers which rooms have the list. After a restore, the chain tells."""

    def __init__(
        self, agent: Agent, text: str, limits: BotLimits, delivery: Delivery, reporter: Reporter
    ) -> None:
        self._agent = agent
        self._text = fit(text, None, POST_BYTES)
        self._limits = limits
        self._delivery = delivery
        self._reporter = reporter
        self._listed = agent.notebook("served/listed")

    def is_due(self, room: MailboxRoom) -> bool:
        bot = room.bots.get(self._agent.address)
        return bot is not None and bot.mode is BotMode.COMMANDS and room.id not in self._listed

    async def post_while_due(self, room: MailboxRoom, turn: asyncio.Lock) -> None:
        trouble = None
        while self.is_due(room):
            try:
                async with turn:
                    if await self._post(room):
                        self._listed[room.id] = b""
                        return
            except AlgoChatError as error:
                if error.code != trouble:
                    line = f"The commands were not listed in room {room.id}: {error}"
                    self._reporter.note("failed", line, level="warning")
                trouble = error.code
            await asyncio.sleep(RETRY_SECONDS)

    async def _post(self, room: MailboxRoom) -> bool:
        """Returns whether the room has the list."""
        # The tasks are no business of a room that has none of the agent's contacts in it.
        contacts = self._agent.contacts()
        host = next((member for member in room.members if member in contacts), None)
        if not host or await room.rate_wait():
            return False
        said = await self._delivery.said(room)
        if any(own.room and not own.reply_to and own.text.startswith(LIST_START) for own in said):
            return True
        if not self.is_due(room) or await self._limits.take(room, host):
            return False
        with self._agent.on_behalf_of(host):
            await room.post(self._text)
        self._reporter.note("replied", f"The commands are listed in room {room.id}")
        return True
