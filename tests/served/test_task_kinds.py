"""The terms that every kind of task shares, and functions as tasks."""

import sys

import pytest

from algochat import BadInput, File, Refused, TaskFailed
from algochat.serve import server, tool_calls
from tests.minds.providers import Use
from tests.support import raises

FUNCTIONS = """
import asyncio
from algochat import Call, File, sync

def add(a: int, b: int = 1) -> int:
    return a + b

def shout(file: File, call: sync.Call) -> File:
    return File(call.question("Name?"), file.data.upper())

async def hang(call: Call) -> None:
    await call.progress("begun")
    await asyncio.sleep(600)

async def draw() -> File:
    await asyncio.sleep(0.05)
    return File("art.png", bytes(100))

async def reply(talk):
    return " ".join(sorted(talk.tools))
"""
PRICED = 'public = true\nprice = "0.01 ALGO"\n'


@pytest.fixture(autouse=True)
def module(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder / "chores.py").write_text(FUNCTIONS)
    yield
    sys.modules.pop("chores", None)


async def test_a_function_is_a_task(served, alice, carol, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.05)
    helper = await served(f"""
        roots.{alice.address} = "all"
        contacts.carol = "{carol.address}"
        tasks.add = {{ function = "chores:add", contacts = true }}
        tasks.shout = {{ function = "chores.py:shout", scope = "shout" }}
        tasks.slow = {{ function = "chores:hang", scope = "hang", seconds = 0.05 }}
        tasks.hang = {{ function = "chores:hang", scope = "hang" }}
        [tasks.cat]
        command = ["cat", "{{p}}"]
        arguments.p = "path"
        contacts = true
    """)
    assert await carol.ask(helper.address, "add", {"a": 2}) == 3
    listed = {task.name: task for task in await alice.tasks(helper.address)}
    assert listed["add"].result == {"type": "integer"}
    with raises(Refused, "bad_arguments"):
        await carol.ask(helper.address, "add", {"a": "x"})
    with raises(Refused, "private_path"):
        await carol.ask(helper.address, "cat", {"p": "chores.py"})
    with raises(TaskFailed, "task_timeout"):
        await alice.ask(helper.address, "slow")

    job = await alice.start(helper.address, "shout", {"file": File("a.txt", b"hi")})
    async for update in job.updates(timeout=60):
        if update.state == "question":
            await job.answer("b.txt")
    assert await job.result() == File("b.txt", b"HI")

    job = await alice.start(helper.address, "hang")
    while not any("hang" in event.text and "running" in event.text for event in helper.events):
        await alice.ask(helper.address, "add", {"a": 0})
    await helper.stop()
    with raises(TaskFailed, "interrupted"):
        await job.result(timeout=60)


@pytest.mark.parametrize("byte", ["a", r"\\1", r"\\377"])
async def test_a_buyer_gets_as_much_output_as_was_paid_for(served, carol, byte):
    script = f"head -c 20000 /dev/zero | tr -c x '{byte}'"
    helper = await served(f'[tasks.t]\n{PRICED}command = ["sh", "-c", "{script}"]')
    done = await carol.ask(helper.address, "t", max_price="0.1 ALGO")
    kept = {"a": 8000, r"\\1": 1337, r"\\377": 8016}[byte]
    assert (done["cut"], len(done.get("output") or done["output_base64"])) == (True, kept)


async def test_a_function_is_not_sold_until_the_file_says_how_long_its_result_can_be(served, carol):
    table = f'[tasks.draw]\n{PRICED}function = "chores:draw"\n'
    with raises(BadInput, "bad_task", match="Set `max_result_bytes`"):
        await served(table)
    helper = await served(f"{table}max_result_bytes = 1000")
    assert await carol.ask(helper.address, "draw", max_price="0.1 ALGO") == File(
        "art.png", bytes(100)
    )


async def test_an_offer_leaves_the_card_with_its_task(served, carol):
    helper = await served(f'[tasks.add]\n{PRICED}function = "chores:add"')
    assert await carol.ask(helper.address, "add", {"a": 1}, max_price="0.1 ALGO") == 2
    await helper.stop()
    await served('rules = "security"')
    assert not (await carol.card(helper.address)).tasks


async def test_no_mind_or_room_gives_a_priced_task_away(bot, client, member):
    chat = await bot(
        'function = "chores:reply"\ntools = ["tasks"]',
        mode=3,
        tasks="""
            tasks.free = { function = "chores:add", public = true }
            tasks.open = { function = "chores:add", public = true, in_rooms = "shared" }
            tasks.ours = { function = "chores:add", contacts = true }
            tasks.sold = { function = "chores:add", public = true, price = "1 ALGO" }
        """,
    )
    assert await chat.of(member).ask("/open 2") == "/open is done. Its output is:\n3"
    assert "not_contact" in await chat.of(member).ask("/ours 2")
    listing = await chat.of(member).ask("/help")
    assert ("/open <a>" in listing, "free" in listing, "sold" in listing) == (True, False, False)


async def test_a_mind_is_offered_no_priced_task(served, alice):
    helper = await served(f"""
        function = "chores:reply"
        tools = ["tasks"]
        roots.{alice.address} = "all"
        contacts.alice = "{alice.address}"
        tasks.free = {{ function = "chores:add", public = true }}
        tasks.sold = {{ function = "chores:add", public = true, price = "1 ALGO" }}
    """)
    assert await helper.reply_to(alice, "What can you do?") == "free"


@pytest.mark.parametrize("wait", [20, 0])
async def test_a_model_and_its_contact_get_a_file_by_name(
    served, provider, alice, monkeypatch, wait
):
    monkeypatch.setattr(tool_calls, "WAIT_SECONDS", wait)
    helper = await served(f"""
        model = "openai-chat:scripted"
        contacts.alice = "{alice.address}"
        tasks.draw = {{ function = "chores:draw", contacts = true }}
    """)
    provider.script(Use("draw", {}), "Drawn.")
    await helper.reply_to(alice, "Draw")
    told = provider.requests[-1].turns[-1][1] if wait else (await alice.receive(30)).text
    assert ('"file": "art.png"' in told, "base64" in told) == (True, False)
