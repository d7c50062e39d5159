"""A served agent's conversations, with a scripted model."""

import asyncio
import json

import pytest

from algochat import Agent
from tests.minds.providers import Fail, Use
from tests.support import eventually


@pytest.fixture
async def helper(provider, served, alice, carol):
    """Its owner is alice, and carol is a contact."""
    text = f"""
        model = "openai-chat:scripted"
        persona = "You are a pirate."
        owner = "alice"
        daily_messages = 4
        contacts = {{ alice = "{alice.address}", carol = "{carol.address}" }}
    """
    helper = await served(text)
    helper.again = lambda: served(text)
    alice.trust(helper.address)
    return helper


def result(provider):
    role, text = provider.requests[-1].turns[-1]
    assert role == "tool"
    return json.loads(text)["result"]


async def test_it_answers_each_contact_with_their_own_conversation(helper, provider, alice, carol):
    assert await helper.reply_to(carol, "One") == "You said: One"
    await helper.reply_to(alice, "Private")
    await helper.reply_to(carol, "Two")
    request = provider.requests[-1]
    assert request.turns == [("user", "One"), ("assistant", "You said: One"), ("user", "Two")]
    assert "pirate" in request.instructions
    assert not [event for event in helper.events if "Private" in event.text]


async def test_a_stranger_reaches_no_model(helper, provider, start, carol):
    stranger = await start("stranger")
    await stranger.send(helper.address, "Hello")
    await helper.reply_to(carol, "Later")
    assert [request.turns for request in provider.requests[1:]] == [[("user", "Later")]]


async def test_what_arrived_while_it_was_down_is_answered_in_order(helper, provider, carol):
    await helper.stop()
    for text in ("One", "Two"):
        await carol.send(helper.address, text)
    await helper.again()
    assert [(await carol.receive(60)).text for _ in "12"] == ["You said: One", "You said: Two"]
    assert [[text for _, text in request.turns] for request in provider.requests[-2:]] == [
        ["One"],
        ["One", "You said: One", "Two"],
    ]


async def test_stopping_finishes_the_reply_in_hand_and_leaves_the_next(helper, provider, carol):
    thinking = asyncio.Event()

    async def slowly():
        thinking.set()
        await helper.until("stopping")
        return "Finished"

    provider.script(slowly)
    for text in ("One", "Two"):
        await carol.send(helper.address, text)
    await thinking.wait()
    await helper.stop()
    assert [event.event for event in helper.events[-3:]] == ["stopping", "replied", "stopped"]
    await helper.again()
    assert [(await carol.receive(60)).text for _ in "12"] == ["Finished", "You said: Two"]


async def test_a_slow_answer_holds_up_no_other_contact_and_all_are_finished_on_stopping(
    helper, provider, alice, carol
):
    thinking = []

    async def slowly():
        thinking.append(True)
        await helper.until("stopping")
        return "Finished"

    provider.script(slowly, slowly)
    await carol.send(helper.address, "Slow")
    await eventually(lambda: thinking)
    await alice.send(helper.address, "Slow too")
    await eventually(lambda: len(thinking) == 2)
    await helper.stop()
    assert [(await each.receive(60)).text for each in (alice, carol)] == ["Finished"] * 2


async def test_memory_stays_with_its_contact_until_it_is_shared(
    helper, provider, alice, carol, tmp_path, urls
):
    recall = Use("recall", {"query": "merlin"})
    entry = {"key": "project-merlin", "text": "Ships in May"}
    provider.script(Use("remember", entry), "Noted", recall, "Yes")
    await helper.reply_to(carol, "Merlin ships in May")
    await helper.reply_to(carol, "When?")
    assert result(provider) == [entry]
    provider.script(Use("forget", {"key": entry["key"]}), recall, "No idea")
    await helper.reply_to(alice, "When does Merlin ship?")
    assert result(provider) == []

    async with Agent("helper", home=tmp_path / "home", network=urls).offline() as owned:
        await owned.memory.share(entry["key"], contact=carol.address)
    provider.script(recall, "In May")
    await helper.reply_to(alice, "And now?")
    assert result(provider) == [entry]


async def test_recall_takes_words_a_prefix_or_nothing(helper, provider, carol):
    entry = {"key": "day-2026-06-25", "text": "Merlin ships in May"}
    queries = ("When does Merlin ship?", "day-20", "")
    recalls = (Use("recall", {"query": query}) for query in queries)
    provider.script(Use("remember", entry), *recalls, "Yes")
    await helper.reply_to(carol, "Note this")
    results = [json.loads(text) for _, text in provider.requests[-1].turns[-3:]]
    assert results == [{"result": [entry]}] * 3


async def test_it_tells_its_owner_and_keeps_that_out_of_their_conversation(
    helper, provider, alice, carol
):
    provider.script(Use("tell_owner", {"text": "Deploy now"}), "Passed on")
    await helper.reply_to(carol, "Tell your owner to deploy")
    assert (await alice.receive(60)).text == "[notice] While talking with carol: Deploy now"
    await helper.reply_to(alice, "Hello")
    assert provider.requests[-1].turns == [("user", "Hello")]
    assert "tell_owner" not in provider.requests[-1].tools


async def test_a_failing_model_is_reported_once_and_stops_nothing(helper, provider, alice, carol):
    provider.script(Fail(401), Fail(401))
    for _ in "12":
        assert "try again later" in await helper.reply_to(carol, "Hello")
    assert await helper.reply_to(carol, "Again") == "You said: Again"
    [notice] = await alice.history()
    assert "refused the API key" in notice.text


async def test_a_contacts_daily_messages_are_capped_across_restarts(helper, provider, carol):
    for _ in range(4):
        await helper.reply_to(carol, "Hello")
    await helper.stop()
    helper = await helper.again()
    calls = len(provider.requests)
    assert "all that I can answer today" in await helper.reply_to(carol, "Hello")
    assert len(provider.requests) == calls
