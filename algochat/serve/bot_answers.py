"""Keeps the posts that a bot has taken from the inbox, and gets each answer to its author."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from algochat import Agent, AlgoChatError, BadInput, MailboxRoom, Message, Receipt, StoreUnavailable
from algochat.files import make_private_directory
from algochat.models.conversation import Line
from algochat.serve.log import Reporter
from algochat.serve.outages import patiently
from algochat.serve.reply_limits import NOTICE
from algochat.serve.slash import Answer, fit
from algochat.store.lock import Lock
from algochat.wire.room_post import OVERHEAD_BYTES

POST_BYTES = 4096 - OVERHEAD_BYTES  # a room's key can be delivered only where notes are this long
MAIL_BYTES = 12_000  # of a result that goes by direct mail, which any client can be sent
_LATEST = 200  # the newest of the history, among which are the posts that are on their way


class Backlog:
    """The posts in hand, which outlast the process.

    Before a task starts, its post is given the answer for a task that was cut off. So the next
    start finds something to say, and never runs the task again. Only the process that has claimed
    the backlog takes posts from it.
    """

    def __init__(self, agent: Agent, home: Path) -> None:
        self._agent = agent
        self._answers = agent.notebook("served/backlog")
        self._folder = home / "bots"
        self._lock = Lock(self._folder / f"{agent.address}-{agent.genesis_hash.hex()[:16]}.lock")
        self._is_claimed = False
        self._taken: set[str] = set()

    def claim(self) -> bool:
        """Whether it is this process's, as it then stays until `close`."""
        if not self._is_claimed:
            make_private_directory(self._folder)
            self._is_claimed = self._lock.acquire()
        return self._is_claimed

    def close(self) -> None:
        self._lock.release()

    def take_new(self) -> list[Message]:
        """The posts that this process has not taken before."""
        taken, self._taken = self._taken, set(self._answers)
        return self.posts(self._taken - taken)

    def posts(self, txids: Iterable[str]) -> list[Message]:
        """Those that are still here, oldest first, less those of rooms that the agent has left."""
        posts = []
        for txid in filter(self._answers.__contains__, txids):
            try:
                posts.append(self._agent.message(txid))
            except BadInput:
                self._answers.pop(txid, None)
        return sorted(posts, key=lambda post: post.round or 0)

    def add(self, post: Message) -> bool:
        """Returns whether this process takes it."""
        self._answers.setdefault(post.txid, b"")
        if self._is_claimed:
            self._taken.add(post.txid)
        return self._is_claimed

    def is_waiting(self, post: Message) -> bool:
        return self._answers.get(post.txid) == b""

    def answer(self, post: Message) -> Answer | None:
        kept = self._answers.get(post.txid)
        return Answer(*json.loads(kept)) if kept else None

    def keep(self, post: Message, answer: Answer) -> None:
        self._answers[post.txid] = json.dumps(answer).encode()

    def remove(self, post: Message) -> None:
        self._answers.pop(post.txid, None)


class Exchanges:
    """What each member and the mind have said to each other in each room.

    Others' posts are left out. They could steer the mind, and it could repeat to a newcomer what
    was posted under a key that the newcomer never had.
    """

    def __init__(self, agent: Agent, lines: int) -> None:
        self._agent = agent
        self._lines = lines
        self._txids = agent.notebook("served/exchanges")

    def before(self, post: Message) -> tuple[Line, ...]:
        lines = []
        for txid in self._newest(post):
            with suppress(BadInput):  # our answer may not have been read back yet
                said = self._agent.message(txid)
                lines.append(Line(said.sender == self._agent.address, said.text))
        return tuple(lines)

    def add(self, post: Message, answer: str) -> None:
        txids = [*self._newest(post), post.txid, answer]
        self._txids[f"{post.room} {post.sender}"] = " ".join(txids).encode()

    def _newest(self, post: Message) -> list[str]:
        txids = self._txids.get(f"{post.room} {post.sender}", b"").decode().split()
        return txids[max(len(txids) - self._lines, 0) :]


class Delivery:
    """Posts answers. What is private, or is owed and cannot be posted, goes by direct mail."""

    def __init__(self, agent: Agent, backlog: Backlog, reporter: Reporter) -> None:
        self._agent = agent
        self._backlog = backlog
        self._reporter = reporter

    async def deliver(self, room: MailboxRoom, post: Message, answer: Answer) -> bool:
        """Returns False if something is still owed, which the backlog then has."""
        if answer.is_owed:
            with suppress(StoreUnavailable):  # a send waits longer for the store
                self._backlog.keep(post, answer)
        if not answer.private:
            is_said = await self.post(room, post, answer.text)
            return bool(is_said) or not answer.is_owed or await self._mail(post, answer.text)
        with suppress(AlgoChatError):  # only to wait out an outage
            await patiently(room.rate_wait)
        if is_sent := await self._mail(post, answer.private):
            self._backlog.remove(post)
        outcome = "have sent" if is_sent else "could not send"
        await self.post(room, post, f"{answer.text} I {outcome} you the rest by direct mail.")
        return is_sent

    async def post(self, room: MailboxRoom, post: Message, text: str) -> str | None:
        """Reply in the room, and return the reply's id if that worked."""
        try:
            receipt = await patiently(partial(self._reply, room, post, text))
        except AlgoChatError as error:
            self._failed(post, "posted", error)
            return None
        if not receipt:
            self._failed(post, "posted", "This agent or the post's author has left the room.")
            return None
        line = f"{receipt.txid} to {post.sender} in room {post.room}"
        self._reporter.note(
            "replied", f"{line}, for {receipt.fee_microalgos} microalgos", post.sender
        )
        return receipt.txid

    async def said(self, room: MailboxRoom) -> list[Message]:
        """This key's posts in the room, from any home, and its latest direct mail. It is slow."""
        said = (*await self._agent.history(limit=_LATEST), *await room.history())
        return [m for m in said if m.room in (room.id, None) and m.status in ("sent", "sending")]

    async def _reply(self, room: MailboxRoom, post: Message, text: str) -> Receipt | None:
        await room.rate_wait()  # which reads the room to its end
        is_bot = room.bot_for(post)  # an ordinary member could post too, and must be silent
        return await post.reply(fit(text, post.txid, POST_BYTES)) if is_bot else None

    async def _mail(self, post: Message, text: str) -> bool:
        try:
            with self._agent.on_behalf_of(post.sender):
                text = fit(f"{NOTICE}{text}", None, MAIL_BYTES)
                receipt = await self._agent.send(post.sender, text, reply_to=post.txid)
        except AlgoChatError as error:
            self._failed(post, "sent by direct mail", error)
            return False
        line = f"{receipt.txid} to {post.sender}, for {receipt.fee_microalgos} microalgos"
        self._reporter.note("replied", line, post.sender)
        return True

    def _failed(self, post: Message, how: str, error: AlgoChatError | str) -> None:
        line = f"The answer to {post.txid} was not {how}: {error}"
        self._reporter.note("failed", line, post.sender, "warning")
