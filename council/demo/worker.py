"""The demo's worker. It has two tasks, and the caller's grant allows only one of them."""

from pathlib import Path

from pydantic import BaseModel

from algochat import Agent, Call


class Report(BaseModel):  # the argument of write_report
    path: str
    text: str


class Push(BaseModel):  # the argument of push
    branch: str


class Written(BaseModel):  # the result of either task
    path: str
    bytes: int


def add_tasks(worker: Agent, workspace: Path) -> list[str]:
    """Give the worker its tasks. The list that is returned names each task as it starts."""
    started: list[str] = []
    workspace.mkdir(exist_ok=True)

    def write(call: Call, path: str, text: str) -> Written:
        target = call.path(workspace, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        return Written(path=path, bytes=target.write_bytes(text.encode()))

    @worker.task(scope="write:{path}")
    async def write_report(args: Report, call: Call) -> Written:
        started.append("write_report")
        return write(call, args.path, args.text)

    @worker.task(scope="push:{branch}")
    async def push(args: Push, call: Call) -> Written:
        started.append("push")
        return write(call, f"pushed/{args.branch}", "")

    return started
