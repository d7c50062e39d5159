"""Writes where a task stands in A2A's terms. It does no I/O."""

from typing import Any

from a2a.types import Artifact, Message, Part, Role, Task, TaskStatus
from msgspec.structs import asdict

from algochat.a2a.gateway.records import digest
from algochat.a2a.gateway.standing import Standing
from algochat.a2a.parts import to_parts


def task_of(standing: Standing, *, with_result: bool = True) -> Task:
    record = standing.record
    task = Task(id=record.id, context_id=record.context, status=status_of(standing))
    if record.sent:
        task.metadata["message" if record.skill is None else "job"] = record.sent
    if with_result and standing.has_result:
        task.artifacts.append(artifact_of(standing))
    return task


def artifact_of(standing: Standing) -> Artifact:
    return Artifact(artifact_id="result", name="result", parts=to_parts(standing.result))


def status_of(standing: Standing) -> TaskStatus:
    record = standing.record
    status = TaskStatus(state=f"TASK_STATE_{record.state}")
    status.timestamp.FromMilliseconds(round(record.changed * 1000))
    text, facts = _news(standing)
    if text:
        message = Message(
            message_id=digest(f"{record.id} {text} {facts}".encode()),
            task_id=record.id,
            context_id=record.context,
            role=Role.ROLE_AGENT,
            parts=[Part(text=text)],
        )
        message.metadata.update(facts)
        status.message.CopyFrom(message)
    return status


def _news(standing: Standing) -> tuple[str, dict[str, Any]]:
    """A status's words for a person or a model, and its facts for a program."""
    update = standing.update
    if standing.problem:
        return str(standing.problem), asdict(standing.problem)
    if not update or standing.is_final:
        return "", {}
    if standing.question:
        return update.text or "It asks for an answer.", {"question": standing.question}
    if update.cancel_asked:
        must_finish = ", and its task must finish" if update.finishing else ""
        return f"The agent has been asked to stop the job{must_finish}.", {"cancelAsked": True}
    if update.state == "approval":
        text = f"It waits for approval by {', '.join(update.approvers) or 'a person'}"
        return f"{text}, with `algochat approve`.", {"approvers": list(update.approvers)}
    if update.fraction is not None:
        return update.text or f"{update.fraction:.0%}", {"fraction": update.fraction}
    return ("" if update.question else update.text), {}
