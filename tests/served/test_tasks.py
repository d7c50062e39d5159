"""Commands as tasks, asked for directly and by a model."""

import asyncio
import json
import os
import shutil

import pytest

from algochat import Refused, TaskFailed
from algochat.serve import server, tool_calls
from tests.minds.providers import Use
from tests.support import raises

TASKS = """
[tasks.read]
scope = "read:{path}"
arguments = { path = "path" }
command = ["grep", "-R", "-h", "", "{path}"]

[tasks.write]
scope = "edit:{path}"
arguments = { path = "path", text = "stdin" }
command = ["tee", "{path}"]
write = ["docs"]
check = ["grep", "-q", "good", "{path}"]

[tasks.say]
scope = "say"
arguments = { text = "text" }
command = ["printf", "%s|", "{text}", "--text={text}", "{{text}}"]
max_output_bytes = 100

[tasks.env]
scope = "say"
command = ["env"]
env = ["WANTED"]

[tasks.hang]
scope = "say"
command = ["sleep", "600"]
seconds = 0.05

[tasks.wait]
scope = "say"
command = ["cat", "pipe"]
"""


@pytest.fixture
def folder(folder):
    (folder / "docs").mkdir()
    return folder


@pytest.fixture
async def helper(served, alice, folder):
    (folder / "docs" / "a").write_text("public\n")
    os.mkfifo(folder / "pipe")
    return await served(f'[roots]\n{alice.address} = "all"\n{TASKS}')


@pytest.fixture
def ask(helper, alice):
    return lambda task, **arguments: alice.ask(helper.address, task, arguments)


async def refusal(asking):
    with pytest.raises(Refused) as caught:
        await asking
    return caught.value.code


async def test_a_command_runs_only_within_the_grant(helper, alice, carol, folder):
    grant = alice.grant(carol.address, ["edit:docs"])

    def write(path):
        return carol.ask(helper.address, "write", {"path": path, "text": "-good"}, grant=grant)

    assert await write("docs/b") == {"output": "-good", "cut": False, "checked": True}
    assert await refusal(write("other")) == "out_of_scope"
    assert ((folder / "docs/b").read_text(), (folder / "other").exists()) == ("-good", False)


async def test_a_task_is_not_done_until_it_and_its_check_have_passed(ask):
    with raises(TaskFailed, "check_failed", match="status 1"):
        await ask("write", path="docs/b", text="bad")
    with raises(TaskFailed, "command_failed", match="status 2: .*missing"):
        await ask("read", path="missing")
    with raises(TaskFailed, "timed_out", match=r"0\.05"):
        await ask("hang")


async def test_an_argument_stays_one_word_and_cannot_be_an_option(ask, folder):
    text = "a b; $(touch x) {text}"
    assert (await ask("say", text=text))["output"] == f"{text}|--text={text}|{{text}}|"
    for text in ("--help", " -x", "@options", "+q", "", "a\0b"):
        assert await refusal(ask("say", text=text)) == "bad_arguments"
    with raises(Refused, "bad_arguments", match="8000 characters"):
        await ask("say", text="x" * 8001)
    (folder / "--version").write_text("a file\n")
    assert (await ask("read", path="--version"))["output"] == "a file\n"


async def test_long_output_is_marked_as_cut(ask):
    done = await ask("say", text="é" * 500)
    assert (done["cut"], done["output"]) == (True, "é" * 46 + "|{text}|")


