"""The schema of `[mcp.NAME]`: an MCP server, and those of its tools that are tasks."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, HttpUrl, model_validator

from algochat import BadInput
from algochat.models.process import require_program
from algochat.serve.task_tables import TaskName, Terms
from algochat.tables import Arguments, File, Variable, Words
from council.minds.config import SandboxTable


class ToolTable(Terms):
    """An entry of `tools`, whose key is the task's name. The file may give just its scope."""

    tool: str | None = None  # the server's name for it, if that is another
    unscoped: Words = ()  # arguments that seem to name a place, and that the scope need not bound

    @model_validator(mode="before")
    @classmethod
    def _from_scope(cls, value: object) -> object:
        return {"scope": value} if isinstance(value, str | list) else value


class McpTable(SandboxTable):
    """A server that is started as a `command`, or is reached at a `url`."""

    command: Arguments | None = None
    url: HttpUrl | None = None
    token_env: Variable | None = None
    env: tuple[Variable, ...] = ()
    directory: File = Field(Path(), validate_default=True)
    tools: Annotated[Mapping[TaskName, ToolTable], Field(min_length=1)]

    @property
    def is_on_this_machine(self) -> bool:
        host = self.url.host or "" if self.url else "localhost"
        with suppress(ValueError):
            return ip_address(host.strip("[]")).is_loopback
        return host == "localhost"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise BadInput("bad_task", "An MCP server has a `command` or a `url`", "Give one")
        others = {"token_env"} if self.command else {"env", *SandboxTable.model_fields}
        if extra := others & self.model_fields_set:
            message = f"Only a server with a `{'url' if self.command else 'command'}` has"
            raise BadInput("bad_task", f"{message} `{min(extra)}`", "Remove it")
        if not self.directory.is_dir():
            message = f"There is no folder {self.directory}"
            raise BadInput("bad_task", message, "Make it, or correct `directory`")
        if self.command:
            require_program(self.command[0], self.directory)
        elif self.url and (self.url.username or self.url.password):
            raise BadInput("bad_task", "The `url` holds a password", "Use `token_env`")
        elif self.token_env and str(self.url).startswith("http:") and not self.is_on_this_machine:
            message = "The token would cross the network unencrypted"
            raise BadInput("bad_task", message, "Use an https `url`")
        return self
