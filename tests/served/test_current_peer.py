"""A served agent, and a client of AlgoChat 1.6 that shares no code with it."""

import asyncio

import pytest

from tests.peers.current_client import CurrentClient


@pytest.fixture
async def helper(provider, served, client):
    return await served(f"""
        model = "openai-chat:scripted"
        daily_messages = 1000
        contacts = {{ raven = "{client.address}" }}
    """)


async def inbox_of(client, count):
    async with asyncio.timeout(60):
        while len(found := await client.inbox()) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found


async def test_it_converses_with_a_contact_and_not_with_a_stranger(
    network, helper, provider, client
):
    stranger = await CurrentClient.new(network)
    await stranger.send(helper.address, "Hello")
    asked = await client.send(helper.address, "One")
    [answer] = await inbox_of(client, 1)
    assert (answer.text, answer.reply_to, answer.form) == ("You said: One", asked, "0205")
    await client.reply(answer, "Two")
    await inbox_of(client, 2)
    turns = [("user", "One"), ("assistant", "You said: One"), ("user", "Two")]
    assert provider.requests[-1].turns == turns
    assert await stranger.inbox() == []


async def test_it_ends_the_loop_with_their_bot(helper, client, provider):
    calls = len(provider.requests)
    await client.send(helper.address, "Hello")
    for count in range(1, 51):
        await inbox_of(client, count)
        assert await client.echo()
    async with asyncio.timeout(60):
        while not any("one thread" in event.text for event in helper.events):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert (len(await client.inbox()), await client.echo()) == (50, [])
    assert (await client.inbox())[-1].text.startswith("[notice] That is all that I can answer in")
    assert len(provider.requests) == calls + 49
