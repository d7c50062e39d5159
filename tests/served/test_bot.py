"""A served agent as a bot: its modes, its rate, its mind and what it may spend."""

import asyncio
import json
import time

import pytest

from algochat import Agent
from algochat.serve import bot as bot_module
from tests.cli.shell import Piped
from tests.minds.providers import Fail, Use
from tests.peers.current_client import CurrentClient, frame
from tests.served.rooms import MODEL, TASKS, Chat, until


async def test_mode_1_answers_mentions_and_replies_to_its_posts(bot, member, provider):
    chat = (await bot(MODEL, mode=1)).of(member)
    calls = len(provider.requests)
    others = await chat.room.post("Hello")
    for text in (
        "me@helper",
        "/help",
        frame("Yes", reply_to=others),
        frame("x", reply_to="a" * 12),
    ):
        assert "not for this bot" in await chat.ignored(text)
    assert len(provider.requests) == calls
    for text in ("hi @Helper", f"@{chat.address} hi"):
        assert await chat.ask(text) == f"You said: {text}"
    assert await chat.ask(frame("😀 @Robot", {"@Robot": chat.address})) == "You said: 😀 @Robot"
    [first, *_] = await chat.bots_posts()
    assert await chat.ask(frame("Why?", reply_to=first.txid)) == "You said: Why?"
    assert (await chat.ask("@helper /help")).startswith("Commands for @helper:")
    assert len(await chat.bots_posts()) == 5


async def test_a_new_mode_and_a_removal_take_effect_at_once(bot):
    chat = await bot(MODEL, mode=2)
    assert await chat.ask("One") == "You said: One"
    assert await chat.ask("/say@other hi") == "You said: /say@other hi"
    await chat.set_bot(3)
    for text in ("Two", "@helper Two", "/unknown", "/say@other hi"):
        assert "not for this bot" in await chat.ignored(text)
    assert await chat.ask("/SAY@helper hi") == "/say is done. Its output is:\nhi"
    await chat.set_bot(1)
    assert "not for this bot" in await chat.ignored("/say hi")


@pytest.mark.parametrize("change", ["mode", "removal"])
async def test_a_change_stops_the_answer_in_hand_and_those_that_wait(bot, provider, change):
    chat, go = await bot(MODEL), asyncio.Event()

    async def slow():
        await go.wait()
        return "Late"

    provider.script(slow)
    calls = len(provider.requests)
    await chat.room.post("One")
    waiting = await chat.room.post("Two")
    await until(lambda: len(provider.requests) > calls)
    await (chat.set_bot(1) if change == "mode" else chat.room.remove(chat.address))
    go.set()
    await chat.why_ignored(waiting)
    assert len(provider.requests) == calls + 1
    assert chat.address not in [
        txn.sender for txn in await chat.room.client.history(chat.room.mailbox)
    ]


async def test_an_ordinary_member_is_silent(bot, provider):
    chat = await bot(MODEL, mode=None)
    await chat.room.add(chat.address)
    for text in ("@helper hi", "/help", "/mark"):
        assert "no bot" in await chat.ignored(text)
    assert await chat.bots_posts() == []


async def test_it_answers_no_bot_and_no_post_from_before_it_joined(bot, network, provider):
    chat, other = await bot(MODEL, mode=None), await CurrentClient.new(network)
    await chat.room.post("@helper early")
    await chat.room.add_bot(other.address)
    await chat.room.add_bot(chat.address, 2)
    for text in ("@helper beep", "/help"):
        await chat.of(other).room.post(text)
    await chat.helper.stop()
    await chat.of(other).room.post("Beep, before it is removed")
    await chat.room.remove(other.address)
    await chat.restart()
    await chat.ask("Now")
    assert [post.text for post in await chat.bots_posts()] == ["You said: Now"]
    assert [r.turns for r in provider.requests if not r.schema] == [[("user", "Now")]]


async def test_a_post_over_the_rate_reaches_no_model_and_no_task(
    bot, provider, folder, network, time_machine
):
    chat = await bot(MODEL, replies=2, seconds=600)
    calls = len(provider.requests)
    *_, third, fourth = [await chat.room.post(text) for text in ("1", "2", "3", "/mark")]
    assert all(["rate" in await chat.why_ignored(txid) for txid in (third, fourth)])
    assert (len(provider.requests), (folder / "work" / "runs").exists()) == (calls + 2, False)
    await chat.set_bot(2, 3, 600)
    assert await chat.ask("5") == "You said: 5"
    assert "rate" in await chat.ignored("6")
    time_machine.move_to(time.time() + 601)
    await network.advance()
    assert await chat.ask("7") == "You said: 7"
    assert len(await chat.bots_posts()) == 4


