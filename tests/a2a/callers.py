"""Calls a gateway with the A2A SDK's own client, and gives a worker some tasks to call."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest, TaskState

from algochat import Call, File
from algochat.a2a.parts import read_parts, to_parts

TRANSPORTS = ["JSONRPC", "HTTP+JSON"]


def request(*parts, id_=None, task="", wait=True, **fields):
    """Each part is a Part, or else text, JSON or a File."""
    parts = [made for p in parts for made in ([p] if isinstance(p, Part) else to_parts(p))]
    id_ = id_ or str(uuid.uuid4())
    message = Message(message_id=id_, role=Role.ROLE_USER, task_id=task, parts=parts, **fields)
    return SendMessageRequest(message=message, configuration={"return_immediately": not wait})


def call(task, **arguments):
    return {"task": task, "arguments": arguments}


def state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_")


def said(task):
    return task.status.message.parts[0].text


def code(task):
    return task.status.message.metadata["code"]


def result(task):
    assert state(task) == "COMPLETED", task
    content = read_parts(task.artifacts[0].parts)
    values = [*content.texts, *content.data, *content.files]
    return values[0] if len(values) == 1 else values


class Caller:
    def __init__(self, http, card, plain, streaming):
        self.http, self.card, self.client, self.streaming = http, card, plain, streaming

    async def send(self, *parts, **options):
        async with asyncio.timeout(30):
            [response] = [r async for r in self.client.send_message(request(*parts, **options))]
        return response.task

    def stream(self, *parts, **options):
        return self.streaming.send_message(request(*parts, **options))

    async def get(self, task):
        return await self.client.get_task(GetTaskRequest(id=task.id))

    async def until(self, task, wanted):
        async with asyncio.timeout(30):
            while state(task := await self.get(task)) != wanted:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return task


@asynccontextmanager
async def calling(url, token, transport="JSONRPC", version="1.0"):
    headers = {"Authorization": f"Bearer {token}"}
    options = {"timeout": 30, "trust_env": False, "limits": httpx.Limits(max_connections=None)}
    async with httpx.AsyncClient(base_url=url, headers=headers, **options) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        wanted = (transport, version)
        [interface] = [
            i
            for i in card.supported_interfaces
            if (i.protocol_binding, i.protocol_version) == wanted
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.append(interface)
        configs = (
            ClientConfig(streaming=on, httpx_client=http, supported_protocol_bindings=[transport])
            for on in (False, True)
        )
        yield Caller(http, card, *[await create_client(card, config) for config in configs])


class Work:
    """Tasks for contacts, and one with a price. `runs` lists those that have started."""

    def __init__(self, worker):
        self.runs, self.go = [], asyncio.Event()

        @worker.task(contacts=True, description="Adds two numbers.")
        async def add(a: int, b: int) -> int:
            self.runs.append("add")
            return a + b

        @worker.task(contacts=True)
        async def build(call: Call) -> str:
            self.runs.append("build")
            await call.progress("Compiling", fraction=0.4)
            await self.go.wait()
            return "Built " + await call.question("Which name?")

        @worker.task(contacts=True)
        async def shout(page: File) -> File:
            return File("loud.txt", page.data.upper())

        @worker.task(contacts=True)
        async def parse(text: str) -> object:
            return json.loads(text)

        @worker.task(public=True, price="0.1 ALGO")
        async def sell() -> str:
            self.runs.append("sell")
            return "sold"