async def test_no_link_leads_outside_what_is_covered(ask, folder, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (folder / "docs/near").symlink_to("a")
    assert (await ask("read", path="docs"))["output"] == "public\npublic\n"
    (folder / "docs/file").symlink_to(tmp_path / "secret")
    (folder / "docs/up").symlink_to(tmp_path)
    (folder / "docs/dangling").symlink_to(tmp_path / "new")
    for path in ("docs/file", "docs/up/secret", "docs"):
        assert await refusal(ask("read", path=path)) == "symlink"
    assert await refusal(ask("write", path="docs/dangling", text="good")) == "symlink"
    for path in ("../secret", str(tmp_path / "secret")):
        assert await refusal(ask("read", path=path)) == "bad_scope"
    assert await refusal(ask("write", path="Agent.toml", text="good")) == "private_path"


async def test_a_command_does_not_inherit_the_agents_secrets(ask, monkeypatch):
    for name in ("ALGOCHAT_PASSPHRASE", "ANTHROPIC_API_KEY", "WANTED"):
        monkeypatch.setenv(name, "hunter2")
    lines = (await ask("env"))["output"].splitlines()
    assert [line for line in lines if "hunter2" in line] == ["WANTED=hunter2"]


async def test_a_grant_revoked_while_its_task_waits_its_turn_runs_nothing(
    helper, ask, alice, carol, folder
):
    first = asyncio.create_task(ask("wait"))
    with await asyncio.to_thread((folder / "pipe").open, "w"):
        grant, arguments = (
            alice.grant(carol.address, ["edit:docs"]),
            {"path": "docs/b", "text": "good"},
        )
        second = asyncio.create_task(carol.ask(helper.address, "write", arguments, grant=grant))
        await helper.until("queued")
        await alice.revoke(grant)
    await first
    assert (await refusal(second), (folder / "docs/b").exists()) == ("revoked", False)


async def test_stopping_lets_a_running_task_finish(helper, ask, folder):
    asking = asyncio.create_task(ask("wait"))
    with await asyncio.to_thread((folder / "pipe").open, "w") as pipe:
        stopping = asyncio.create_task(helper.stop())
        await helper.until("stopping")
        pipe.write("finished")
    await stopping
    assert (await asking)["output"] == "finished"


async def test_a_message_that_was_cut_off_does_not_run_its_task_twice(
    served, provider, alice, folder, monkeypatch
):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    os.mkfifo(folder / "pipe")
    text = f'model = "openai-chat:x"\ncontacts.a = "{alice.address}"\nroots.a = "all"\n{TASKS}'
    helper = await served(text)
    provider.script(Use("wait", {}))
    await alice.send(helper.address, "Wait")
    with await asyncio.to_thread((folder / "pipe").open, "w"):
        await helper.stop()
    await served(text)
    assert (await alice.receive(60)).text == "You said: Wait"
    assert provider.requests[-1].tools == ["recall", "remember", "forget"]


async def test_a_task_that_waits_for_approval_holds_up_no_conversation(
    served, provider, alice, carol, monkeypatch
):
    monkeypatch.setattr(tool_calls, "WAIT_SECONDS", 0)
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    helper = await served(f"""
        model = "openai-chat:scripted"
        contacts = {{ alice = "{alice.address}", carol = "{carol.address}" }}
        roots.carol = "say"
        policy = [{{ scope = "say", action = "review", approvers = ["alice"] }}]
        {TASKS}
    """)
    alice.trust(helper.address)
    provider.script(*[Use("say", {"text": "hi"}), "It will follow"] * 2)
    assert await helper.reply_to(carol, "Say hi") == "It will follow"
    async with asyncio.timeout(60):
        while not (reviews := await alice.reviews()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await alice.approve(reviews[0])
    assert (await carol.receive(60)).text.startswith('The task say is done: {"output": "hi|')
    await helper.reply_to(carol, "Again")
    await helper.stop()
    await served('rules = "tests"')
    assert "cut off" in (await carol.receive(60)).text


async def test_a_models_tool_call_needs_the_contacts_grant_and_the_policy(
    served, provider, alice, carol, folder
):
    helper = await served(f"""
        model = "openai-chat:scripted"
        contacts = {{ carol = "{carol.address}" }}
        roots = {{ {alice.address} = ["edit:*"] }}
        policy = [{{ scope = "edit:docs/locked", action = "block" }}]
        {TASKS}
    """)

    async def write(path):
        provider.script(Use("write", {"path": f"docs/{path}", "text": "good"}), "Tried")
        await helper.reply_to(carol, f"Write {path}")
        outcome = json.loads(provider.requests[-1].turns[-1][1])
        assert (folder / "docs" / path).exists() == ("result" in outcome)
        return outcome.get("error")

    assert "no grant" in await write("a")
    grant = alice.grant(carol.address, ["edit:docs/a", "edit:docs/b", "edit:docs/locked"])
    await carol.send_grant(grant, to=helper.address)
    assert await write("a") is None
    assert await write("c")
    assert "policy blocks" in await write("locked")
    await alice.revoke(grant)
    assert await write("b")


async def test_the_log_tells_how_each_job_of_this_run_ended(served, helper, ask, alice):
    def states(running):
        lines = [e.text for e in running.events if (e.event, e.address) == ("agent", alice.address)]
        return [
            line.removeprefix("Task read for ").removeprefix(f"{alice.address}: ") for line in lines
        ]

    await ask("read", path="docs/a")
    assert await refusal(ask("read", path="agent.toml")) == "private_path"
    await helper.stop()
    assert states(helper) == ["running", "done", "running", "refused (private_path)"]
    assert helper.events[-1].event == "stopped"
    again = await served(f'[roots]\n{alice.address} = "all"\n{TASKS}')
    await again.stop()
    assert not states(again)


async def test_a_restored_home_logs_no_old_job(served, helper, ask, alice, tmp_path):
    await ask("read", path="docs/a")
    await helper.stop()
    shutil.rmtree(tmp_path / "home/networks")
    again = await served(f'[roots]\n{alice.address} = "all"\n{TASKS}')
    await ask("say", text="new")
    await again.stop()
    assert [e.text.split()[1] for e in again.events if e.address == alice.address] == ["say"] * 2
