"""A worker that could edit any file of its folder, and push. Whether it may is not up to it.

python worker.py FOLDER APPROVER
"""

import asyncio
import sys
from contextlib import suppress

from pydantic import BaseModel

from algochat import Agent, Call, Rule

folder, approver = sys.argv[1:]
worker = Agent("worker")
worker.set_policy([Rule(scope="push:main", action="review", approvers=(approver,), within="10m")])


class Edit(BaseModel):
    path: str
    text: str


class Push(BaseModel):
    branch: str


@worker.task(scope="edit:{path}", repeatable=True, description="Replace a file's text.")
async def edit(args: Edit, call: Call) -> dict[str, str]:
    path = call.path(folder, args.path)  # a scope matches names, so links are refused here
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(args.text)
    return {"edited": args.path}


@worker.task(scope="push:{branch}", description="Record a push in pushes.log.")
async def push(args: Push, call: Call) -> dict[str, str]:
    with call.path(folder, "pushes.log").open("a") as log:
        print(args.branch, "for", call.caller, file=log)
    return {"pushed": args.branch}


with suppress(KeyboardInterrupt):
    asyncio.run(worker.run())
