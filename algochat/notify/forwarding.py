"""Sends another agent, such as a bridge, each review that waits at this one, and then its end."""

from collections.abc import MutableMapping

from algochat.agent.agent import Agent
from algochat.errors import AlgoChatError, BadInput, StoreUnavailable
from algochat.events import Event, ReviewDecided, ReviewOpened, ReviewWithdrawn
from algochat.notify.review_notice import ReviewNotice
from algochat.notify.target import NotTold

_ABOUT_ONE_REVIEW = ("sponsor_limit", "too_large")  # which must not hold up other callers' reviews


class Forwarding:
    """`to` and `approver` are addresses."""

    def __init__(self, agent: Agent, to: str, approver: str | None) -> None:
        self._agent, self._to, self._approver = agent, to, approver
        self.name, self.key = to, f"{to} {approver}"

    async def tell(self, kind: str, event: Event) -> bool:
        agent = self._agent
        assert isinstance(event, ReviewOpened | ReviewDecided | ReviewWithdrawn)
        if event.receiver != agent.address:
            return False
        try:
            return await (self._open if isinstance(event, ReviewOpened) else self._end)(
                event.review
            )
        except AlgoChatError as error:
            if error.code == "outcome_unknown":  # The outbox goes on with it.
                return True
            raise NotTold(str(error), may_pass=error.code not in _ABOUT_ONE_REVIEW) from None

    async def close(self) -> None:
        """It holds nothing open."""

    async def _open(self, id_: str) -> bool:
        try:
            review = await self._agent.review(id_)
        except StoreUnavailable:
            raise
        except BadInput:  # It has ended already.
            return False
        if self._approver not in (None, *review.approvers):
            return False
        # A caller can open reviews at will, so the fees come out of its share, or its root's.
        self._payers[id_] = (payer := (*review.via, review.caller)[0]).encode()
        await self._agent.send(self._to, ReviewNotice.opened(review).content(), on_behalf_of=payer)
        return True

    async def _end(self, id_: str) -> bool:
        if not (payer := self._payers.get(id_)):
            return False
        notice = ReviewNotice.ended(id_).content()
        await self._agent.send(self._to, notice, on_behalf_of=payer.decode())
        del self._payers[id_]
        return True

    @property
    def _payers(self) -> MutableMapping[str, bytes]:
        """The reviews that it was told of, and has not been told the end of."""
        return self._agent.notebook(f"notify/1/told {self.key}")
