"""Folds a server's events into the state of one A2A task, and reads its output. It does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from a2a.types import Part, Role, StreamResponse, Task, TaskState, TaskStatus

from algochat.a2a.remote.errors import malformed

MAX_ID_CHARACTERS = 1000
_BUSY = (
    TaskState.TASK_STATE_UNSPECIFIED,
    TaskState.TASK_STATE_SUBMITTED,
    TaskState.TASK_STATE_WORKING,
)
_WAITING = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


@dataclass
class RemoteState:
    """What the server has said of one task. A bare message counts as a task that is completed."""

    context: str = ""
    task: str = ""
    state: int = TaskState.TASK_STATE_UNSPECIFIED
    message: list[Part] = field(default_factory=list)  # the parts of its present status
    earlier: list[Part] = field(default_factory=list)  # the last that it said since we spoke
    artifacts: dict[str, list[Part]] = field(default_factory=dict)
    events: int = 0  # since we spoke

    @property
    def is_busy(self) -> bool:
        return self.state in _BUSY

    @property
    def is_asking(self) -> bool:
        return self.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def is_open(self) -> bool:
        """Whether there is a task that could be cancelled."""
        return bool(self.task) and self.state in _BUSY + _WAITING

    def begin_turn(self) -> None:
        self.state, self.events = TaskState.TASK_STATE_UNSPECIFIED, 0
        self.message, self.earlier = [], []

    def apply(self, event: StreamResponse) -> None:
        """Raises AlgoChatError for an event that cannot belong to this task."""
        match event.WhichOneof("payload"):
            case "task":
                self._take_task(event.task)
            case "message":
                self._identify("", event.message.context_id)
                self.message = list(event.message.parts)
                if self.state == TaskState.TASK_STATE_UNSPECIFIED:  # or it only comments on a task
                    self.state = TaskState.TASK_STATE_COMPLETED
            case "status_update":
                self._identify(event.status_update.task_id, event.status_update.context_id)
                self._take_status(event.status_update.status)
            case "artifact_update":
                update = event.artifact_update
                self._identify(update.task_id, update.context_id)
                if not update.append:
                    self.artifacts[update.artifact.artifact_id] = []
                self.artifacts.setdefault(update.artifact.artifact_id, []).extend(
                    update.artifact.parts
                )
            case _:
                raise malformed("gave an answer that is not A2A")
        self.events += 1

    def output(self) -> list[Part]:
        """The artifacts' parts, with the chunks of each text and file joined."""
        return [part for parts in self.artifacts.values() for part in _joined(parts)]

    def _take_task(self, task: Task) -> None:
        self._identify(task.id, task.context_id)
        self._take_status(task.status)
        if task.history and task.history[-1].role == Role.ROLE_AGENT:
            self.earlier = list(task.history[-1].parts)
        if task.artifacts:
            self.artifacts = {}
        for place, artifact in enumerate(task.artifacts):
            name = artifact.artifact_id  # which a careless server repeats, or leaves out
            self.artifacts[f"{name} {place}" if name in self.artifacts else name] = [
                *artifact.parts
            ]

    def _take_status(self, status: TaskStatus) -> None:
        if self.message and self.is_busy:
            self.earlier = self.message
        self.state = status.state
        is_echo = status.message.role == Role.ROLE_USER
        self.message = [] if is_echo else list(status.message.parts)

    def _identify(self, task: str, context: str) -> None:
        if max(len(task), len(context)) > MAX_ID_CHARACTERS:
            raise malformed(f"gave an id of over {MAX_ID_CHARACTERS:,} characters")
        if self.events and self.task and task not in ("", self.task):
            raise malformed("answered about another task")
        self.task, self.context = task or self.task, context or self.context


def _joined(parts: Iterable[Part]) -> list[Part]:
    """A stored task does not show which parts were appended, so this goes by their kinds.

    Neighbouring texts are one text. Bytes go on with the file before them if they have its name,
    or have neither a name nor a type.
    """
    joined: list[Part] = []
    for kind, run in groupby(parts, lambda part: part.WhichOneof("content")):
        if kind == "text":
            joined.append(Part(text="".join(part.text for part in run)))
        elif kind == "raw":
            files: list[list[Part]] = []
            for part in run:
                name = part.filename
                if files and (name == files[-1][0].filename if name else not part.media_type):
                    files[-1].append(part)
                else:
                    files.append([part])
            for chunks in files:
                first, data = chunks[0], b"".join(chunk.raw for chunk in chunks)
                joined.append(Part(raw=data, filename=first.filename, media_type=first.media_type))
        else:
            joined.extend(run)
    return joined
