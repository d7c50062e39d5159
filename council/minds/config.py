"""A mind as council.toml and agent.toml describe it."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from algochat import BadInput
from algochat.a2a.remote_endpoint import A2AEndpoint
from algochat.cli import File, listed
from algochat.models.endpoint import DEFAULT_SECONDS, Endpoint
from algochat.tables import Arguments, Seconds, Table, Variable
from council.mind import Mind

KINDS = ("model", "command", "a2a", "function", "rules", "person")


def _files(value: object) -> object:
    """Read a list of paths. An empty one is refused, since it would mean the whole folder."""
    if value == "" or (isinstance(value, list) and "" in value):
        raise BadInput("bad_sandbox", "A path is empty", 'Remove it, or write "." for this folder')
    return listed(value)


Files = Annotated[tuple[File, ...], BeforeValidator(_files)]


class SandboxTable(Table):
    """The keys that say what a command may reach."""

    read: Files = ()
    write: Files = ()
    hide: Files = ()
    network: bool = True
    sandbox: bool = True

    def sandbox_options(self, by_default: bool) -> dict[str, Any]:
        """`by_default` is what the top of the file says of `sandbox`."""
        options = self.model_dump(include=set(SandboxTable.model_fields))
        if "sandbox" not in self.model_fields_set:
            options["sandbox"] = by_default
        if not options["sandbox"] and (self.hide or not self.network):
            message = "`hide` and `network = false` need the sandbox"
            raise BadInput("bad_sandbox", message, "Remove them, or set `sandbox = true` there")
        return options


class MindConfig(SandboxTable):
    """At most one of `KINDS` is set."""

    model: Annotated[tuple[Endpoint, ...], BeforeValidator(listed), Field(max_length=10)] = ()
    command: Arguments | None = None
    a2a: A2AEndpoint | None = None
    function: str | None = None
    rules: str | None = None
    person: bool = False
    persona: str = ""
    env: tuple[Variable, ...] = ()
    mind_seconds: Seconds = DEFAULT_SECONDS

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise BadInput("bad_mind", f"{' and '.join(kinds)} are different minds", "Keep one")
        for key in ("env", "read", "write", "hide", "network"):
            if not self.command and getattr(self, key) not in ((), True):
                fix = "Remove it, or move it to the table that has the command"
                raise BadInput("bad_mind", f"Only a command is passed `{key}`", fix)
        return self

    @property
    def kind(self) -> str | None:
        """The key that chooses the mind, if there is one."""
        return next((kind for kind in KINDS if getattr(self, kind)), None)

    @property
    def has_mind(self) -> bool:
        return self.kind is not None

    def build(self, directory: Path = Path(), *, sandbox: bool = True) -> Mind:
        """Paths start from `directory`. The table's own `sandbox` comes first. Raises BadInput."""
        if self.model:
            from council.minds.model import ModelMind

            return ModelMind(self.model, persona=self.persona, seconds=self.mind_seconds)
        if self.command:
            from council.minds.command import CommandMind

            return CommandMind(
                self.command,
                persona=self.persona,
                directory=directory,
                env=self.env,
                seconds=self.mind_seconds,
                **self.sandbox_options(sandbox),
            )
        if self.a2a:
            from council.minds.a2a import A2AMind

            return A2AMind(self.a2a, persona=self.persona, seconds=self.mind_seconds)
        if self.function:
            from council.minds.function import load_mind

            return load_mind(self.function, directory, self.mind_seconds)
        if self.rules:
            from council.minds.rules import RuleMind

            return RuleMind(self.rules)
        if self.person:
            from council.minds.person import PersonMind

            return PersonMind()
        raise BadInput("bad_mind", "There is no mind", f"Set one of: {', '.join(KINDS)}")
