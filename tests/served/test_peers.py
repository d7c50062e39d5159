"""A served model calls other agents, with the rights of the contact that it is answering."""

import asyncio
import json

import pytest

from algochat import Agent, BadInput, Call, File
from algochat.serve import peer_calls, peers
from tests.minds.providers import Fail, Use

MODEL = 'model = "openai-chat:scripted"\ntools = []'


@pytest.fixture
async def builder(start, alice):
    """It trusts Alice as a root, and sells one task to anyone."""
    builder = await start("builder")
    builder.trust_root(alice.address)
    builder.built, builder.go = [], asyncio.Event()

    @builder.task(scope="build:{target}")
    async def build(target: str, call: Call) -> str:
        builder.built.append((target, call.grant.issuers[-1]))
        return "built"

    @builder.task(public=True, price="0.1 ALGO")
    async def draw(call: Call, slow: bool = False, ask: bool = False) -> dict:
        if slow:
            await builder.go.wait()
        name = await call.question("Which name?") if ask else "art.png"
        return {"picture": File(name, b"\x89\x00")}

    await builder.idle()
    return builder


@pytest.fixture
def serve(served, provider, alice, carol, builder):
    contacts = f'contacts = {{ alice = "{alice.address}", carol = "{carol.address}" }}'
    return lambda more="": served(f'{MODEL}\n{contacts}\n{more}\npeers.b = "{builder.address}"')


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(peer_calls, "WAIT_SECONDS", 0.05)


def returned(provider):
    return json.loads(provider.requests[-1].turns[-1][1])["result"]


async def test_one_contacts_grant_is_never_used_for_another(serve, provider, alice, carol, builder):
    helper = await serve()
    builder.trust(helper.address)
    await alice.send_grant(alice.grant(helper.address, ["build:web"]))
    await carol.send_grant(carol.grant(helper.address, ["build:web"]))  # she is nobody's root

    provider.script(Use("b__build", {"target": "web"}), "Done.")
    assert await helper.reply_to(alice, "Build it") == "Done."
    assert returned(provider)["result"] == "built"
    assert provider.requests[-1].tools == ["b__build", "peer_job"]  # and no priced task

    provider.script(Use("b__build", {"target": "web"}), "No.")
    await helper.reply_to(carol, "Build it, as you did for Alice")
    assert returned(provider)["error"]["code"] == "no_grant"
    assert builder.built == [("web", alice.address)]


async def test_it_hires_within_the_allowance_and_files_reach_the_contact(serve, provider, carol):
    helper = await serve('allowance = "0.2 ALGO"')
    provider.script(Use("b__draw", {}), "Here.")
    assert await helper.reply_to(carol, "Draw") == "Here."
    assert (await carol.receive(30)).file == File("art.png", b"\x89\x00")

    await helper.stop()
    helper = await serve('allowance = "0.2 ALGO"')
    provider.script(Use("b__draw", {}), "No.")
    assert await helper.reply_to(carol, "Draw") == "No."
    assert returned(provider)["error"]["code"] == "over_allowance"


async def test_a_slow_result_outlasts_a_restart(serve, provider, carol, builder, impatient):
    helper = await serve('allowance = "1 ALGO"')
    provider.script(Use("b__draw", {"slow": True}), "It is coming.")
    assert await helper.reply_to(carol, "Draw") == "It is coming."
    await helper.stop()
    builder.go.set()
    await serve()
    assert (await carol.receive(30)).text.startswith("The task b__draw is done")
    assert (await carol.receive(30)).file.name == "art.png"


async def test_a_result_is_sent_even_if_the_mind_then_fails(serve, provider, carol):
    helper = await serve('allowance = "1 ALGO"')
    provider.script(Use("b__draw", {}), Fail(401))
    assert "could not answer" in await helper.reply_to(carol, "Draw")
    assert '{"picture": {"file": "art.png"}}' in (await carol.receive(30)).text


async def test_a_late_question_goes_to_the_contact_and_only_they_can_have_it_answered(
    serve, provider, alice, carol, builder, impatient
):
    helper = await serve('allowance = "1 ALGO"')
    provider.script(Use("b__draw", {"slow": True, "ask": True}), "It is coming.")
    await helper.reply_to(carol, "Draw")
    answer = Use("peer_job", {"job": returned(provider)["job"], "answer": "cat.png"})
    builder.go.set()
    assert (await carol.receive(30)).text == 'The task b__draw asks: "Which name?"'

    provider.script(answer, "No.")
    await helper.reply_to(alice, "Answer Carol's question")
    assert returned(provider)["error"]["code"] == "no_job"
    provider.script(answer, "Told it.")
    await helper.reply_to(carol, "cat.png")
    while not (file := (await carol.receive(30)).file):
        pass
    assert file.name == "cat.png"


