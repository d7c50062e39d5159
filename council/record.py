"""The runs that an agent has chaired or sat on, as its home keeps them for people to look at.

The process that follows a run writes here as it reads the room, so any process on the home can show
the run with no node. A run is a small `Heading`, and the posts that count. A seat's post counts
only once its stage has closed, and a seat's own unsealed turns are never written here.
"""

import logging
import time
from base64 import b64decode, b64encode
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Literal, Self

from algochat import Agent, AlgoChatError, BadInput, Message, Ticket
from council.rules.outcome import conclude, run_id
from council.rules.posts import Model
from council.rules.state import Proceedings

log = logging.getLogger("council")

MAX_RUNS = 200  # that a home keeps for one agent, which bounds the time to list them
_QUESTION_CHARACTERS = 200  # of a question, in a heading
_HEADINGS = "council.runs"  # keyed by the round of the brief and the room, so the oldest is first
_LATE_SECONDS = 120  # past a deadline. After that the follower is taken to have been killed.

State = Literal["running", "cut off", "over"]


class Heading(Model):
    """What a list says of a run. It is written again after each post."""

    version: Literal[1] = 1
    ticket: Ticket
    council: str
    question: str
    started: float
    due: float  # Unix time by which the open stage should have closed
    written_state: State
    stage: str | None
    awaited: tuple[str, ...]
    verdict: str | None  # on an open question, the name of the winning answer's author
    is_open_question: bool
    dissent: int
    posts: int  # how many are stored

    @property
    def state(self) -> State:
        is_late = self.written_state == "running" and time.time() > self.due + _LATE_SECONDS
        return "cut off" if is_late else self.written_state


class Post(Model):
    """A post that counts, with its signed transactions in base64."""

    sender: str
    text: str
    proof: tuple[str, ...]
    is_material: bool


class Records:
    """One agent's record of runs."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.headings = agent.notebook(_HEADINGS)

    def posts(self, key: str) -> MutableMapping[str, bytes]:
        return self._agent.notebook(f"{_HEADINGS}.{key}")

    def heading(self, key: str) -> Heading | None:
        stored = self.headings.get(key)
        return Heading.model_validate_json(stored) if stored else None

    def newest(self, limit: int) -> list[Heading]:
        return list(filter(None, map(self.heading, list(self.headings)[: -limit - 1 : -1])))

    def find(self, run: str | None) -> str:
        """The key of the run whose id or room starts so, or else of the newest."""
        keys, start = list(self.headings), (run or "").strip().upper()
        found = [key for key in keys if start and _room_of(key).startswith(start)]
        if len(found := keys[-1:] if run is None else found) == 1:
            return found[0]
        which = "" if run is None else " whose id alone starts so"
        message = f"{self._agent.name} has no record of a run{which}"
        raise BadInput("no_run", message, "`algochat council list` shows those that it has")

    def read(self, key: str) -> tuple[Heading, list[Post]]:
        try:
            heading, stored = Heading.model_validate_json(self.headings[key]), self.posts(key)
            posts = [Post.model_validate_json(stored[str(n)]) for n in range(heading.posts)]
        except KeyError:
            message = f"The record of the run {run_id(_room_of(key))} has been removed"
            raise BadInput("no_run", message, "Look at another, or at its transcript") from None
        return heading, posts

    def forget(self, key: str) -> str:
        """Remove a run, and return its id. The heading goes last, so a crash strands no post."""
        posts = self.posts(key)
        for number in list(posts):
            posts.pop(number, None)
        self.headings.pop(key, None)
        return run_id(_room_of(key))


class Recorder:
    """Keeps one run's record up to date, and marks it as cut off if the block ends before it.

    A fault of the store never stops a run. What was not written goes with the next post.
    """

    def __init__(self, agent: Agent, ticket: Ticket, proceedings: Proceedings) -> None:
        self._records = Records(agent)
        self._ticket = ticket
        self._proceedings = proceedings
        self._key = ""
        self._started = self._due = 0.0
        self._head = ""
        self._stored = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(AlgoChatError):  # the agent may have stopped
            if self._key:
                self._write("cut off")

    def note(self, post: Message, *, is_backlog: bool = False) -> None:
        """Call this when a post has been applied. A backlog is written with its last post."""
        proceedings = self._proceedings
        if not proceedings.brief_id:
            return
        if not self._key:
            self._key = f"{post.round or 0:020}.{self._ticket.address}"
            self._started = post.time.timestamp()
        if proceedings.head != self._head:
            self._head, self._due = proceedings.head, time.time() + proceedings.brief.stage_seconds
        try:
            if not is_backlog:
                self._write("running")
        except AlgoChatError as error:
            log.warning("The record of a run is behind: %s", error)

    def _write(self, state: State) -> None:
        records, entries = self._records, self._proceedings.record
        if not self._stored:
            for old in [key for key in records.headings if key != self._key][: 1 - MAX_RUNS]:
                records.forget(old)
        if (before := records.heading(self._key)) is None:
            self._stored = 0  # it is new, or someone has removed it while it ran
        elif before.posts > len(entries):
            return  # another process on the home has read further
        posts = records.posts(self._key)
        for entry in entries[self._stored :]:
            proof = tuple(b64encode(signed).decode() for signed in entry.proof)
            is_material = not self._stored and entry.text == self._proceedings.material
            post = Post(sender=entry.sender, text=entry.text, proof=proof, is_material=is_material)
            posts[str(self._stored)] = post.model_dump_json().encode()
            self._stored += 1
        records.headings[self._key] = self._heading(state).model_dump_json().encode()

    def _heading(self, state: State) -> Heading:
        run, brief = self._proceedings, self._proceedings.brief
        winner = run.tally().winner if run.result else None
        return Heading(
            ticket=self._ticket,
            council=brief.name,
            question=_cut(brief.question),
            started=self._started,
            due=self._due,
            written_state="over" if run.result else state,
            stage=run.stage.name if run.stage else None,
            awaited=tuple(run.awaited) if run.stage else (),
            verdict=winner and run.shown(winner),
            is_open_question=not brief.options,
            dissent=len(conclude(run).dissent) if winner else 0,
            posts=self._stored,
        )


def replay(ticket: Ticket, posts: list[Post]) -> Proceedings:
    """The run that the stored posts make."""
    proceedings = Proceedings(ticket.address, ticket.owner)
    for post in posts:
        content = post.text if post.is_material else post.text.encode()
        proceedings.apply(post.sender, content, tuple(map(b64decode, post.proof)))
    return proceedings


def _room_of(key: str) -> str:
    return key.partition(".")[2]


def _cut(text: str) -> str:
    return text if len(text) <= _QUESTION_CHARACTERS else f"{text[: _QUESTION_CHARACTERS - 1]}…"
