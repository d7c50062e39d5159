import asyncio

from algochat import Agent
from council import Conversation, ModelMind

agent, mind = Agent("helper"), ModelMind("ollama:qwen3", persona="Be brief.")


@agent.on_message
async def answer(message):
    await message.reply(await mind.reply(Conversation(message.text, message.sender)))


asyncio.run(agent.run())
