"""Minds that do as they are told."""

import asyncio

from council import Ballot, LocalSeat, Meter, Position, Review

OPTIONS = ("yes", "no")


class Fixed:
    label = "fixed"

    def __init__(self, choice, ranking=None, *, tokens=0, words=None):
        self.choice, self.ranking, self.views = choice, ranking or (choice,), []
        self.tokens, self.words = tokens, words

    @property
    def stages(self):
        return [view.stage for view in self.views]

    async def hear(self, view):
        Meter.current().allow(self.tokens)
        Meter.current().spend(self.tokens, self.tokens / 1e6)
        self.views.append(view)

    async def speak(self, view):
        await self.hear(view)
        return Position(
            choice=self.choice if view.options else None,
            confidence=0.5,
            reason=self.words or f"I say {self.choice}",
        )

    async def review(self, view):
        await self.hear(view)
        return [Review(of=label, score=3, comment=self.words or "fair") for label in view.others]

    async def vote(self, view):
        await self.hear(view)
        reason = self.words or f"Still {self.choice}\n«verbatim»"
        return Ballot(ranking=tuple(self.ranking), confidence=0.1, reason=reason)


class Held(Fixed):
    """Stops short in one stage, until it is let go."""

    def __init__(self, choice, stage, **options):
        super().__init__(choice, **options)
        self.stage, self.reached, self.go = stage, asyncio.Event(), asyncio.Event()

    async def hear(self, view):
        if view.stage == self.stage:
            self.reached.set()
            await self.go.wait()
        await super().hear(view)


def panel(third=None, **options):
    third = third or Fixed("no", **options)
    return {"ann": Fixed("yes", **options), "ben": Fixed("yes", **options), "cat": third}


def seated(minds):
    return [
        mind if isinstance(mind, LocalSeat) else LocalSeat(name, mind)
        for name, mind in minds.items()
    ]
