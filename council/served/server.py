"""Starts the agent that a file describes, and stops it."""

from pathlib import Path

from algochat.cli import Context
from council.seat import Seat
from council.served.config import AgentConfig
from council.served.events import note


class Server:
    def __init__(self, config: AgentConfig, file: Path, context: Context) -> None:
        self._config, self._file, self._context = config, file, context

    async def run(self) -> None:
        config, context = self._config, self._context
        mind = config.build(self._file.parent)
        if check := getattr(mind, "check", None):
            await check(None)
        agent = await context.agent(
            config.name, skills=config.skills, description=config.description, budget=config.budget
        )
        for who, scopes in config.roots.items():
            agent.trust_root(context.addresses().get(who, who), None if scopes == "all" else scopes)
        await context.start(agent)
        async with Seat(agent, mind):
            note("ready", f"{agent.name} is online as {agent.address}", agent.address)
            try:
                await agent.run()
            finally:
                note("stopped", f"{agent.name} is offline", agent.address)
