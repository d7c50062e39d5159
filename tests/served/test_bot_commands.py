"""A bot's slash commands, their answers and their list."""

import asyncio

import pytest

from algochat import Agent
from algochat.serve import bot_list, server, tool_calls
from tests.peers.current_client import Op
from tests.served.rooms import MODEL, TASKS, Chat, until
from tests.support import spawn

LIST = """Commands for @helper:
/help - List these commands.
/say - Say it. Usage: /say <text>
/read - Run read. Usage: /read <path>
/mark - Run mark.
/wait - Run wait."""
INTERRUPTED = "was interrupted, and may have run. Check before you send it again."


def task(name, more=""):
    return f'[tasks.{name}]\nscope = "x"\ncommand = ["echo", "{name}"]\nin_rooms = "shared"\n{more}'


async def test_the_author_is_the_caller_and_a_room_gives_no_rights(
    identity, bot, client, member, network, tmp_path, runs
):
    policy = 'policy = [{ scope = "read:locked", action = "block" }]'
    chat = await bot(policy)
    await chat.room.do(Op.APPOINT, member.address)
    assert await chat.of(member).ask("/mark") == (
        "/mark was refused (no_grant). Being in this room gives no rights: you need a grant."
    )
    assert await chat.ask("/read locked") == "/read was refused (blocked)."
    assert await chat.ask("/read agent.toml") == "/read was refused (private_path)."
    assert (await chat.ask("/mark"), runs()) == ("/mark is done. Its output is:\nmarked", 1)
    await chat.helper.stop()
    async with Agent("helper", network=network, home=tmp_path / "home").offline() as agent:
        record = [(r.caller, r.outcome) for r in agent.audit() if r.task == "mark"]
    raven = client.address
    assert record == [(member.address, "refused"), (raven, "allowed"), (raven, "done")]


async def test_a_grant_that_was_shown_counts_its_uses(bot, alice, carol, runs):
    chat = await bot(f'roots.{alice.address} = "mark"')
    carol.trust(chat.room.client.address)
    await chat.room.add(carol.address)
    grant = alice.grant(carol.address, ["mark"], uses=1, audience=chat.address)
    await carol.send_grant(grant, to=chat.address)
    [room] = await carol.rooms()
    answers = [await chat.answers((await room.post("/mark")).txid) for _ in "12"]
    assert answers == [["/mark is done. Its output is:\nmarked"], ["/mark was refused (used_up)."]]
    assert runs() == 1


async def test_output_and_errors_go_only_to_the_caller_unless_shared(bot, client, member, folder):
    (folder / "notes").write_text("secret\n")
    loud = '[tasks.loud]\nscope = "x"\ncommand = ["cat", "secret"]\nin_rooms = "shared"'
    chat = await bot(tasks=TASKS + loud)
    rest = "I have sent you the rest by direct mail."
    assert await chat.ask("/read notes") == f"/read is done. {rest}"
    assert await chat.ask("/loud") == f"/loud failed (command_failed). {rest}"
    done, failed = await client.inbox()
    assert done.text == "[notice] /read is done. Its output is:\nsecret"
    assert "secret: No such file" in failed.text
    assert await member.inbox() == []
    long = await chat.ask("/say " + "é" * 2010)
    assert (long[:12], long[-13:]) == ("/say is done", "é [cut short]")


async def test_wrong_arguments_are_answered_with_the_usage(bot):
    chat = await bot(
        tasks=TASKS
        + """
        [tasks.pick]
        scope = "x"
        arguments = { size = ["s", "m"], count = "number", label = "text" }
        command = ["printf", "%s|", "{size}", "{count}", "{label}"]
        in_rooms = "shared"
        """
    )
    usage = "Usage: /pick <s|m> <count> <label>"
    assert (await chat.ask("/pick m 007 $(a b); c")).endswith("\nm|7|$(a b); c|")
    assert await chat.ask("/pick m 1") == usage
    assert await chat.ask("/mark now") == "Usage: /mark"
    for wrong, name in (("l 1 a", "size"), ("s -1 a", "count"), ("s 1 -rf", "label")):
        answer = await chat.ask(f"/pick {wrong}")
        assert (answer.startswith(f"Bad argument {name}:"), answer.endswith(usage)) == (True, True)
    assert (await chat.ask("/read ../x")).endswith("Usage: /read <path>")


async def test_a_task_has_a_command_only_if_its_name_gives_a_clear_one(bot):
    long = "x" * 33
    tasks = "".join(map(task, ["Build", "go", "Go", "Ab", "aB", "Help", long]))
    hidden = '[tasks.secret]\nscope = "x"\ncommand = ["true"]\nin_rooms = "hidden"'
    chat = await bot(mode=3, tasks=tasks + hidden)
    lines = (await chat.ask("/help")).splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["/help", "/build", "/go"]
    assert [(await chat.ask(text))[-3:] for text in ("/build", "/Go")] == ["ild", "\ngo"]
    for text in ("/ab", "/secret", f"/{long}"):
        await chat.ignored(text)
    warned = [e.text.split()[2] for e in chat.helper.events if "no slash command" in e.text]
    assert warned == ["Go", "Ab", "aB", "Help", long]


async def test_the_list_is_posted_once_across_modes_a_restart_and_a_restore(identity, bot):
    chat = await bot(mode=1)
    assert await chat.ask("@helper hello") == LIST  # since it has no mind

    async def lists():
        return [post.plaintext for post in await chat.bots_posts() if not post.reply_to]

    assert await lists() == []
    await chat.set_bot(3)
    assert await until(lists) == [LIST]
    await chat.room.rekey()
    for home in ("home", "restored"):
        await chat.restart(home)
        await chat.set_bot(2)
        await chat.set_bot(3)
        await chat.ask("/say again")
        assert await lists() == [LIST]


