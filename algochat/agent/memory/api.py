"""An Agent's memory."""

from algochat.agent.front import Front
from algochat.agent.memory.memory import Memory


class Remembering(Front):
    @property
    def memory(self) -> Memory:
        """What this agent remembers: in its store, on chain and in its rooms' libraries."""
        return Memory(self._parts.memory)
