"""A served agent in a room that an independent client of AlgoChat 1.6 runs."""

import asyncio

from tests.peers.current_client import BotSettings, Op

MODEL = 'model = "openai-chat:scripted"\n'
TASKS = """
[tasks.say]
description = "Say it."
scope = "say"
arguments = { text = "text" }
command = ["echo", "{text}"]
in_rooms = "shared"

[tasks.read]
scope = "read:{path}"
arguments = { path = "path" }
command = ["cat", "{path}"]

[tasks.mark]
scope = "mark"
command = ["sh", "-c", "echo run >> runs; echo marked"]
directory = "work"
in_rooms = "shared"

[tasks.wait]
scope = "mark"
command = ["sh", "-c", "echo run >> runs; cat pipe"]
directory = "work"
in_rooms = "shared"
repeatable = true
"""


async def until(probe):
    """What a function gives or awaits, once that is anything."""
    async with asyncio.timeout(60):
        while True:
            found = probe()
            if found := await found if asyncio.iscoroutine(found) else found:
                return found
            await asyncio.sleep(0.02)


class Chat:
    """One member's view of the room. `helper` is the running agent."""

    def __init__(self, room, helper):
        self.room, self.helper, self.address = room, helper, helper.address

    def of(self, member):
        return Chat(self.room.seen_by(member), self.helper)

    async def bots_posts(self):
        return [post for post in await self.room.posts() if post.sender == self.address]

    async def answers(self, txid, count=1):
        async def probe():
            found = [post.text for post in await self.bots_posts() if post.reply_to == txid]
            return found if len(found) >= count else None

        return await until(probe)

    async def ask(self, text):
        [answer] = await self.answers(await self.room.post(text))
        return answer

    async def why_ignored(self, txid):
        def probe():
            lines = (event.text for event in self.helper.events if event.event == "ignored")
            return next((line for line in lines if txid in line), None)

        return await until(probe)

    async def ignored(self, text):
        """Post, and give the log's line on why there is no answer."""
        return await self.why_ignored(await self.room.post(text))

    async def set_bot(self, mode, replies=1000, seconds=60):
        await self.room.do(Op.SET_BOT, self.address, bot=BotSettings(mode, replies, seconds))
