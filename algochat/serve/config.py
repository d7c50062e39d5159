"""The schema of a served agent's TOML file."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from algochat import BadInput
from algochat.agent.receiving.handlers import CONCURRENCY, MAX_CONCURRENCY
from algochat.cli.task_file import TaskFile
from algochat.notify.table import Targets
from algochat.serve.mcp_tables import McpTable
from algochat.serve.peers import Peer, PeerName
from algochat.serve.task_tables import AnyTable, Count, TaskName
from algochat.tables import File, Table, Words
from council.minds.config import MindConfig

Toolkit = Literal["memory", "owner", "tasks"]


class Contact(Table):
    """An entry of `[contacts]`. The file may give just the address in place of a table."""

    address: str
    psk_file: File | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: object) -> object:
        return {"address": value} if isinstance(value, str) else value


class AgentConfig(TaskFile, MindConfig):
    """The whole of a served agent's file."""

    name: str | None = None
    description: str | None = None
    skills: Words = ()
    budget: str | None = None
    contact_budget: str | None = None
    poll: str | None = None
    owner: str | None = None
    replies: bool = True
    history: Annotated[Count, Field(le=1000)] = 40
    concurrency: Annotated[Count, Field(ge=1, le=MAX_CONCURRENCY)] = CONCURRENCY
    daily_messages: Count = 200
    daily_posts: Count = 400
    tools: tuple[Toolkit, ...] = ("memory", "owner", "tasks")
    contacts: dict[str, Contact] = Field(default_factory=dict)
    peers: dict[PeerName, Peer] = Field(default_factory=dict)
    allowance: str | None = None
    notify: Targets = ()
    roots: dict[str, Words] = Field(default_factory=dict)
    tasks: Mapping[TaskName, AnyTable] = {}  # type: ignore[assignment]
    mcp: Mapping[str, McpTable] = {}

    @property
    def task_keys(self) -> dict[str, str]:
        """Each task's name, and where in the file it is declared."""
        keys = {name: f"tasks.{name}" for name in self.tasks}
        for server, table in self.mcp.items():
            for name in table.tools:
                if keys.setdefault(name, key := f"mcp.{server}.tools.{name}") != key:
                    fix = f'Give the tool another key, and write `tool = "{name}"` in its table'
                    raise BadInput("bad_task", f"`{keys[name]}` and `{key}` have one name", fix)
        return keys

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.task_keys and not self.has_mind:
            fix = 'Give it a mind, such as model = "ollama:qwen3", or a table [tasks.NAME]'
            raise BadInput("bad_config", "This agent would have nothing to do", fix)
        return self

    @model_validator(mode="after")
    def _can_call_peers(self) -> Self:
        if self.peers and not (self.model or self.function):
            fix = "Remove it, or give the agent a `model` or a `function`"
            raise BadInput("bad_config", "This agent has no mind that could call `[peers]`", fix)
        if self.allowance is not None and not self.peers:
            fix = "Name the agents that it may hire in `[peers]`"
            raise BadInput("bad_config", "The `allowance` could pay nobody", fix)
        return self
