"""What agent.toml declares, and the command as a process."""

import json
import os
from pathlib import Path

import pytest

from algochat import Agent, AlgoChatError, BadInput, Identity, Refused
from algochat.cli import Context
from algochat.serve import server
from algochat.serve.command import serve
from algochat.serve.doctor import check_models
from algochat.serve.log import Reporter
from algochat.serve.server import Server
from council import Council, RuleMind
from tests.cli.shell import Piped, piped
from tests.minds.providers import Fail
from tests.support import raises, spawn

ROOT = Path(__file__).parents[2]
ADDRESS = Identity.from_seed(bytes(32)).address
RULES = 'rules = "security"\n'
TASK = '[tasks.t]\nscope = "t"\narguments = { x = "text" }\n'
LS = '[tasks.t]\ncommand = ["ls"]\n'
DIFF = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-get(url)\n+get(url, verify=False)\n"
MISTAKES = {  # by code: a file, and what the error must name
    "bad_config": [
        ("", "nothing to do"),
        (f'{RULES}ownr = "a"', "Change it to `owner`"),
        (f'{RULES}policy = [{{ scope = "t", action = "review" }}]', "approvers"),
        ('[tasks.t]\ncommand = ["ls"]', "`tasks.t`: Nothing says who may ask"),
        ('[tasks.t]\nscope = "t"', "Nothing says what.*command, function"),
        (f'{TASK}comand = ["ls"]', "Change it to `command`"),
        (f'{LS}function = "a:b"', "different tasks"),
        (f'{TASK}function = "a:b"', "Only a task with `command` has `arguments`"),
        (f'{LS}scope = "t"\nprice = "1 ALGO"', "`public = true` in place of `scope`"),
        (f'{LS}scope = "t"\npublic = true', "`scope` and `public` each say"),
        (f'{LS}public = true\nprice = "1"', "`tasks.t.price`.*ALGO"),
        (f'{LS}public = true\nprice = "1 ALGO"\nin_rooms = "shared"', "a post cannot pay"),
        ('[tasks.recall]\ncommand = ["ls"]\nscope = "t"', "cannot be a task's"),
        (TASK.replace("text", "string") + 'command = ["ls"]', 'such as "text"'),
        (f'{TASK}command = "ls {{x}}"', "Give a list"),
        (f'{TASK}command = ["no-such-program"]', "no program"),
        (f'{TASK}command = ["ls", "{{y}}"]', "not one of the `arguments`"),
        (f'{TASK}command = ["{{x}}"]', "choose the program"),
        (f'{TASK}command = ["ls", "--{{x}}"]', "choose an option"),
        (f'{TASK}command = ["env", "bash", "-lc", "echo {{x}}"]', "run as code"),
        (f'{TASK}command = ["ls"]\ncheck = ["sh", "-c", "-u", "test {{x}}"]', "run as code"),
    ],
    "bad_task": [
        ('[tasks.t]\nscope = "t"\nfunction = "none.py:f"', "`tasks.t`: Cannot load"),
        ('[tasks.t]\nscope = "t"\nfunction = "json:dumps"', "`tasks.t`.*cannot be checked"),
    ],
    "bad_amount": [(f'{RULES}budget = "2"', "`budget`.*ALGO")],
    "bad_name": [(f'{RULES}name = "my agent"', "`name`")],
    "bad_skill": [(f'{RULES}skills = [""]', "`skills`")],
    "bad_mind": [('rules = "style"', "`rules`.*security")],
    "bad_scope": [
        (f'{RULES}roots.{ADDRESS} = "*"', '`roots`.*Write "all"'),
        (f"{RULES}roots.{ADDRESS} = []", "`roots`.*no scope"),
        (f'{RULES}roots.{ADDRESS} = ["all", "edit"]', '`roots`.*"all"'),
        ('[tasks.t]\ncommand = ["ls"]\nscope = "t:{y}"', "`tasks.t`.*not an argument"),
    ],
    "bad_address": [
        (f'{RULES}owner = "alise"\ncontacts.alice = "{ADDRESS}"', "`owner`.*Change it to `alice`"),
        (f'{RULES}contacts.bob = "{ADDRESS[:-1]}"', "`contacts.bob`.*58 characters"),
    ],
    "bad_file": [
        (f'{RULES}contacts.bob = {{ address = "{ADDRESS}", psk_file = "no" }}', "psk_file")
    ],
}


@pytest.mark.parametrize(
    ("code", "text", "says"), [(code, *case) for code, cases in MISTAKES.items() for case in cases]
)
def test_a_mistake_names_the_file_and_needs_no_node(folder, code, text, says):
    (folder / "agent.toml").write_text(text)
    with raises(BadInput, code, match=rf"agent\.toml: .*{says}"):
        Server(folder / "agent.toml", Context(), Reporter(print))


async def test_what_leaves_the_file_stops_counting(served, alice, carol, tmp_path, urls):
    task = '[tasks.t]\nscope = "t"\ncommand = ["true"]'
    helper = await served(f'contacts.alice = "{alice.address}"\nroots.alice = "all"\n{task}')
    await alice.ask(helper.address, "t")
    await helper.stop()
    stored = Agent("helper", home=tmp_path / "home", network=urls)
    async with stored.offline():
        stored.trust(carol.address, "carol")
    helper = await served(f'contacts.alice = "{alice.address}"\n{task}')
    with raises(Refused, "no_grant"):
        await alice.ask(helper.address, "t")
    await helper.stop()
    await (await served(f'contacts.alice = "{ADDRESS}"\n{task}')).stop()
    async with stored.offline():
        assert stored.contacts() == {ADDRESS: "alice", carol.address: "carol"}