async def test_the_list_waits_for_the_rate(bot, monkeypatch):
    monkeypatch.setattr(bot_list, "RETRY_SECONDS", 0.05)
    chat = await bot(mode=2, replies=1, seconds=600)
    await chat.ask("/say hi")
    await chat.set_bot(3, 1, 600)
    assert "rate" in await chat.ignored("/help")
    await chat.set_bot(3, 2, 600)

    async def listed():
        return [post.text for post in await chat.bots_posts()][1:]

    assert await until(listed) == [LIST]


async def test_a_channel_has_its_own_mode_and_ends_with_its_parent(bot, client):
    chat = await bot(MODEL, mode=1)
    channel = Chat(await client.create_room("news", parent=chat.room), chat.helper)
    await channel.room.add_bot(chat.address, 2)
    assert await channel.ask("Hi") == "You said: Hi"
    await chat.ignored("Hi")
    await chat.helper.stop()
    await channel.room.post("Again")
    await chat.room.remove(chat.address)
    await chat.restart()
    await client.send(chat.address, "Direct")
    await until(client.inbox)
    assert len(await channel.bots_posts()) == 1


async def test_without_a_mind_other_mail_stays_in_the_inbox(
    identity, bot, client, network, tmp_path
):
    chat = await bot()
    await client.send(chat.address, "Keep this")
    assert "no mind" in await chat.ignored("Hello")
    await chat.helper.stop()
    async with Agent("helper", network=network, home=tmp_path / "home") as agent:
        with agent.unread() as messages:
            assert [message.text for message in messages] == ["Keep this"]


async def test_a_command_waits_for_approval_and_holds_up_nobody(bot, alice, monkeypatch, runs):
    monkeypatch.setattr(tool_calls, "WAIT_SECONDS", 0.3)
    monkeypatch.setattr(tool_calls, "MAX_OPEN", 1)
    rule = f'policy = [{{ scope = "mark", action = "review", approvers = ["{alice.address}"] }}]'
    chat = await bot(rule)
    alice.trust(chat.address)
    asked = await chat.room.post("/mark")
    [review] = await until(alice.reviews)
    assert "(busy)" in await chat.ask("/say hi")
    assert runs() == 0
    await alice.approve(review)
    assert await chat.answers(asked, 2) == [
        "/mark is running, or waits for approval. The result will follow.",
        "/mark is done. Its output is:\nmarked",
    ]


@pytest.mark.parametrize("change", ["rate", "removal", "membership"])
async def test_a_result_that_cannot_be_posted_goes_by_direct_mail(bot, client, pipe, change):
    chat = await bot(MODEL)
    await chat.ask("/help")
    await chat.room.post("/wait")
    with await pipe() as writing:
        await (chat.set_bot(2, 1, 600) if change == "rate" else chat.room.remove(chat.address))
        if change == "membership":
            await chat.room.add(chat.address)
        writing.write("late")
    [mail] = await until(client.inbox)
    assert mail.text == "[notice] /wait is done. Its output is:\nlate"
    assert len(await chat.bots_posts()) == 1


async def test_a_task_does_not_start_unless_its_answer_can_be_paid_for(bot, runs):
    chat = await bot('contact_budget = "0.0105 ALGO"')
    await chat.ask("/mark")
    assert "contact_budget" in await chat.ignored("/mark")
    assert runs() == 1


async def test_a_stop_keeps_the_posts_that_wait(bot, pipe, runs):
    chat = await bot(MODEL)
    running, waiting = await chat.room.post("/wait"), await chat.room.post("/mark")
    with await pipe() as writing:
        stopping = asyncio.create_task(chat.helper.stop())
        await chat.helper.until("stopping")
        writing.write("finished")
    await stopping
    assert [(post.reply_to, post.text[-8:]) for post in await chat.bots_posts()] == [
        (running, "finished")
    ]
    await chat.restart()
    assert (await chat.answers(waiting), runs()) == (["/mark is done. Its output is:\nmarked"], 2)


async def test_a_command_that_a_stop_cuts_off_is_answered_at_once_and_only_once(
    bot, pipe, monkeypatch
):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    monkeypatch.setattr(server, "LAST_REPLIES_SECONDS", 60)
    chat = await bot()
    await chat.room.post("/wait")
    with await pipe():
        await chat.helper.stop()
    assert [post.text for post in await chat.bots_posts()] == [f"/wait {INTERRUPTED}"]
    await chat.restart()
    await chat.ask("/help")
    assert len(await chat.bots_posts()) == 2


async def test_a_restored_home_runs_no_command_that_may_have_run(
    identity, bot, pipe, runs, monkeypatch
):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    monkeypatch.setattr(server, "LAST_REPLIES_SECONDS", 0)
    chat = await bot()
    await chat.ask("/mark")
    asked = await chat.room.post("/wait")
    with await pipe():
        await chat.restart("restored")
    assert await chat.answers(asked) == [f"/wait {INTERRUPTED}"]
    assert (len(await chat.bots_posts()), runs()) == (2, 2)


async def test_a_killed_process_says_so_and_does_not_run_the_task_again(
    bot, folder, tmp_path, urls, pipe, runs
):
    chat = await bot(MODEL)
    await chat.helper.stop()
    options = ("--json", "--network", urls, "--home", tmp_path / "home")
    process = await spawn("algochat", "serve", folder / "agent.toml", *options)
    try:
        asked = await chat.room.post("/wait")
        async with asyncio.timeout(60):
            writing = await pipe()
    finally:
        process.kill()
        await process.communicate()
    writing.close()
    for _ in "12":
        await chat.restart()
        await chat.ask("/help")
    assert (await chat.answers(asked), runs()) == ([f"/wait {INTERRUPTED}"], 1)
