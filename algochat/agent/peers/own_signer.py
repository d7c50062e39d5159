"""Finds the key that signs for this agent's own account, among those that it can get at."""

from collections.abc import Callable, Iterable
from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.peers.signers import Signers
from algochat.errors import SendFailed
from algochat.identity import Identity
from algochat.wire.payment import Payment

FindKey = Callable[[str], Identity | None]  # by its address, among the home's keys


class OwnSigner:
    """Keeps `Identity.signer` right for this network. A lying node can only make sends fail."""

    def __init__(self, runtime: Runtime, signers: Signers, find_key: FindKey) -> None:
        self._runtime = runtime
        self._identity = runtime.identity
        self._signers = signers
        self._find_key = find_key
        if (last := signers.expected(runtime.address)) != runtime.address:
            self._use(last)

    async def refresh(self) -> None:
        """Ask the node who signs for the account now, and use that key if it is to be had."""
        runtime, me = self._runtime, self._runtime.address
        account = await runtime.chain.account(me)
        signer = account.auth_addr or me
        if signer != me:
            await self._signers.look(me, account.round)  # for its earlier signers, after a restore
        if signer in runtime.signing_keys.ended(me) or not self._use(signer):
            return
        if signer != self._signers.expected(me):
            adopt = partial(self._signers.adopt, me, signer, account.round, by_user=True)
            await runtime.store(adopt, STORE_SECONDS)

    async def observe(self, payments: Iterable[Payment]) -> None:
        """Call this before the account's transactions are taken in: one may change its signer."""
        runtime = self._runtime
        own = [payment for payment in payments if payment.sender == runtime.address]
        if any(payment.other_key and not runtime.signing_keys.accepts(payment) for payment in own):
            await self._signers.look(runtime.address, own[-1].round)
        if any(payment.fields.get("rekey") or payment.fields.get("close") for payment in own):
            await self._signers.look(runtime.address, own[-1].round)
            await self.refresh()

    def _use(self, address: str) -> bool:
        if key := self._identity.key_for(address) or self._find_key(address):
            self._identity.signer = key
        return bool(key)


def refuse_if_departed(signers: Signers, address: str) -> None:
    """Raises SendFailed if this agent's own account is no longer in use."""
    if (departure := signers.departure(address)) and departure.successor:
        message = f"This identity has moved to {departure.successor}"
        raise SendFailed("moved", message, "Run `algochat identity recover`, to use that here")
    if departure:
        message = "This identity has retired, so nobody would read what it sent"
        fix = "Make a new one. If a thief retired it, run `algochat identity recover`"
        raise SendFailed("retired", message, fix)
