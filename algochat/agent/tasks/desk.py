"""Wires together the parts that serve and ask."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from algochat.agent.tasks.authority import Authority
from algochat.agent.tasks.serving import TaskServer
from algochat.agent.tasks.task import Task

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass
class Declared:
    """What the program has said that it serves. It outlasts a stop and a start."""

    tasks: dict[str, Task] = field(default_factory=dict)


class Desk:
    def __init__(self, parts: "Parts", declared: Declared) -> None:
        self._session = parts.session
        self.authority = Authority(parts.session, parts.bulletins, parts.contacts)
        self._server = TaskServer(parts.session, declared.tasks, self.authority, parts.courier)

    def start(self) -> None:
        self._session.spawn(self._server.serve())
