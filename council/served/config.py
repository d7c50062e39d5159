"""agent.toml."""

from typing import Literal

from council.minds.config import MindConfig


class AgentConfig(MindConfig):
    name: str | None = None
    description: str | None = None
    skills: tuple[str, ...] = ()
    budget: str | None = None
    roots: dict[str, tuple[str, ...] | Literal["all"]] = {}