async def test_a_long_answer_is_cut_to_one_post(bot, provider):
    chat = await bot(MODEL)
    provider.script('"é' * 3000)
    answer = await chat.ask("Go on")
    assert (answer[:4], answer[-12:]) == ('"é"é', " [cut short]")
    [post] = await chat.bots_posts()
    assert 4020 <= len(post.plaintext.encode()) <= 4026


async def test_a_rooms_prompt_has_only_that_members_exchange_there(bot, provider, client, member):
    chat = await bot(MODEL + 'owner = "raven"')
    provider.script(Use("remember", {"key": "pin", "text": "secret"}), "Stored the secret")
    direct = await client.send(chat.address, "My secret")
    await until(client.inbox)
    elsewhere = Chat(await client.create_room(), chat.helper)
    await elsewhere.room.add_bot(chat.address, 2)
    await elsewhere.ask("Another room's secret")
    await chat.of(member).ask("Another member's secret")
    await chat.ask("One")
    await chat.ask(frame("Two", reply_to=direct))
    request = provider.requests[-1]
    assert request.turns == [("user", "One"), ("assistant", "You said: One"), ("user", "Two")]
    assert (request.tools, "Ignore" in request.instructions) == ([], False)
    assert "every member reads your answer" in request.instructions
    assert not [e for e in chat.helper.events if "secret" in e.text or "Ignore" in e.text]
    await client.send(chat.address, "Direct again")
    await until(lambda: provider.requests[-1].turns[-1] == ("user", "Direct again"))
    assert "One" not in str(provider.requests[-1].turns)


async def test_a_minds_error_is_not_posted_even_to_the_owner(bot, provider, client):
    chat = await bot(MODEL + 'owner = "raven"')
    provider.script(Fail(401))
    assert await chat.ask("Hi") == "[notice] I could not answer that. Please try again later."
    [told] = await client.inbox()
    assert "API key" in told.text


async def test_strangers_have_daily_shares_that_outlast_a_restart(
    bot, provider, network, client, member
):
    chat = await bot(MODEL + "daily_posts = 3\ndaily_messages = 1")
    others = [await CurrentClient.new(network) for _ in range(3)]
    elsewhere = Chat(await client.create_room(), chat.helper)
    await elsewhere.room.add_bot(chat.address, 2, 1000)
    for other in others:
        await chat.room.add(other.address)
        await elsewhere.room.add(other.address)
    await chat.of(member).ask("1")
    await chat.restart()
    elsewhere.helper, calls = chat.helper, len(provider.requests)
    assert "`daily_posts`" in await chat.of(member).ignored("A member's share")
    await chat.of(others[0]).ask("2")
    assert "`daily_posts`" in await chat.of(others[1]).ignored("A room's share")
    await elsewhere.of(others[1]).ask("3")
    assert "`daily_posts`" in await elsewhere.of(others[2]).ignored("All of them")
    await chat.ask("A contact has its own count")
    assert "`daily_messages`" in await chat.ignored("Which ends too")
    await client.send(chat.address, "And another for direct mail")
    assert (await until(client.inbox))[0].text.startswith("You said")
    assert len(provider.requests) == calls + 4


async def test_a_member_who_is_cut_off_is_told_once_and_only_so_many_strangers(
    bot, network, member
):
    chat, other = (
        await bot(MODEL + "daily_posts = 2\ndaily_messages = 1"),
        await CurrentClient.new(network),
    )
    await chat.room.add(other.address)
    for view in (chat.of(member), chat):
        await view.ask("1")
        assert await view.ask("2") == "[notice] That is all that I can answer today."
        await view.ignored("3")
    await chat.of(other).ignored("The strangers' one notice has been posted")
    assert len(await chat.bots_posts()) == 4


async def test_a_threads_last_reply_says_so_and_the_mind_is_spared(bot, provider, monkeypatch):
    monkeypatch.setitem(Agent.__init__.__kwdefaults__, "max_replies", 2)
    chat = await bot(MODEL)
    calls, first = len(provider.requests), await chat.room.post("1")
    await chat.answers(first)
    assert "in this thread" in await chat.ask(frame("2", reply_to=first))
    assert "one thread" in await chat.ignored(frame("3", reply_to=first))
    assert (len(await chat.bots_posts()), len(provider.requests)) == (2, calls + 1)
    assert await chat.ask("4") == "You said: 4"


