"""Blocks bear the time at which they were made, however long the chain was idle."""

import time
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from algochat import Agent, Identity


@pytest.mark.localnet_only("a moved clock")
async def test_after_a_pause_a_message_has_its_time_and_a_new_home_counts_its_fee(
    alice, bob, network, tmp_path
):
    with time_machine.travel(datetime.now(UTC) + timedelta(days=2)):
        before = int(time.time())
        await alice.send(bob.address, "hello")
        [message] = await bob.history()
        assert before <= message.time.timestamp() <= time.time()
        identity = Identity.from_mnemonic(alice.identity.mnemonic())
        async with Agent("alice", network=network, identity=identity, home=tmp_path / "b") as again:
            assert again.spending().microalgos >= 1000
