"""Answers a contact's message, with the conversation as context."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from algochat import Agent, AlgoChatError, BadInput, File, Message, Receipt, Refused, TaskFailed
from algochat.models.conversation import Conversation, Form, Line, Talker, Tool
from algochat.models.meter import Meter
from algochat.models.prompt import to_json
from algochat.notify.review_notice import ReviewNotice
from algochat.serve import tools
from algochat.serve.config import AgentConfig
from algochat.serve.daily import DailyCounts
from algochat.serve.log import Reporter
from algochat.serve.outages import patiently
from algochat.serve.peer_calls import PeerCalls
from algochat.serve.reply_limits import NOTICE, ReplyLimits
from algochat.serve.tool_calls import ToolCalls

DAILY_NOTICES = 10  # to the owner, on one contact's account
_BACKLOG = 400  # later messages and their replies, which are read past to find one's context


class Offered(NamedTuple):
    """One of the agent's own tasks, which the mind may run for a contact."""

    description: str | None
    arguments: Form
    repeatable: bool


class Replier:
    """Has the mind answer each contact's message, with its tools and within the daily limits."""

    def __init__(
        self,
        agent: Agent,
        mind: Talker,
        config: AgentConfig,
        owner: str | None,
        tasks: Mapping[str, Offered],
        names: Callable[[], Mapping[str, str]],
        tool_calls: ToolCalls,
        peer_calls: PeerCalls,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._mind = mind
        self._config = config
        self._owner = owner
        self._tasks = tasks
        self._names = names
        self._reporter = reporter
        self._failing = False
        self._thinking = asyncio.Semaphore(config.concurrency)  # which rooms' posts share
        self._tool_calls = tool_calls
        self._peer_calls = peer_calls
        self._limits = ReplyLimits(agent, config.daily_messages)
        self._notices = DailyCounts(agent, "notices")
        if keep_in := getattr(mind, "keep_in", None):  # as an A2A server's contexts are kept
            keep_in(agent.notebook("served/mind"))

    async def answer(self, message: Message) -> None:
        sender, who = message.sender, self._name(message.sender)
        if message.room or sender not in self._agent.contacts() or not _text_of(message):
            self._reporter.note(
                "ignored", f"{message.txid} from {who} is not a contact's text", sender
            )
            return
        self._reporter.note("received", f"{message.txid} from {who}", sender)
        limit = self._config.history + _BACKLOG
        past = await patiently(partial(self._agent.history, sender, limit=limit))
        if message.redelivered and any(
            said.sender != sender and said.reply_to == message.txid for said in past
        ):
            return
        if why := await patiently(partial(self._limits.take, message)):
            self._reporter.note("ignored", f"{who} {why}", sender, "warning")
            return
        async with self._peer_calls.lend(message) as loan:
            offered = self._tools(message, loan.tools)
            files: list[File] = []
            conversation = Conversation(
                _text_of(message), sender, self._context(past, message), offered, files=files
            )
            with Meter().running() as meter:
                text = await self.ask_mind(conversation)
            if text and (receipt := await patiently(partial(self._reply, message, text))):
                loan.was_answered = not text.startswith(NOTICE)
                cost = f"{receipt.fee_microalgos} microalgos and {meter.tokens} tokens"
                self._reporter.note("replied", f"{receipt.txid} to {who}, for {cost}", sender)
            await self._send_files(message, files)

    async def _send_files(self, message: Message, files: list[File]) -> None:
        """Each is a reply of its own. The thread's last reply is kept for a notice."""
        for file in files:
            if self._agent.replies_left(message) <= 1:
                await self._limits.take(message)  # which says how to start a new thread
                return
            try:
                receipt = await patiently(partial(self._reply, message, file))
            except BadInput as error:  # such as a file that is too large for a message
                notice = f"{NOTICE}I could not send the file {file.name}. {error.message}."
                receipt = await patiently(partial(self._reply, message, notice))
            if not receipt:
                return
            text = f"{receipt.txid} with a file, for {receipt.fee_microalgos} microalgos"
            self._reporter.note("replied", text, message.sender)

    async def _reply(self, message: Message, text: str | File) -> Receipt | None:
        if why := await self._limits.afford(message, text):
            sender = message.sender
            self._reporter.note("failed", f"{self._name(sender)} {why}", sender, "warning")
            return None
        return await message.reply(text)

    async def ask_mind(self, conversation: Conversation) -> str:
        """Return the reply, or a notice of failure. The owner is told of an outage only once.

        In a room, the notice has none of the error's own words.
        """
        in_room, cause = conversation.room is not None, ""
        try:
            async with self._thinking:
                text = await self._mind.reply(conversation)
        except (Refused, TaskFailed) as error:  # The contact's task, here or at an A2A server
            return f"{NOTICE}{'I could not answer that.' if in_room else error}"
        except AlgoChatError as error:
            self._reporter.note("failed", str(error), conversation.sender, "warning")
            if error.code == "too_large":  # which is no fault of the mind's
                why = "That is too long for me" if in_room else error.message
                return f"{NOTICE}{why}. Send it in parts."
            why = str(error)
            if error.code.startswith("remote_") and not in_room:  # whose words anyone may read
                cause = f"{error.message}. "
        except Exception as error:  # noqa: BLE001  a function mind's error may hold a secret
            text = f"The mind failed: {type(error).__name__}: {error}"
            self._reporter.note("failed", text, conversation.sender, "error")
            why = "Its error is in the log."
        else:
            self._failing = False
            return text
        if conversation.sender == self._owner and not in_room:
            return f"{NOTICE}I could not answer that. {why}"
        if self._owner and not self._failing:
            self._failing = True
            try:
                await self._tell_owner(conversation.sender, f"My mind failed. {why}")
            except AlgoChatError as error:
                self._reporter.note(
                    "failed", f"The owner was not told: {error}", self._owner, "warning"
                )
        return f"{NOTICE}I could not answer that. {cause}Please try again later."

    def _context(self, past: list[Message], message: Message) -> tuple[Line, ...]:
        """All that came before the message, with each of our replies after what it answers."""
        places = {said.txid: place for place, said in enumerate(past)}
        ours = {said.txid for said in past if said.sender == self._agent.address}

        def place(said: Message) -> float:
            answered = said.txid in ours and said.reply_to in places
            return places[str(said.reply_to)] + 0.5 if answered else places[said.txid]

        lines = [
            Line(said.txid in ours, text)
            for said in sorted(past, key=place)
            if place(said) < places.get(message.txid, 0)
            and (text := _text_of(said))
            and not (said.txid in ours and (text.startswith(NOTICE) or ReviewNotice.read(said)))
        ]
        return tuple(lines[max(len(lines) - self._config.history, 0) :])

    def _tools(self, message: Message, of_peers: Mapping[str, Tool]) -> dict[str, Tool]:
        agent, config, contact = self._agent, self._config, message.sender
        offered = dict(of_peers)
        if "memory" in config.tools:
            offered |= tools.memory_tools(agent.memory.for_contact(contact))
        if "owner" in config.tools and self._owner not in (None, contact):
            offered |= tools.owner_tool(lambda text: self._tell_owner(contact, text))
        if "tasks" in config.tools:
            for name, task in self._tasks.items():
                if task.repeatable or not message.redelivered:  # or it may have run already
                    run = partial(self._tool_calls.run, message, name)
                    offered[name] = Tool(task.description or f"Run {name}.", task.arguments, run)
        who = self._name(contact)
        return {
            name: tools.logged(name, tool, contact, who, self._reporter)
            for name, tool in offered.items()
        }

    async def _tell_owner(self, contact: str, text: str) -> None:
        assert self._owner
        if self._notices.add(contact) > DAILY_NOTICES:
            message = f"The owner has had {DAILY_NOTICES} messages from this conversation today"
            raise AlgoChatError("notice_limit", message, "Wait until tomorrow")
        await self._agent.send(
            self._owner, f"{NOTICE}While talking with {self._name(contact)}: {text}"
        )

    def _name(self, address: str) -> str:
        return self._names().get(address, address)


def _text_of(message: Message) -> str:
    content = message.content
    if isinstance(content, bytes):
        return ""
    return content.strip() if isinstance(content, str) else to_json(content)