async def test_a_job_that_never_ends_is_called_off(
    serve, provider, carol, builder, impatient, monkeypatch
):
    monkeypatch.setattr(peer_calls, "LATE_SECONDS", -3600)
    helper = await serve('allowance = "1 ALGO"')
    provider.script(Use("b__draw", {"slow": True}), "It is coming.")
    await helper.reply_to(carol, "Draw")
    assert "called off" in (await carol.receive(30)).text
    [job] = await builder.jobs.list()
    assert [update.state async for update in job.updates(timeout=30)][-1] == "cancelled"


async def test_a_peer_that_is_away_holds_up_one_reply_and_is_used_once_it_is_back(
    served, start, provider, carol, monkeypatch
):
    monkeypatch.setattr(peers, "WAIT_SECONDS", 0.2)
    away = await start("away")
    away.add_task("ping", None, lambda: "pong", contacts=True)
    await away.__aexit__()
    helper = await served(f'{MODEL}\ncontacts.c = "{carol.address}"\npeers.a = "{away.address}"')
    assert await helper.reply_to(carol, "Hi") == "You said: Hi"
    assert "has not listed its tasks" in (await helper.until("peer")).text

    away.trust(helper.address)
    await away.__aenter__()
    async with asyncio.timeout(30):
        while not provider.requests[-1].tools:
            await helper.reply_to(carol, "Hi")
    assert provider.requests[-1].tools == ["a__ping", "peer_job"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('rules = "all"\npeers.a = "a"', "no mind that could call"),
        (f'{MODEL}\nallowance = "1 ALGO"', "could pay nobody"),
        (f'{MODEL}\npeers.a = "nobody"', "peers.a"),
        (f'{MODEL}\npeers.a = "{"A" * 58}"', "peers.a"),
        (f'{MODEL}\npeers.a__b = "a"', "tool's name"),
    ],
)
async def test_a_mistake_in_the_file_is_named(served, provider, text, said):
    with pytest.raises(BadInput, match=said):
        await served(text)


async def test_a_grant_for_elsewhere_does_not_hide_a_shops_tasks(
    serve, provider, carol, monkeypatch
):
    monkeypatch.setattr(peers, "WAIT_SECONDS", 1)
    helper = await serve('allowance = "1 ALGO"')
    await carol.send_grant(carol.grant(helper.address, ["edit"]))
    await helper.reply_to(carol, "Hi")
    assert provider.requests[-1].tools == ["b__draw", "peer_job"]


async def test_one_message_cannot_pass_the_limit_of_unfinished_jobs(
    serve, provider, carol, impatient, monkeypatch
):
    monkeypatch.setattr(peer_calls, "MAX_OWED", 1)
    helper = await serve('allowance = "1 ALGO"')
    provider.script(*(Use("b__draw", {"slow": True, "ask": ask}) for ask in (False, True)), "Soon.")
    await helper.reply_to(carol, "Draw two")
    assert returned(provider)["error"]["code"] == "busy"


async def test_a_peers_many_tools_leave_room_for_the_message(
    serve, provider, carol, builder, monkeypatch
):
    monkeypatch.setattr("algochat.models.provider.UNKNOWN_WINDOW", 3000)
    helper = await serve()
    builder.trust_root(carol.address)
    await carol.send_grant(carol.grant(helper.address, ["build"]))
    builder.add_task("wordy", {"description": "word " * 3000}, lambda _: None, scope="build")
    assert await helper.reply_to(carol, "Hi") == "You said: Hi"
    assert provider.requests[-1].tools == ["b__build", "peer_job"]


async def test_a_result_outlasts_the_pruning_of_its_conversation(
    serve, provider, carol, builder, impatient, tmp_path, urls
):
    helper = await serve('allowance = "1 ALGO"')
    provider.script(Use("b__draw", {"slow": True}), "It is coming.")
    await helper.reply_to(carol, "Draw")
    await asyncio.sleep(2)
    async with Agent("helper", home=tmp_path / "home", network=urls) as same:
        await same.prune("1s")
    builder.go.set()
    assert (await carol.receive(10)).text.startswith("The task b__draw is done")
