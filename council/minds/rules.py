"""A mind that is one of the rule-based diff reviewers in `council/reviewers/`."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache

from algochat import BadInput
from algochat.models.conversation import Conversation
from council.mind import Docket, View
from council.reviewers import REVIEWERS, Finding, parse_diff
from council.rules.posts import Ballot, Evidence, Position, Review

_parse = lru_cache(maxsize=4)(parse_diff)  # every seat reads the same diff in every stage


class RuleMind:
    """`security`, `tests` or `footprint`. The material must be a unified diff."""

    OPTIONS = ("proceed", "review", "block")

    def __init__(self, reviewer: str) -> None:
        if reviewer not in REVIEWERS:
            message = f"There is no rule-based reviewer called {reviewer!r}"
            raise BadInput("bad_mind", message, f"Use one of: {', '.join(REVIEWERS)}")
        self._reviewer = REVIEWERS[reviewer]
        self.label = f"rule-based: {reviewer}"

    # A large diff takes seconds to read, so each step runs in a thread.

    async def check(self, docket: Docket | None = None) -> None:
        if docket:
            self._require_options(docket.options)
            if docket.material is not None:
                await asyncio.to_thread(_parse, docket.material)

    async def reply(self, conversation: Conversation) -> str:
        """Judge a message that is a diff."""
        try:
            position = await self.speak(View("", conversation.question, self.OPTIONS, "", {}, ()))
        except BadInput as error:
            return str(error)
        return f"{position.choice}: {position.reason}"

    async def speak(self, view: View) -> Position:
        return await asyncio.to_thread(self._speak, view)

    async def review(self, view: View) -> Sequence[Review]:
        return await asyncio.to_thread(self._review, view)

    async def vote(self, view: View) -> Ballot:
        position = await self.speak(view)
        return Ballot(
            ranking=(str(position.choice),), confidence=position.confidence, reason=position.reason
        )

    def _require_options(self, options: Sequence[str]) -> None:
        if set(options) != set(self.OPTIONS):
            message = "A rule-based reviewer only says proceed, review or block about a diff"
            raise BadInput("bad_mind", message, "Offer those three options, or seat a model")

    def _speak(self, view: View) -> Position:
        self._require_options(view.options)
        change = _parse(view.material)
        if view.others:
            heard = [finding for said in view.others.values() for finding in _findings(said)]
            assessment = self._reviewer.respond(change, heard)
        else:
            assessment = self._reviewer.assess(change)
        return Position(
            choice=assessment.choice,
            confidence=assessment.confidence,
            reason=assessment.reason,
            evidence=tuple(Evidence(**asdict(finding)) for finding in assessment.findings),
        )

    def _review(self, view: View) -> list[Review]:
        reviews = []
        for label, said in view.others.items():
            score, comment = self._reviewer.appraise(_parse(view.material), _findings(said))
            reviews.append(Review(of=label, score=score, comment=comment))
        return reviews


def _findings(position: Position) -> list[Finding]:
    return [Finding(**dict(evidence)) for evidence in position.evidence]