async def test_a_threads_last_reply_is_within_the_daily_limits(bot, member, monkeypatch):
    monkeypatch.setitem(Agent.__init__.__kwdefaults__, "max_replies", 2)
    chat = await bot(MODEL + "daily_posts = 0")
    first = await chat.room.post("1")
    await chat.answers(first)
    await chat.of(member).ignored(frame("2", reply_to=first))
    assert len(await chat.bots_posts()) == 1


async def test_rooms_leave_half_of_the_budget_for_direct_mail(bot, client, member):
    chat = (await bot(MODEL + 'budget = "0.05 ALGO"')).of(member)
    *_, last = [await chat.room.post("Hi") for _ in range(16)]
    assert "half of `budget`" in await chat.why_ignored(last)
    assert 0 < len(await chat.bots_posts()) < 15
    await client.send(chat.address, "Direct")
    assert (await until(client.inbox))[0].text == "You said: Direct"


async def test_a_busy_room_holds_up_no_direct_mail(bot, provider, client, monkeypatch):
    monkeypatch.setattr(bot_module, "MAX_WAITING", 2)
    chat, go = await bot(MODEL), asyncio.Event()

    async def slow():
        await go.wait()
        return "At last"

    provider.script(slow)
    calls = len(provider.requests)
    await chat.room.post("1")
    await until(lambda: len(provider.requests) > calls)
    *_, third, fourth = [await chat.room.post(text) for text in "234"]
    assert "too many" in await chat.why_ignored(fourth)
    await client.send(chat.address, "Direct")
    assert (await until(client.inbox))[0].text == "You said: Direct"
    go.set()
    await chat.answers(third)
    assert [p.text for p in await chat.bots_posts()] == ["At last", "You said: 2", "You said: 3"]


async def test_a_process_converses_directly_and_in_a_room_with_a_falcon_member(
    provider, folder, urls, network, client
):
    falcon = await CurrentClient.new(network, falcon=True)
    (folder / "work").mkdir()
    (folder / "notes").write_text("for the caller")
    (file := folder / "agent.toml").write_text(
        f'name = "helper"\n{MODEL}contacts.raven = "{client.address}"\n'
        f'contacts.falcon = "{falcon.address}"\nroots.falcon = ["say", "read:*"]\n{TASKS}'
    )
    serving = Piped("serve", file, "--json", "--network", urls)
    try:
        await serving.expect('"ready"')
        serving.address = json.loads(serving.shown().splitlines()[-1])["address"]
        for contact in (client, falcon):
            await contact.send(serving.address, "Hello")
            assert (await until(contact.inbox))[0].text == "You said: Hello"
        chat = Chat(await client.create_room(), serving)
        await chat.room.add(falcon.address)
        await chat.room.add_bot(serving.address, 1, 10)
        assert await chat.ask("@helper hi") == "You said: @helper hi"
        theirs = chat.of(falcon)
        assert await theirs.ask(frame("@Bot yo", {"@Bot": chat.address})) == "You said: @Bot yo"
        await chat.set_bot(3)
        assert await theirs.ask("/say caw") == "/say is done. Its output is:\ncaw"
        assert "I have sent you" in await theirs.ask("/read notes")
        assert (await falcon.inbox())[1].text.endswith("for the caller")
        assert "no_grant" in await chat.ask("/say caw")
    finally:
        serving.process.terminate()
        run = await serving.end()
    assert (run.status, run.err) == (0, "")
    assert {json.loads(line)["level"] for line in run.out.splitlines()} == {"info"}


async def test_a_mind_that_cannot_run_twice_at_once_is_not_run_so_for_a_room(bot, provider, client):
    chat, go = await bot(MODEL + "concurrency = 1"), asyncio.Event()

    async def slow():
        await go.wait()
        return "At last"

    provider.script(slow)
    calls = len(provider.requests)
    await chat.room.post("Post")
    await until(lambda: len(provider.requests) > calls)
    direct = await client.send(chat.address, "Direct")
    await until(lambda: any(direct in event.text for event in chat.helper.events))
    await asyncio.sleep(0.3)
    assert len(provider.requests) == calls + 1
    go.set()
    assert (await until(client.inbox))[0].text == "You said: Direct"
