"""A bot, when time passes between a post and its answer, and the room or the node changes."""

import asyncio
import time

import pytest
from aiohttp import web

from algochat import Agent
from algochat.agent.sending import replies
from algochat.chain import http
from algochat.serve import bot as bot_module
from algochat.serve import bot_answers, outages, server
from tests.served.rooms import MODEL, until


def hold(provider):
    """Make the mind's next answer wait for the event that this returns."""
    go = asyncio.Event()

    async def slow():
        await go.wait()
        return "At last"

    provider.script(slow)
    return go


async def thinking(chat, provider):
    """Post, and return once the mind is at work on that."""
    calls = len(provider.requests)
    txid = await chat.room.post("First")
    await until(lambda: len(provider.requests) > calls)
    return txid


@pytest.mark.parametrize("was", ["a member", "a bot"])
async def test_a_command_from_before_it_was_added_again_is_not_run(bot, runs, was):
    chat = await bot(mode=2 if was == "a bot" else None)
    if was == "a member":
        await chat.room.add(chat.address)
    await chat.helper.stop()
    await chat.room.post("/mark")
    await chat.room.remove(chat.address)
    await chat.room.add_bot(chat.address, 2, 100)
    await chat.restart()
    await chat.ask("/say now")
    assert (runs(), len(await chat.bots_posts())) == (0, 1)


async def test_a_post_is_judged_by_its_author_and_the_mode_as_they_were(bot, member, provider):
    chat = await bot(MODEL, mode=1)
    await chat.helper.stop()
    await chat.room.post("Not for the bot")
    await chat.set_bot(2)
    await chat.room.remove(member.address)
    await chat.room.add_bot(member.address)
    await chat.of(member).room.post("Beep")
    await chat.room.remove(member.address)
    await chat.room.add(member.address)
    await chat.restart()
    await chat.ask("Now")
    assert [post.text for post in await chat.bots_posts()] == ["You said: Now"]


@pytest.mark.parametrize("how", ["leave", "block", "remove_contact"])
async def test_its_owner_can_stop_the_posts_that_wait(
    identity, bot, provider, client, member, network, tmp_path, how
):
    chat, go = (await bot(MODEL)).of(member), hold(provider)
    await thinking(chat, provider)
    waiting, calls = await chat.room.post("Second"), len(provider.requests)
    async with Agent("helper", network=network, home=tmp_path / "home").offline() as agent:
        await until(lambda: waiting in agent.notebook("served/backlog"))
        if how == "leave":
            (await agent.rooms(catch_up=False))[0].leave()
        else:
            agent.distrust_root(client.address)
            getattr(agent, how)(client.address)
    go.set()
    await until(
        lambda: len([e for e in chat.helper.events if e.event in ("ignored", "replied")]) > 1
    )
    assert (len(provider.requests), await chat.bots_posts()) == (calls, [])


async def test_strangers_cannot_crowd_out_a_contacts_post(bot, provider, member, monkeypatch):
    monkeypatch.setattr(bot_module, "MAX_WAITING", 1)
    chat, go = await bot(MODEL), hold(provider)
    theirs = chat.of(member)
    await thinking(theirs, provider)
    await theirs.room.post("Second")
    asked = await chat.room.post("/say mine")
    assert "too many" in await theirs.ignored("Third")
    assert not [event for event in chat.helper.events if asked in event.text]
    go.set()
    assert await chat.answers(asked) == ["/say is done. Its output is:\nmine"]


@pytest.mark.localnet_only("the chain's time")
async def test_an_old_command_is_not_run(bot, runs, network, time_machine):
    chat = await bot()
    await chat.helper.stop()
    old = await chat.room.post("/mark")
    time_machine.move_to(time.time() + 3000)
    await network.advance()
    recent = await chat.room.post("/say recent")
    time_machine.move_to(time.time() + 700)
    await network.advance()
    await chat.restart()
    assert await chat.answers(recent) == ["/say is done. Its output is:\nrecent"]
    assert (await chat.answers(old), runs()) == (["/mark was refused (stale). Try again."], 0)


class TestThroughARelay:
    """The agent's node can fail while the members' does not."""

    @pytest.fixture
    def urls(self, relay):
        return f"{relay.algod_url},{relay.indexer_url},{relay.kmd_url}"

    @pytest.mark.parametrize("what", ["an answer", "a result"])
    async def test_a_long_outage_loses_nothing(self, bot, provider, relay, pipe, monkeypatch, what):
        refused = []

        async def down(request, forward):
            refused.append(request.path)
            return web.Response(status=500)

        monkeypatch.setattr(replies, "SEND_SECONDS", 0.1)
        monkeypatch.setattr(outages, "PAUSE_SECONDS", 0.05)
        monkeypatch.setattr(http, "BACKOFF_SECONDS", ())
        chat, go = await bot(MODEL), hold(provider)
        if what == "an answer":
            asked = await thinking(chat, provider)
            relay.algod = down
            go.set()
        else:
            asked = await chat.room.post("/wait")
            with await pipe() as writing:
                relay.algod = down
                writing.write("At last")
        await until(lambda: len(refused) > 20 or "failed" in [e.event for e in chat.helper.events])
        assert not [event.text for event in chat.helper.events if event.event == "failed"]
        relay.algod = None
        [answer] = await chat.answers(asked)
        assert answer.endswith("At last")


async def test_a_result_is_mailed_once_though_the_agent_stops_just_then(
    bot, client, folder, monkeypatch
):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    (folder / "notes").write_text("secret")
    chat = await bot()
    with monkeypatch.context() as patch:
        patch.setattr(bot_answers.Backlog, "remove", lambda *_: None)
        await chat.ask("/read notes")
        await chat.helper.stop()
    await chat.restart()
    await chat.ask("/say again")
    assert len(await client.inbox()) == 1


async def test_a_second_process_leaves_the_work_in_hand_and_then_takes_over(bot, pipe, runs):
    chat = await bot()
    txid = await chat.room.post("/wait")
    with await pipe() as writer:
        second = await chat.serve_again()
        await asyncio.sleep(1.5 * server.HOME_SECONDS)
        writer.write("the result")
    await chat.ask("/say one")
    assert [text for text in await chat.answers(txid) if "the result" not in text] == []
    await chat.helper.stop()
    chat.helper = second
    assert "two" in await chat.ask("/say two")
    assert (runs(), len(await chat.bots_posts())) == (1, 3)


async def test_two_processes_answer_each_post_once(bot, provider):
    chat, go = await bot(MODEL), hold(provider)
    first = await thinking(chat, provider)
    await chat.serve_again()
    await asyncio.sleep(1.5 * server.HOME_SECONDS)
    go.set()
    assert await chat.answers(first) == ["At last"]
    for number in range(4):
        assert await chat.ask(str(number)) == f"You said: {number}"
    assert len(await chat.bots_posts()) == 5


async def test_posts_that_another_process_took_count_against_the_limit(bot, provider, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    chat, go = await bot(MODEL), hold(provider)
    await thinking(chat, provider)
    second, third = [await chat.room.post(text) for text in ("Second", "Third")]
    await chat.ignored(" ")  # so the others are in the backlog
    await chat.helper.stop()
    go.set()
    monkeypatch.setattr(bot_module, "MAX_WAITING", 1)
    await chat.restart()
    assert await chat.answers(second) == ["You said: Second"]
    assert "too many" in await chat.why_ignored(third)
