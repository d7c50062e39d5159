"""A person, a lead, a coder and a worker on a localnet."""

import asyncio

import pytest
from pydantic import BaseModel

from algochat import Call, Pending, Refused
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Ask
from tests.support import send_raw


class Edit(BaseModel):
    path: str = "secrets/key"
    push: bool = False


class Done(BaseModel):
    edited: str


class Pay(BaseModel):
    microalgos: int = 50_000_000


def serve_edits(worker, human):
    ran = []
    worker.trust_root(human.address)

    @worker.task(scope="edit:{path}")
    async def edit(args: Edit, call: Call) -> Done:
        ran.append(args.path)
        if args.push:
            await call.require("push:main")
        return Done(edited=args.path)

    @worker.task(scope="pay", spends="microalgos")
    async def pay(args: Pay):
        ran.append(args.microalgos)

    return ran


class Team:
    def __init__(self, network, human, lead, coder, worker):
        self.network = network
        self.human, self.lead, self.coder, self.worker = human, lead, coder, worker
        self.wide = human.grant(lead.address, ["edit:auth", "open-pr"], expires="2h")
        self.narrow = lead.grant(coder.address, ["edit:auth/login.py"], parent=self.wide)
        self.ran = serve_edits(worker, human)

    async def edit(self, grant=..., caller=None, *, path="auth/login.py", push=False, **options):
        options["grant"] = self.narrow if grant is ... else grant
        arguments = {"path": path, "push": push}
        return await (caller or self.coder).ask(self.worker.address, "edit", arguments, **options)

    async def present(self, grant, caller=None, path="auth/login.py"):
        """As `edit`, from a client that does not look at the grant first."""
        return await (caller or self.coder).wait((await self.post(grant, caller, path)).txid)

    async def post(self, grant, caller=None, path="auth/login.py"):
        """As `present`, without waiting for an answer."""
        arguments = Edit(path=path).model_dump_json().encode()
        ask = Ask(task="edit", arguments=arguments, deadline_ms=2**60, grant=grant.encode())
        return await send_ask(self.network, caller or self.coder, self.worker, ask)

    async def pay(self, grant, **arguments):
        return await self.coder.ask(self.worker.address, "pay", arguments, grant=grant)

    async def restart(self):
        await self.worker.__aexit__()
        await self.worker.__aenter__()


async def refusal(request):
    with pytest.raises(Refused) as caught:
        await request
    return caught.value


async def code(request):
    return (await refusal(request)).code


async def pending(request):
    with pytest.raises(Pending) as caught:
        await request
    return caught.value.request


async def posted(caller, request):
    """Leave a request on the chain, and return the task that waits for its answer."""
    before, waiting = caller.spending().transactions, asyncio.ensure_future(request)
    while caller.spending().transactions == before and not waiting.done():  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    await caller.idle()
    return waiting


async def unanswered(caller, receiver, request):
    """Whether the receiver, having dealt with the request, has spent nothing on it."""
    before, waiting = receiver.spending(), await posted(caller, request)
    await receiver.idle()
    waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)
    return receiver.spending() == before


async def ignored(receiver, send):
    """As `unanswered`, for a send that returns once its request is on the chain."""
    before = receiver.spending()
    await send
    await receiver.idle()
    return receiver.spending() == before


async def send_ask(network, caller, receiver, ask, **options):
    return await send_raw(network, caller, receiver, Payload(Kind.ASK, ask.encode()), **options)


async def send_notice(network, sender, receiver, notice):
    await send_raw(network, sender, receiver, Payload(Kind.NOTICE, notice.encode()))
