"""Answers in the AlgoChat 1.6 rooms to which the agent was added as a bot.

A post leaves the inbox at once for the `Backlog`, so that a busy room holds up no direct mail. Each
room's posts then take turns. At its turn a post is judged by the room as it was and as it is, and
is counted against the limits. Only after that does it reach a mind or a task.

Of several processes on one home, one works through the backlog, and the others only add to it.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from algochat import Agent, AlgoChatError, BadInput, MailboxRoom, Message, NodeUnavailable, NoKey
from algochat.models.conversation import Conversation
from algochat.serve import tool_calls
from algochat.serve.bot_answers import POST_BYTES, Backlog, Delivery, Exchanges
from algochat.serve.bot_limits import BotLimits
from algochat.serve.bot_list import CommandList
from algochat.serve.config import AgentConfig
from algochat.serve.log import Reporter
from algochat.serve.outages import patiently
from algochat.serve.replies import Replier
from algochat.serve.reply_limits import ALL_FOR_TODAY, ALL_IN_THREAD, NOTICE
from algochat.serve.slash import Answer, SlashCommands, cut_off, fit, refusal
from algochat.wire.room_bot import HELP, Command, Listener
from algochat.wire.room_text import RoomText

MAX_WAITING = 100  # strangers' posts in one room, and as many of contacts. Any more are skipped.
MAX_COMMAND_SECONDS = 3600  # the author of an older command may no longer want it run
_TOO_MANY = "came while too many were waiting"


class RoomBot:
    """With a `replier`, its handler passes posts to `hear`. Without, this takes them itself."""

    def __init__(
        self,
        agent: Agent,
        config: AgentConfig,
        commands: SlashCommands,
        calls: tool_calls.ToolCalls,
        replier: Replier | None,
        backlog: Backlog,
        reporter: Reporter,
    ) -> None:
        self._agent = agent
        self._commands = commands
        self._calls = calls
        self._replier = replier
        self._reporter = reporter
        self._me = Listener(agent.name, agent.address, {HELP, *commands.tasks})
        self._limits = BotLimits(agent, config)
        self._backlog = backlog
        self._exchanges = Exchanges(agent, config.history)
        self._delivery = Delivery(agent, self._backlog, reporter)
        self._listing = commands.listing(agent.name)
        self._list = CommandList(agent, self._listing, self._limits, self._delivery, reporter)
        self._rooms: dict[str, MailboxRoom] = {}
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by room
        self._waiting = Counter[tuple[str, bool]]()  # by `_queue`
        self._thinking = asyncio.Lock()  # all rooms together get one call of the mind at a time
        self._in_hand: dict[str, asyncio.Task[None]] = {}  # by the post's id
        self._chores: dict[tuple[str, str], asyncio.Task[None]] = {}  # by their kind and room
        self._is_stopping = False

    async def look(self) -> None:
        """Start on what new rooms and new modes call for. This asks no node."""
        rooms = await self._agent.rooms(catch_up=False)
        self._rooms = {room.id: room for room in rooms if isinstance(room, MailboxRoom)}
        if not (self._rooms or self._chores) or not self._backlog.claim():
            return
        for post in self._backlog.take_new():  # left by the last run, or by another process
            if not (room := self._rooms.get(post.room or "")):
                continue
            # The last run may have left a full queue, and the post whose turn it was.
            is_full = self._waiting[self._queue(room, post)] > MAX_WAITING
            if is_full and self._backlog.is_waiting(post):
                self._ignore(post, _TOO_MANY)
                self._backlog.remove(post)
            else:
                self._start(room, post, is_left_over=True)
        for (_, id_), chore in self._chores.items():
            if id_ not in self._rooms:  # it has been left
                chore.cancel()
        self._chores = {key: chore for key, chore in self._chores.items() if not chore.done()}
        for id_, room in self._rooms.items():
            if self._is_stopping or self._me.address not in room.bots:
                continue
            if ("list", id_) not in self._chores and self._list.is_due(room):
                listing = self._list.post_while_due(room, self._turns[id_])
                self._chores["list", id_] = self._spawn(listing)
            if not self._replier and ("inbox", id_) not in self._chores:
                self._chores["inbox", id_] = self._spawn(self._take_posts(room))

    async def hear(self, post: Message) -> bool:
        """Take a message if it is a post in such a room. This does not wait for the answer."""
        if post.room and post.room not in self._rooms:
            await self.look()
        if not (room := self._rooms.get(post.room or "")):
            return False
        if post.txid in self._in_hand:
            return True
        is_full = self._waiting[self._queue(room, post)] >= MAX_WAITING
        if why := self._why_not(room, post) or (is_full and _TOO_MANY):
            self._ignore(post, why)
        elif self._backlog.add(post):
            self._start(room, post, is_left_over=post.redelivered)
        return True

    def stop(self) -> None:
        """Give no more posts their turn. The next start does."""
        self._is_stopping = True
        for chore in self._chores.values():
            chore.cancel()

    async def finish(self) -> None:
        if tasks := [*self._in_hand.values(), *self._chores.values()]:
            await asyncio.wait(tasks)

    async def abandon(self) -> list[Message]:
        """Cancel all work, and return the posts that were in hand, for `pay_debts`."""
        self.stop()
        in_hand = set(self._in_hand)
        for task in self._in_hand.values():
            task.cancel()
        await self.finish()
        return self._backlog.posts(in_hand)

    async def pay_debts(self, posts: list[Message]) -> None:
        """Tell the authors of commands that were cut off. If this is too, the next start does."""
        await asyncio.gather(
            *(
                self._pay_debt(room, post, owed)
                for post in posts
                if (room := self._rooms.get(post.room or ""))
                and (owed := self._backlog.answer(post))
            )
        )

    # A post's way

    def _queue(self, room: MailboxRoom, post: Message) -> tuple[str, bool]:
        """Strangers' posts are counted apart, so that they cannot crowd out a contact's."""
        return room.id, self._limits.is_known(post.sender)

    def _start(self, room: MailboxRoom, post: Message, *, is_left_over: bool) -> None:
        self._waiting[queue := self._queue(room, post)] += 1
        task = self._in_hand[post.txid] = self._spawn(self._handle(room, post, queue, is_left_over))
        task.add_done_callback(lambda _: self._in_hand.pop(post.txid))

    async def _handle(
        self, room: MailboxRoom, post: Message, queue: tuple[str, bool], is_left_over: bool
    ) -> None:
        slow = None
        try:
            async with self._turns[room.id]:
                self._waiting[queue] -= 1
                if self._is_stopping:
                    return
                if owed := self._backlog.answer(post):
                    await self._pay_debt(room, post, owed)
                elif await self._admit(room, post, is_left_over):
                    slow = await self._answer(room, post)
            if slow:
                await self._deliver(room, post, await slow)
            elif self._backlog.is_waiting(post):
                self._backlog.remove(post)
        finally:
            if slow and slow.cancel():
                await asyncio.wait([slow])

    async def _admit(self, room: MailboxRoom, post: Message, is_left_over: bool) -> bool:
        """Whether to answer the post now. If so, it has been counted."""
        try:
            why = await patiently(partial(self._take_turn, room, post, is_left_over))
        except AlgoChatError as error:
            why = f"cannot be answered: {error}"
        if why:
            self._ignore(post, why)
        return not why

    async def _take_turn(self, room: MailboxRoom, post: Message, is_left_over: bool) -> str | None:
        if is_left_over and await self._replies_to(room, post):
            return "has been answered"
        if why := await self._judge(room, post):
            return why
        if (left := self._agent.replies_left(post)) <= 1:
            if left and not await self._limits.take(room, post.sender):
                await self._delivery.post(room, post, f"{ALL_IN_THREAD} start a new one.")
            return "is over the limit of replies in one thread"
        why = await self._limits.take(room, post.sender)
        if why and await self._limits.take_notice(post.sender):
            await self._delivery.post(room, post, ALL_FOR_TODAY)
        return why

    async def _judge(self, room: MailboxRoom, post: Message) -> str | None:
        """Read the room to its end, and say why not to answer now. Raises NodeUnavailable."""
        try:
            is_over_rate = await room.rate_wait()
        except (BadInput, NoKey) as error:
            return f"cannot be answered: {error}"
        return self._why_not(room, post) or ("is over the room's rate" if is_over_rate else None)

    def _why_not(self, room: MailboxRoom, post: Message) -> str | None:
        """Judge a post by the room as it was when the post was made, and as it was last read."""
        bots, said = room.bots, RoomText(post.text, post.reply_to, post.mentions)
        if not (bot := bots.get(self._me.address)):
            return "is in a room where this agent is no bot"
        if post.sender in bots:
            return "is a bot's"
        if post.sender not in room.members or post.sender in self._agent.blocked():
            return "is by someone who has been removed or blocked"
        if not (then := room.bot_for(post)):
            return "is from before this agent or its author was last added, or is no longer heard"
        is_reply = self._is_reply(post)
        is_wanted = (self._me.answers(each.mode, said, is_reply=is_reply) for each in (then, bot))
        if not (post.text.strip() and all(is_wanted)):
            return "is not for this bot"
        is_addressed = is_reply or self._me.is_mentioned(said)
        if not (self._replier or is_addressed or self._me.command_in(post.text)):
            return "is no command, and this agent has no mind"
        return None

    def _is_reply(self, post: Message) -> bool:
        with suppress(BadInput):  # it answers nothing, or nothing that we have
            parent = self._agent.message(post.reply_to or "")
            return (parent.sender, parent.room) == (self._me.address, post.room)
        return False

    async def _answer(self, room: MailboxRoom, post: Message) -> asyncio.Task[Answer] | None:
        """Answer a post, or return its task if that is slow, so that the room need not wait."""
        command = self._me.command_in(post.text)
        is_old = command and await patiently(partial(room.age, post)) > MAX_COMMAND_SECONDS
        if not self._backlog.is_waiting(post):  # another process on this home has had it too
            return None
        self._reporter.note("received", _about(post), post.sender)
        if not command and self._replier:
            await self._talk(room, post, self._replier)
        elif not command or command.name == HELP:
            await self._delivery.post(room, post, self._listing)
        elif isinstance(arguments := self._commands.arguments(command), Answer):
            await self._deliver(room, post, arguments)
        elif post.redelivered:  # another home may have run it
            await self._delivery.post(room, post, cut_off(command.name).text)
        elif is_old:
            await self._deliver(room, post, refusal(command.name, "stale"))
        else:
            self._backlog.keep(post, cut_off(command.name))
            work = asyncio.create_task(self._run(post, command, arguments))
            try:
                await asyncio.wait([work], timeout=tool_calls.WAIT_SECONDS)
                if not work.done():
                    text = "is running, or waits for approval. The result will follow."
                    await self._delivery.post(room, post, f"/{command.name} {text}")
                    return work
            except asyncio.CancelledError:
                work.cancel()
                await asyncio.wait([work])
                raise
            await self._deliver(room, post, work.result())
        return None

    async def _talk(self, room: MailboxRoom, post: Message, replier: Replier) -> None:
        """The mind gets no tools, since all that it says is for every member to read."""
        history = self._exchanges.before(post)
        conversation = Conversation(post.text.strip(), post.sender, history, room=room.id)
        async with self._thinking:
            if not await self._is_still_wanted(room, post):
                return
            text = await replier.ask_mind(conversation)
        if not text:
            return
        if why := await patiently(partial(self._judge, room, post)):
            self._ignore(post, why)
        else:
            txid = await self._delivery.post(room, post, text)
            if txid and not text.startswith(NOTICE):
                self._exchanges.add(post, txid)

    async def _is_still_wanted(self, room: MailboxRoom, post: Message) -> bool:
        """Judge a post again after a wait, in which the room may have changed."""
        try:
            why = await self._judge(room, post)
        except NodeUnavailable:  # the other rooms must not wait for this one
            why = self._why_not(room, post)
        if why:
            self._ignore(post, why)
        return not why

    async def _run(self, post: Message, command: Command, arguments: dict[str, Any]) -> Answer:
        task = self._commands.tasks[command.name]
        try:
            with self._agent.on_behalf_of(post.sender):
                result = await self._calls.perform(post.sender, task, arguments)
        except AlgoChatError as error:
            self._reporter.note(
                "tool", f"{task} for {post.sender} ended as {error.code}", post.sender
            )
            return self._commands.not_done(command.name, error)
        self._reporter.note("tool", f"{task} for {post.sender}", post.sender)
        return self._commands.done(command.name, result)

    async def _deliver(self, room: MailboxRoom, post: Message, answer: Answer) -> None:
        if await self._delivery.deliver(room, post, answer):
            self._backlog.remove(post)

    async def _pay_debt(self, room: MailboxRoom, post: Message, owed: Answer) -> None:
        """Have one more try at an answer that an earlier run did not see arrive."""
        replies = await patiently(partial(self._replies_to, room, post))
        text = fit(owed.text, post.txid, POST_BYTES)
        if not any(own.text == text or not own.room for own in replies):  # posted, or mailed
            await self._delivery.deliver(room, post, owed)
        self._backlog.remove(post)

    async def _replies_to(self, room: MailboxRoom, post: Message) -> list[Message]:
        return [own for own in await self._delivery.said(room) if own.reply_to == post.txid]

    def _ignore(self, post: Message, why: str) -> None:
        self._reporter.note("ignored", f"{_about(post)} {why}", post.sender)

    # In the background

    async def _take_posts(self, room: MailboxRoom) -> None:
        """Without a mind, all other mail stays in the inbox."""
        while True:
            await patiently(partial(self.hear, await self._agent.receive(room=room)))
            await asyncio.sleep(0)  # a backlog must not starve the rest of the program

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                line = f"Work in a room failed: {type(error).__name__}: {error}"
                self._reporter.note("failed", line, level="error")

        task = asyncio.create_task(work)
        task.add_done_callback(report)
        return task


def _about(post: Message) -> str:
    return f"{post.txid} from {post.sender} in room {post.room}"