async def test_an_agent_that_joins_the_home_later_is_answered(served, start, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "HOME_SECONDS", 0.01)
    helper = await served(RULES)
    late = await start("late", home=tmp_path / "home")
    assert (await helper.reply_to(late, DIFF)).startswith("review:")


async def test_a_refusal_that_a_function_lets_out_goes_to_the_contact(served, folder, alice):
    (folder / "mind.py").write_text('async def reply(talk): await talk.tools["t"]()')
    task = '[tasks.t]\nscope = "t"\ncommand = ["true"]'
    helper = await served(f'function = "mind.py:reply"\ncontacts.a = "{alice.address}"\n{task}')
    assert "[notice] The caller has no grant" in await helper.reply_to(alice, "Do it")
    assert "failed" not in [event.event for event in helper.events]


async def test_a_damaged_key_file_beside_its_own_loses_no_message(served, alice, tmp_path):
    helper = await served(f'{RULES}owner = "{alice.address}"')
    (tmp_path / "home/identities/copying.json").write_text("{")
    assert (await helper.reply_to(alice, DIFF)).startswith("review:")


@pytest.mark.parametrize("name", ["", 'name = "ada"'])
async def test_a_mind_is_never_given_a_persons_key(folder, urls, name):
    await piped("init", "ada", "--person", "--unattended", "--offline")
    (file := folder / "agent.toml").write_text(RULES + name)
    assert (await piped("serve", file, "--json", "--network", urls)).code == "person_key"


async def test_a_pre_shared_key_comes_from_its_file(served, alice, folder):
    await (helper := await served(RULES)).stop()
    (folder / "alice.psk").write_text(f"{alice.create_psk(helper.address).uri}\n")
    await served(f'{RULES}contacts.a = {{ address = "{alice.address}", psk_file = "alice.psk" }}')
    await alice.send(helper.address, DIFF)
    reply = await alice.receive(60)
    assert (reply.mode, reply.text[:7]) == ("psk", "review:")


async def test_a_process_sits_on_a_council_and_stops_on_sigterm(folder, urls, alice, carol):
    file = folder / "agent.toml"
    file.write_text(f'name = "sec"\n{RULES}roots.{alice.address} = "council:*"')
    serving = Piped("serve", file, "--json", "--network", urls)
    try:
        await serving.expect('"ready"')
        address = json.loads(serving.shown().splitlines()[-1])["address"]
        grant = alice.grant(carol.address, ["council:test"])
        council = Council(carol, [address], name="test", grant=grant, rounds=0)
        transcript = await council.decide("Merge?", options=RuleMind.OPTIONS, material=DIFF)
    finally:
        serving.process.terminate()
        run = await serving.end()
    last = json.loads(run.out.splitlines()[-1])["event"]
    assert (transcript.outcome.verdict, run.status, run.err, last) == ("review", 0, "", "stopped")


async def test_a_function_that_hangs_holds_up_no_contact_and_no_exit(folder, urls, alice):
    (folder / "stuck.py").write_text("import time\ndef reply(_): time.sleep(3600)")
    (file := folder / "agent.toml").write_text(
        f'name = "a"\nfunction = "stuck.py:reply"\nmind_seconds = 0.05\nowner = "{alice.address}"'
    )
    serving = Piped("serve", file, "--json", "--network", urls)
    try:
        await serving.expect('"ready"')
        await alice.send(json.loads(serving.shown().splitlines()[-1])["address"], "Hello")
        assert "no answer in 0.05 seconds" in (await alice.receive(60)).text
    finally:
        serving.process.terminate()
        assert (await serving.end()).status == 0


async def test_a_wrong_key_is_found_before_the_agent_starts(served, provider, tmp_path):
    provider.script(Fail(401))
    with raises(AlgoChatError, "model_failed", match="API key"):
        await served('model = "openai-chat:scripted"')
    assert not list(tmp_path.glob("home/**/helper*"))


async def test_the_example_file_is_in_order(provider, urls, monkeypatch):
    assert (await piped("init", "ada", "--network", urls)).status == 0
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{provider.url}/v1")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    events = serve(ROOT / "examples/served/agent.toml", check=True, context=Context())
    assert [event.event async for event in events][-1] == "checked"


async def test_the_manuals_replying_agent_replies(provider, urls, alice, monkeypatch):
    example = ROOT / "examples/served/reply.py"
    assert example.read_text() in (ROOT / "docs/served-agent.md").read_text()
    assert len(example.read_text().splitlines()) <= 15
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
    async with Agent("helper") as helper:
        helper.trust(alice.address)
    await alice.send(helper.address, "Hello")
    process = await spawn("python", example)
    try:
        assert (await alice.receive(60)).text == "You said: Hello"
    finally:
        process.terminate()
        await process.communicate()


@pytest.mark.parametrize(("key", "status"), [("", "skip"), ("sk-1", "ok"), ('"sk-1" ', "fail")])
async def test_doctor_looks_at_the_providers_keys(monkeypatch, key, status):
    monkeypatch.setattr(os, "environ", {"OPENAI_API_KEY": key})
    [check] = await check_models(Context())
    assert (check.status, "sk-1" in str(check)) == (status, False)
