"""The network that `--algochat-network` names, as the `network` fixture gives it to a test.

It may be Algorand's own node, in dev mode. Its chain has been used before, other tests are using
it now, and its indexer lags. A test runs on it unless it needs what only a `Localnet` can do:

- A test that sets `network.faults`, or counts the whole chain, is skipped.
- `@pytest.mark.localnet_only("a moved clock")` skips a test for any other need.
- `@pytest.mark.quiet_chain` runs a test while no other makes rounds, so that it can count them.
  It starts when the indexer has caught up.
"""

import fcntl
import json
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from localnet import Faults


def skip_for(need):
    pytest.skip(f"needs {need}, so it runs only on a localnet of its own")


class GivenNetwork:
    """The members of `Localnet` that any network can offer."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.was_asked_for_a_fault = False
        vars(self).update(vars(sandbox.network), state_dir=sandbox.home)

    async def fund(self, address, microalgos):
        await self._sandbox.fund(address, f"{microalgos} microALGO")

    async def advance(self, rounds=1):
        await self._sandbox.advance(rounds=rounds)

    @property
    def round(self):
        """This blocks, which is safe because the node is in another process."""
        request = Request(f"{self.algod_url}/v2/status", headers={"X-Algo-API-Token": self.token})
        with build_opener(ProxyHandler({})).open(request, timeout=30) as answer:
            return json.load(answer)["last-round"]

    @property
    def faults(self):
        return Faults()

    @faults.setter
    def faults(self, faults):
        if faults and faults != Faults():
            self.was_asked_for_a_fault = True
            skip_for("an injected fault")

    @property
    def injected(self):
        skip_for("an injected fault")

    @property
    def transactions(self):
        skip_for("a count of the whole chain")


@contextmanager
def turn_on_chain(lock, *, alone):
    """Share the chain with the tests of other processes, or wait to have it `alone`.

    Whoever waits holds the queue's lock, so that later tests cannot keep it waiting for ever.
    """
    with lock.open("w") as chain:
        with lock.with_suffix(".queue").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(chain, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
