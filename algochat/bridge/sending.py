"""Sends for one user: with the funds that it takes, and once, whenever the process dies.

Only the bridge sends as a user's identity, and it sends one thing at a time. So a send that was cut
off has gone out if, and only if, the identity's newest message or job is another than before it.
"""

from collections.abc import Awaitable, Callable

from algochat import Agent, AlgoChatError, SendFailed, format_amount
from algochat.bridge.pace import is_outage, log
from algochat.bridge.records import Book, Said
from algochat.wire.payload import Sendable

LOW_MICROALGOS = 20_000  # which an identity keeps in hand, for an approval or a cancel
REFILL_MICROALGOS = 100_000  # what a top-up gives it, beyond the send at hand
_LOCKED_MICROALGOS = 100_000  # of every account


class Sender:
    """A user's identity, as it writes to the agent that the bridge fronts."""

    def __init__(self, agent: Agent, peer: str, payer: Agent) -> None:
        self.agent, self.peer, self._payer = agent, peer, payer
        self.unsent = Book(agent, "unsent", Said)

    async def fund(self, microalgos: int = 0) -> None:
        """Top the identity up from the bridge's account and budget, if it is low."""
        spendable = (await self.agent.account.balance()).spendable_microalgos
        if spendable >= microalgos + LOW_MICROALGOS:
            return
        if microalgos:
            await self._require_budget(microalgos)
        level = format_amount(_LOCKED_MICROALGOS + microalgos + REFILL_MICROALGOS)
        try:
            paid = await self._payer.account.top_up([self.agent.address], to=level)
        except SendFailed as error:
            if spendable <= microalgos or is_outage(error):
                raise
            log.warning("%s is low on funds: %s", self.agent.address, error)
        else:
            log.info("Paid %s to %s", format_amount(sum(paid.values())), self.agent.address)

    async def send(self, said: Said, content: Sendable) -> str:
        """Returns the message's id."""

        async def send() -> str:
            await self.fund(await self.agent.price(content, self.peer))
            return (await self.agent.send(self.peer, content)).txid

        return await self.once(said, self._newest_message, send)

    async def once(
        self, said: Said, newest: Callable[[], Awaitable[str]], send: Callable[[], Awaitable[str]]
    ) -> str:
        """Return the id from `send`, or from the earlier try that went out."""

        async def settled() -> str:
            await self.agent.idle()
            return await newest()

        last = await settled()
        if said.mark is None:
            said.mark = last
            self.unsent[said.id] = said
        elif last not in (said.mark, ""):
            return last
        try:
            return await send()
        except AlgoChatError as error:
            if not is_outage(error) and (last := await settled()) != said.mark:
                return last
            raise

    async def _require_budget(self, microalgos: int) -> None:
        """Money for a send that the user's own budget refuses would be taken from the others."""
        try:
            await self.agent.afford(microalgos)
        except SendFailed as error:  # A lack of funds is what the top-up is for.
            if error.code == "over_budget":
                raise

    async def _newest_message(self) -> str:
        limit = 16
        while True:
            past = await self.agent.history(self.peer, limit=limit)
            sent = [m.txid for m in past if m.receiver == self.peer and m.status == "sent"]
            if sent or len(past) < limit:
                return sent[-1] if sent else ""
            limit *= 8
