"""Lends a mind its peers as tools, and sees that the contact gets what comes of each job.

A job is *owed* to its contact from the moment that it is sent, and that is stored. It stays owed
until a reply has gone out from a mind that saw it end, or its ending has been sent as a message. So
a slow job, a mind that fails and a restart all lose no result.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from algochat import Agent, AlgoChatError, Allowance, File, Job, Message, SendFailed, Timeout
from algochat.attachment import take_out_files
from algochat.models.conversation import Tool
from algochat.models.peer_jobs import Follow, Outcome, PeerJobs, Started, failure
from algochat.models.peer_tasks import PeerTask
from algochat.models.peer_tools import FOLLOW
from algochat.models.prompt import to_json
from algochat.serve.log import Reporter
from algochat.serve.outages import is_outage, patiently
from algochat.serve.peers import Peer, PeerTasks
from algochat.serve.reply_limits import NOTICE
from algochat.serve.tool_calls import WAIT_SECONDS

FOLLOW_TOOL = "peer_job"
MAX_OWED = 16  # to one contact, past which its messages start no more
MAX_SECONDS = 24 * 3600  # for a job to end, after which it is cancelled
LATE_SECONDS = 300  # past its time to start, for word that it did
MAX_FILES = 10  # of one result, that are sent on


class Owed(msgspec.Struct):
    """A job whose contact has not yet been told how it ended."""

    contact: str
    message: str  # the id of the one that it was started for
    tool: str


@dataclass
class Loan:
    """The tools for one message. The borrower says whether the mind's own reply went out."""

    tools: dict[str, Tool] = field(default_factory=dict)
    was_answered: bool = False


