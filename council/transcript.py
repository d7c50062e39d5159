"""One file that holds a whole run, and proves it to someone who has no node.

The file repeats only what the posts say word for word. The rest of the outcome is derived again
when it is read, so a later release can add to that without failing old files.
"""

import base64
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import Base64Bytes, BaseModel

from algochat import (
    BadData,
    Grant,
    Message,
    NetworkLike,
    Refused,
    Ticket,
    read_room,
    revoked_before,
    verify_grant,
)
from algochat.agent.standalone import was_moved_on
from council.rules.expected import Expected
from council.rules.outcome import Outcome, conclude
from council.rules.posts import post_id
from council.rules.stages import Entry
from council.rules.state import Proceedings, chair_fault


class _StoredPost(BaseModel):
    """A post in the file. Only its signed transactions are read, and the rest is compared."""

    proof: list[Base64Bytes]


class _StoredTranscript(BaseModel):
    """The parts of the file from which the whole run is derived again."""

    version: Literal[1, 2]
    ticket: Ticket
    posts: list[_StoredPost]


@dataclass(frozen=True)
class Transcript:
    """It holds the room's key and the material, so it is as private as they are."""

    outcome: Outcome
    ticket: Ticket
    proceedings: Proceedings = field(repr=False, compare=False)

    @property
    def posts(self) -> tuple[Entry, ...]:
        return tuple(self.proceedings.record)

    @classmethod
    def of(cls, ticket: Ticket, proceedings: Proceedings) -> Self:
        if proceedings.result is None:
            raise _bad_transcript("The transcript ends before the chair's result")
        return cls(conclude(proceedings), ticket, proceedings)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a transcript, and make every check that needs no node. Raises BadData."""
        try:
            file = _StoredTranscript.model_validate_json(text)
            claimed = _canonical(text)
        except ValueError:
            raise _bad_transcript(
                "The file is not a council transcript of a known version"
            ) from None
        proceedings = Proceedings(file.ticket.address, file.ticket.owner)
        for stored in file.posts:
            post = file.ticket.open(stored.proof)
            proceedings.apply(post.sender, post.content, tuple(stored.proof))
        transcript = cls.of(file.ticket, proceedings)
        if _canonical(transcript.to_json()) != claimed:
            raise _bad_transcript("The transcript says something that its signed posts do not")
        transcript._check_grant(datetime.fromtimestamp(proceedings.brief.time, UTC))
        return transcript

    def to_json(self) -> str:
        outcome, version = self.outcome, self.proceedings.brief.version
        fields = {
            "version": version,
            **({"question": outcome.question, "partial": outcome.partial} if version > 1 else {}),
            "verdict": outcome.verdict,
            "dissent": [
                {"seat": vote.seat, "choice": vote.choice, "reason": vote.reason}
                for vote in outcome.dissent
            ],
            "ticket": self.ticket.model_dump(mode="json"),
            "posts": [
                {
                    "sender": post.sender,
                    "text": post.text,
                    "proof": [base64.b64encode(signed).decode() for signed in post.proof],
                }
                for post in self.posts
            ],
        }
        return json.dumps(fields, indent=2)

    async def check_chain(self, network: "str | NetworkLike | None" = None) -> None:
        """Check that this is the run in the room, with no post left out and no stage cut short.

        The grant must not have been revoked before the run. It needs no key and pays nothing.
        Raises BadData.
        """
        on_chain = Proceedings(self.ticket.address, self.ticket.owner)
        if not (posts := await read_room(self.ticket, network)):
            fix = "Use a node that has the whole history of the run's network"
            raise BadData("The chain has no post of this run", code="not_on_chain", fix=fix)
        for post in posts:
            unopened = not on_chain.brief_id
            try:
                on_chain.apply(post.sender, post.content, post.proof, post.time)
            except BadData:  # a chair that goes on from a void close is out of order
                break
            if unopened and on_chain.brief_id:
                await self._check_grant_on_chain(post, network)
        for entry in self.posts:
            if flaw := on_chain.flaws.get(post_id(entry.sender, entry.text.encode())):
                raise chair_fault(flaw)
        if on_chain.head != self.proceedings.head:  # each post's id commits to all before it
            message = "The room on chain does not hold the run that the transcript shows"
            raise BadData(message, code="bad_transcript", fix="Do not rely on this run")

    async def _check_grant_on_chain(
        self, post: Message, network: "str | NetworkLike | None"
    ) -> None:
        """Check the grant as of the block that holds the brief, whatever time the chair stated."""
        brief = self.proceedings.brief
        if not brief.grant:
            return
        is_moved = await was_moved_on(post.time, network)
        self._check_grant(datetime.fromtimestamp(brief.time, UTC) if is_moved else post.time)
        if await revoked_before(Grant.from_text(brief.grant), post.round or 0, network):
            message = "The chair's grant was revoked before this run"
            raise BadData(message, code="bad_grant", fix="Do not rely on this run")

    def _check_grant(self, at: datetime) -> None:
        brief = self.proceedings.brief
        try:
            for seat in brief.seats if brief.grant else ():
                verify_grant(
                    str(brief.grant),
                    [f"council:{brief.name}"],
                    at=at,
                    holder=self.ticket.owner,
                    receiver=seat.address,
                    genesis_hash=self.ticket.genesis_hash,
                )
        except Refused as refusal:
            message = f"The chair's grant did not allow this run: {refusal.message}"
            raise BadData(message, code="bad_grant", fix="Do not rely on this run") from None


def verify(transcript: str | bytes, expected: Expected | None = None) -> Outcome:
    """Check every signature, close, commitment and grant, and count again. Raises BadData.

    Anyone can make up a council, so say whose you expect, or compare the outcome's yourself.
    """
    proved = Transcript.from_json(transcript)
    if expected:
        expected.check(proved.outcome, proved.proceedings.brief)
    return proved.outcome


def _canonical(text: str | bytes) -> str:
    """JSON in a form that ignores layout and the order of keys, but keeps repeated keys."""

    def pairs(items: list[tuple[str, Any]]) -> object:
        return {"object": sorted(items, key=lambda item: item[0])}

    return json.dumps(json.loads(text, object_pairs_hook=pairs))


def _bad_transcript(message: str) -> BadData:
    return BadData(message, code="bad_transcript", fix="Get the original file from the chair")
