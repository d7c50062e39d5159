"""One process of the soak: a few agents, which send their share and log what they are handed.

It may be killed at any moment. What it has sent, it knows at a start only from its agents' homes.
"""

import asyncio
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from algochat import BadInput, Call, NodeUnavailable, Refused, SendFailed, TaskFailed
from tests.soak.plan import Plan

LONGER_THAN_A_LIFE = 3600  # seconds
# Both must pass. A new channel takes two rounds, so rotating in each would leave no time for mail.
SECONDS_BETWEEN_ROTATIONS, ROUNDS_BETWEEN_ROTATIONS = 3, 10


class Job(BaseModel):
    number: int


def content(kind, number, size=0):
    return [kind, number, time.time_ns(), random.randbytes(size // 2).hex()]


class Worker:
    def __init__(self, plan, number, network):
        self.plan, self.number, self.network = plan, number, network
        self.progress = asyncio.Event()  # set by mail, so that rotations end when that does

    async def start(self, recovery=None):
        self.agent = self.plan.agent(self.number, self.network, recovery=recovery)
        for address in self.plan.addresses:
            self.agent.trust(address)
        self.agent.on_message(self.handle)
        self.agent.add_task("job", Job, self.do_job, contacts=True)
        while True:
            with suppress(NodeUnavailable):
                return await self.agent.__aenter__()
            await asyncio.sleep(0.2)

    async def run(self):
        try:
            await self.start()
        except BadInput as error:
            if error.code != "recovery_needed" or self.number < self.plan.senders:
                raise
            await self.start(self.plan.phrase(self.number))
        async with asyncio.TaskGroup() as group:
            group.create_task(self.agent.run())
            if self.agent.keys.status().protected:
                group.create_task(self.keep_rotating())
            if self.number < self.plan.senders:
                await self.send_all(group)
            else:
                await self.catch_up()

    async def keep_rotating(self):
        while await self.progress.wait():
            with suppress(SendFailed, NodeUnavailable):
                await self.agent.keys.rotate()
                self.plan.record(self.number, "rotated")
            await asyncio.sleep(SECONDS_BETWEEN_ROTATIONS)
            self.progress.clear()

    async def catch_up(self):
        while True:
            with suppress(NodeUnavailable):
                await self.agent.idle()
                self.plan.record(self.number, "caught up")
                return
            await asyncio.sleep(0.2)

    async def handle(self, message):
        if message.round > self.agent.keys.status().epoch + ROUNDS_BETWEEN_ROTATIONS:
            self.progress.set()
        kind, number, order, _ = message.content
        sender = self.plan.addresses.index(message.sender)
        details = {"order": order, "redelivered": message.redelivered}
        self.plan.record(self.number, "got", key=[kind, sender, number], **details)
        if kind == "invoice":
            await self.pay(message.sender, self.plan.items[sender * self.plan.each + number])

    async def pay(self, address, invoice):
        """Never looks at `redelivered`: it is for the agent to know what it has paid."""
        options = {"pay": f"{invoice.microalgos} microALGO", "timeout": LONGER_THAN_A_LIFE}
        while True:
            try:
                await self.agent.send(address, content("payment", invoice.number), **options)
                return
            except (SendFailed, NodeUnavailable) as error:  # any other code means "not sent"
                if error.code == "already_paid":
                    self.plan.record(self.number, "already paid")
                    return
            await asyncio.sleep(0.2)

    async def do_job(self, args: Job, call: Call) -> str:
        caller = self.plan.addresses.index(call.caller)
        self.plan.record(self.number, "ran", caller=caller, number=args.number, request=call.id)
        await asyncio.sleep(0.2)  # long enough to be killed in
        return call.id

    async def send_all(self, group):
        planned = self.plan.items_from(self.number)
        asked = {entry["number"] for entry in self.plan.log(self.number, "answered")}
        while True:
            with suppress(NodeUnavailable):
                taken = [
                    message
                    for message in await self.agent.history()
                    if message.status in ("sent", "sending") and not message.amount_microalgos
                ]
                begun = asked | {message.content[1] for message in taken}
                left = [item for item in planned if item.number not in begun]
                if not left and all(message.status == "sent" for message in taken):
                    self.plan.record(self.number, "caught up")
                    return
                batch = left[: random.randint(1, 120)]
                for item in batch:
                    if item.kind == "task":
                        asked.add(item.number)
                        group.create_task(self.ask(item))
                await asyncio.gather(*(self.send(item) for item in batch if item.kind != "task"))
            await asyncio.sleep(0.1)

    async def send(self, item):
        address = self.plan.addresses[item.receiver]
        with suppress(SendFailed, NodeUnavailable):  # the history will tell
            await self.agent.send(address, content(item.kind, item.number, item.size), timeout=1.5)

    async def ask(self, item):
        """Waits for each request that has started, then makes new ones until one has a result."""
        started = [
            entry["request"]
            for entry in self.plan.log(item.receiver, "ran")
            if (entry["caller"], entry["number"]) == (self.number, item.number)
        ]
        while True:
            try:
                request = await self.result(item, started[0] if started else None)
                break
            except (Refused, TaskFailed) as error:
                if error.code not in ("interrupted", "stale"):
                    raise
                self.plan.record(self.number, error.code)
                del started[:1]
            except (SendFailed, NodeUnavailable):
                await asyncio.sleep(0.2)
        self.plan.record(self.number, "answered", number=item.number, request=request)

    async def result(self, item, request):
        if request:
            return await self.agent.wait(request, timeout=LONGER_THAN_A_LIFE)
        address, job = self.plan.addresses[item.receiver], Job(number=item.number)
        return await self.agent.ask(address, "job", job, timeout=LONGER_THAN_A_LIFE)


async def main(folder, network, *numbers):
    seed, senders, responders, each, *own = map(int, numbers)
    plan = Plan(Path(folder), seed, senders, responders, each)
    await asyncio.gather(*(Worker(plan, number, network).run() for number in own))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