class PeerCalls:
    """The jobs that the mind starts at its peers, each with the rights of one contact."""

    def __init__(
        self,
        agent: Agent,
        peers: Mapping[str, Peer],
        allowance: Allowance | None,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._tasks = PeerTasks(agent, peers, reporter, can_pay=allowance is not None)
        self._allowance = allowance
        self._reporter = reporter
        self._book = agent.notebook("served/peer jobs/1")
        self._kept = agent.notebook("served/peer messages/1")  # `prune` spares a notebook's keys
        self._owed = {id_: msgspec.json.decode(v, type=Owed) for id_, v in self._book.items()}
        self._jobs: dict[str, PeerJobs] = {}  # by contact
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)  # to speak to each contact
        self._watching: dict[str, asyncio.Task[None]] = {}
        self._answered: set[str] = set()  # the jobs whose ending a reply has covered

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for id_, owed in self._owed.items():
            self._jobs_of(owed.contact).started[id_] = Started(owed.tool, "")
            self._watch(id_)
        try:
            yield
        finally:
            for task in (watching := list(self._watching.values())):
                task.cancel()
            await asyncio.gather(self._tasks.close(), *watching, return_exceptions=True)

    @asynccontextmanager
    async def lend(self, message: Message) -> AsyncIterator[Loan]:
        """Nothing else tells this contact of a job until the block ends."""
        contact, loan = message.sender, Loan()
        # A message that was cut off may have started its jobs already.
        tasks = [] if message.redelivered else await self._tasks.for_contact(contact)
        jobs = self._jobs_of(contact)
        async with self._turns[contact]:
            for task in tasks:
                run = partial(self._call, task, Owed(contact, message.txid, task.name))
                loan.tools[task.name] = Tool(task.description, task.schema, run)
            if tasks or jobs.started:
                description = f"{FOLLOW} Unfinished jobs: {to_json(jobs.unfinished())}"
                loan.tools[FOLLOW_TOOL] = Tool(description, Follow.model_json_schema(), jobs.follow)
            unseen = set(self._owed_to(contact)) - jobs.started.keys()
            try:
                yield loan
            finally:
                for id_ in self._owed_to(contact):
                    if loan.was_answered and id_ not in jobs.started and id_ not in unseen:
                        self._answered.add(id_)
                    self._watch(id_)

    async def _call(self, task: PeerTask, owed: Owed, arguments: Mapping[str, Any]) -> Outcome:
        jobs = self._jobs_of(owed.contact)
        if len(jobs.started) >= MAX_OWED:
            text = f"{MAX_OWED} jobs for this contact are unfinished"
            return failure("not_sent", AlgoChatError("busy", text, "Wait, or cancel one"))
        return await jobs.call(task, arguments, partial(self._owe, owed))

    def _jobs_of(self, contact: str) -> PeerJobs:
        if contact not in self._jobs:
            self._jobs[contact] = PeerJobs(
                *(self._agent, FOLLOW_TOOL),
                wait=WAIT_SECONDS,
                allowance=self._allowance,
                on_behalf_of=contact,
                advice="If you answer now, the contact is sent its result later.",
            )
        return self._jobs[contact]

    def _owed_to(self, contact: str) -> list[str]:
        return [id_ for id_, owed in self._owed.items() if owed.contact == contact]

    def _owe(self, owed: Owed, id_: str) -> None:
        self._owed[id_] = owed
        self._book[id_] = msgspec.json.encode(owed)
        self._kept[owed.message] = b""

    def _watch(self, id_: str) -> None:
        if id_ not in self._watching:
            self._watching[id_] = asyncio.create_task(self._settle(id_, self._owed[id_]))

    async def _settle(self, id_: str, owed: Owed) -> None:
        try:
            job = await patiently(partial(self._agent.jobs.get, id_), _may_pass)
            await patiently(partial(self._wait_for_end, id_, job, owed))
            async with self._turns[owed.contact]:
                await self._tell_ending(id_, job, owed)
        except AlgoChatError as error:
            if error.code == "not_running":
                return  # It is still owed at the next start.
            text = f"What came of the job {id_} was not sent: {error}"
            self._reporter.note("failed", text, owed.contact, "warning")
        self._jobs_of(owed.contact).forget(id_)
        self._answered.discard(id_)
        del self._owed[id_], self._watching[id_]
        if all(other.message != owed.message for other in self._owed.values()):
            self._kept.pop(owed.message, None)
        self._book.pop(id_, None)

    async def _wait_for_end(self, id_: str, job: Job, owed: Owed) -> None:
        """Pass each question on. Return when the job ends, or has had all its time."""
        jobs = self._jobs_of(owed.contact)
        while not job.latest.is_final and (seconds := _deadline(job) - time.time()) > 0:
            with suppress(Timeout):
                async for update in job.updates(timeout=seconds):
                    if not update.question:
                        continue
                    async with self._turns[owed.contact]:
                        started = jobs.started.get(id_)
                        is_open = (await job.refresh()).question == update.question
                        if started and is_open and started.question != update.question:
                            await jobs.outcome(id_, job)
                            asks = to_json(update.text)
                            await self._tell(owed, f"The task {owed.tool} asks: {asks}")

    async def _tell_ending(self, id_: str, job: Job, owed: Owed) -> None:
        files: list[File] = []
        if not job.latest.is_final:
            with suppress(AlgoChatError):
                await job.cancel()
            ending = "gave no answer in time, and is called off."
        else:
            try:
                result, files = take_out_files(await job.result())
                ending = f"is done, and returned: {to_json(result)}"
            except AlgoChatError as error:
                ending = f"was not done: {to_json(str(error))}"
        try:
            if id_ not in self._answered:
                await self._tell(owed, f"The task {owed.tool} {ending}")
            for file in files[:MAX_FILES]:
                await self._tell(owed, file)
        except SendFailed:
            await self._tell(owed, f"{NOTICE}I cannot pay to send all of the job {id_}'s result.")
            raise

    async def _tell(self, owed: Owed, content: str | File) -> None:
        async def reply() -> None:
            await self._agent.price(content)  # fails in an outage without using up the replies
            await self._agent.message(owed.message).reply(content)

        if owed.contact in self._agent.contacts():
            await patiently(reply)


def _deadline(job: Job) -> float:
    if job.state == "sent":
        return job.start_by.timestamp() + LATE_SECONDS
    return job.time.timestamp() + MAX_SECONDS


def _may_pass(error: AlgoChatError) -> bool:
    """A Timeout here is of a request that is still on its way."""
    return is_outage(error) or isinstance(error, Timeout)
