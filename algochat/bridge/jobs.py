"""One user's jobs: starts, answers and cancels them, and keeps a card for each up to date."""

import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from pydantic_core import to_json

from algochat import AlgoChatError, BadInput, Job, TaskInfo, Update, format_amount
from algochat.bridge import wording
from algochat.bridge.arguments import read_arguments, usage
from algochat.bridge.pace import is_outage, log, patiently
from algochat.bridge.poster import Poster
from algochat.bridge.records import Book, Origin, Post, Said
from algochat.bridge.sending import Sender

MAX_OPEN = 16  # unfinished jobs of one user
LIST_SECONDS = 600  # for which the agent's list of tasks is used, since asking costs a fee
ASK_SECONDS = 30.0  # that the agent has to give that list. The user's other messages wait.


class UserJobs:
    """The commands that start with `!`. Each raises AlgoChatError for the user to read."""

    def __init__(
        self,
        user: int,
        sender: Sender,
        poster: Poster,
        peer_name: str,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._user, self._sender, self._poster = user, sender, poster
        self._agent, self._peer_name, self._spawn = sender.agent, peer_name, spawn
        self._open = Book(sender.agent, "jobs", Origin)  # where each unfinished one was asked for
        self._tasks: dict[str, TaskInfo] = {}
        self._listed = 0.0

    def resume(self) -> None:
        for id_, origin in self._open.items():
            self._spawn(patiently(partial(self._follow, id_, origin)))

    async def tasks(self, said: Said, _: str) -> None:
        lines = [
            f"{usage(task)}\n    {task.description}".strip()
            for task in (await self._list()).values()
            if not task.price_microalgos or task.free_per_day
        ]
        card = wording.block("\n".join(lines)) if lines else "The agent has no task for you."
        self._poster.say(f"said/{said.id}", self._user, said.origin, Post(card=card))

    async def run(self, said: Said, text: str) -> None:
        id_ = await self._sender.once(said, self._newest, partial(self._start, said, text))
        if not self._open.get(id_):
            self._open[id_] = said.origin
            self._spawn(patiently(partial(self._follow, id_, said.origin)))

    async def answer(self, said: Said, text: str) -> None:
        is_again, job = said.mark is not None, await self._meant(said)
        question = job.latest.question
        asked = self._poster.message_of(f"question/{job.id}/{question}")
        if asked and asked < said.id and text:  # and so not a question that came after the answer
            await self._sender.fund()
            await job.answer(text, question=question)
        elif not is_again:
            fix = "Wait for the job's question, and then write `!answer` and your answer"
            raise BadInput("no_question", "There is no question, or no answer to it", fix)

    async def cancel(self, said: Said, _: str) -> None:
        job = await self._meant(said)
        await self._sender.fund()
        await job.cancel()

    async def is_answer(self, said: Said) -> bool:
        """Whether a message is a Discord reply to a job's question."""
        for id_, _ in self._open.items() if said.reply_to else ():
            question = (await self._job(id_)).latest.question
            if said.reply_to == self._poster.message_of(f"question/{id_}/{question}"):
                return True
        return False

    async def _list(self) -> dict[str, TaskInfo]:
        if not self._tasks or time.monotonic() - self._listed > LIST_SECONDS:
            await self._sender.fund()
            tasks = await self._agent.tasks(self._sender.peer, timeout=ASK_SECONDS)
            self._tasks, self._listed = {task.name: task for task in tasks}, time.monotonic()
        return self._tasks

    async def _start(self, said: Said, text: str) -> str:
        name, rest = [*text.split(maxsplit=1), "", ""][:2]
        if len(list(self._open.items())) >= MAX_OPEN:
            message = f"You have {MAX_OPEN} unfinished jobs"
            raise AlgoChatError("busy", message, "Wait for one to end")
        if name not in self._tasks:
            self._tasks = {}  # It may be new.
        if not (task := (await self._list()).get(name)):
            raise BadInput("usage", "The agent has no such task for you", "List them with `!tasks`")
        if task.price_microalgos and not task.free_per_day:
            message = f"The task costs {format_amount(task.price_microalgos)}"
            raise BadInput("price_too_high", message, "The bridge pays no prices, so ask directly")
        arguments = read_arguments(task, rest, said.files)
        await self._sender.fund(await self._agent.price(to_json(arguments), self._sender.peer))
        return (await self._agent.start(self._sender.peer, name, arguments)).id

    async def _newest(self) -> str:
        jobs = await self._agent.jobs.list(role="asked", limit=1)
        return jobs[0].id if jobs else ""

    async def _job(self, id_: str) -> Job:
        return await self._agent.jobs.get(id_, catch_up=False)

    async def _meant(self, said: Said) -> Job:
        """The job that a command replies to, or else the user's only one in that place."""
        if said.mark is None:
            here, replied_to = [], []
            for id_, origin in self._open.items():
                question = (await self._job(id_)).latest.question
                keys = (f"job/{id_}", f"question/{id_}/{question}")
                if said.reply_to in (origin.message, *map(self._poster.message_of, keys)):
                    replied_to.append(id_)
                if origin.place == said.place:
                    here.append(id_)
            if len(meant := replied_to if said.reply_to else here) != 1:
                message = "That is not about exactly one unfinished job of yours"
                raise BadInput("no_job", message, "Send it as a reply to the job's message")
            [said.mark] = meant
            self._sender.unsent[said.id] = said
        return await self._job(said.mark)

    async def _follow(self, id_: str, origin: Origin) -> None:
        job = await self._job(id_)
        async for update in job.updates():
            card = wording.job_card(job.task, id_, update)
            self._poster.show(f"job/{id_}", self._user, origin, card)
            if update.question:
                self._ask(job, update, origin)
        try:
            posts = wording.from_agent(self._peer_name, await job.result())
        except AlgoChatError as error:
            if is_outage(error):
                raise
            posts = [wording.problem(f"Job {wording.code(job.task)} gave no result.", error)]
        self._poster.say(f"result/{id_}", self._user, origin, *posts)
        self._open.remove(id_)
        log.info("Job %s of user %s: %s", id_, self._user, job.state)

    def _ask(self, job: Job, update: Update, origin: Origin) -> None:
        """A question is a new message, since nobody is told of an edit."""
        how = Post(card=f"Job {wording.code(job.task)} asks this. Reply here, or use `!answer`.")
        posts = wording.from_agent(self._peer_name, update.text)
        key = f"question/{job.id}/{update.question}"
        if len(update.text) <= wording.MAX_PLAIN_QUESTION:
            posts, how = [], Post(card=f"{how.card}\n{wording.block(update.text)}")
        self._poster.say(key, self._user, origin, how, *posts)
