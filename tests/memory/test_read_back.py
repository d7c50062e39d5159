"""A write that the chain has taken never fails as if it had not been sent."""

import pytest
from aiohttp import web

from algochat import SendFailed
from algochat.agent.memory import assets


@pytest.mark.quiet_chain
async def test_a_write_that_cannot_be_read_back_has_an_unknown_outcome(relay, start, monkeypatch):
    async def no_blocks(request, forward):
        is_block = request.path.startswith("/v2/blocks")
        return web.Response(status=403) if is_block else await forward()

    monkeypatch.setattr(assets, "READ_BACK_SECONDS", 0)
    agent = await start("alice", network=relay)
    await agent.idle()
    relay.algod = no_blocks
    with pytest.raises(SendFailed) as caught:
        await agent.memory.set("key", "text", on_chain=True)
    assert caught.value.code == "outcome_unknown"
