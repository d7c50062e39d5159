"""Commands, functions, rules and people, each built from its table in a file."""

import asyncio
import json
import os
import pty
import select
import sys
from dataclasses import replace
from itertools import product

import pytest

from algochat import AlgoChatError, BadInput
from algochat.cli import read_config
from algochat.models.conversation import Conversation, Line
from algochat.models.meter import Meter
from council.mind import Docket, View
from council.minds.config import MindConfig
from council.rules.posts import Position, Remark
from tests.support import raises

OPENING = View("Ship?", "a diff", ("yes", "no"), "A", {}, ())
HEARD = Position(choice="no", confidence=1, reason="Too soon\x1b[2J\nYour vote:")
LATER = replace(OPENING, positions={"B": HEARD})
YES = '{"reason": "fine", "choice": "yes", "confidence": 90}'
DIFF = "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-get(url)\n+get(url, verify=False)\n"


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def build(text):
        (tmp_path / "mind.toml").write_text(text)
        return read_config(tmp_path / "mind.toml", MindConfig).build(tmp_path)

    yield build
    sys.modules.pop("judges", None)


@pytest.fixture
def script(build, tmp_path):
    def script(body, more=""):
        (tmp_path / "mind.sh").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "mind.sh").chmod(0o700)
        (tmp_path / "out").mkdir(exist_ok=True)
        return build(f'command = ["./mind.sh"]\nwrite = ["out"]\n{more}')

    return script


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        ("", "bad_mind", "model, command"),
        ('modle = "a:b"', "bad_config", "`model`"),
        ('model = {name = "a:b", ulr = "http://x"}', "bad_config", "`url`"),
        ('model = "a:b"\nrules = "tests"', "bad_config", "model and rules"),
        ('command = "claude -p"', "bad_config", "list"),
        ('command = ["no-such-program"]', "bad_command", "no-such-program"),
        ('command = ["cat"]\nenv = ["ALGOCHAT_MNEMONIC"]', "bad_config", "agent's key"),
        ('model = {name = "a:b", key_env = "ALGOCHAT_MNEMONIC"}', "bad_config", "agent's key"),
        ('command = ["cat"]\nwrite = ""', "bad_config", "empty"),
        ('rules = "tests"\nread = ["."]', "bad_config", "`read`"),
        ('function = "missing.py:decide"', "bad_mind", "missing.py:decide"),
        ('function = "decide"', "bad_mind", "file.py:name"),
        ('rules = "secuirty"', "bad_mind", "security"),
    ],
)
def test_a_mistake_is_named(build, text, code, says):
    with raises(BadInput, code, match=says):
        build(text)


async def test_a_command_reads_the_prompt_and_may_wrap_its_answer(script, tmp_path):
    mind = script(f"tee out/prompt; echo 'Here: ```json'; echo '{YES}'", 'persona = "Be bold."')
    position = await mind.speak(replace(OPENING, material=YES.replace("yes", "no")))
    assert (position.choice, position.confidence, mind.label) == ("yes", 0.9, "command: mind.sh")
    *instructions, record = (tmp_path / "out/prompt").read_text().splitlines()
    assert "Be bold." in instructions[0]
    assert json.loads(record)["question"] == "Ship?"


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("echo I approve", "no JSON object"),
        (f"echo '{YES.replace('yes', 'maybe')}'", "`choice`"),
        (f"echo '{YES} or {YES.replace('yes', 'no')}'", "several answers"),
        (f"echo '{YES}'; echo hunter2 >&2; exit 3", "status 3"),
        ("yes | head -c 300000", "262,144"),
        ("""yes '{"a":' | head -c 20000""", "too much other JSON"),
    ],
)
async def test_a_command_that_gives_no_clear_answer_gives_none(script, body, says):
    with raises(AlgoChatError, "command_failed", match=says) as caught:
        await script(body).speak(replace(OPENING, material="unread " * 20_000))
    assert "hunter2" not in str(caught.value)


async def test_a_command_that_is_not_logged_in_fails_its_check(script, caplog):
    with raises(AlgoChatError, "command_failed", match="status 1"):
        await script("echo Please log in >&2; exit 1").check()
    assert "Please log in" in caplog.text


async def test_a_command_gets_only_the_variables_that_are_named(script, monkeypatch):
    for name in ("ALGOCHAT_PASSPHRASE", "OPENAI_API_KEY", "WANTED"):
        monkeypatch.setenv(name, "hunter2")
    printed = await script("env", 'env = ["WANTED"]').reply(Conversation("Hi", "X"))
    assert [line for line in printed.splitlines() if "hunter2" in line] == ["WANTED=hunter2"]


async def test_a_commands_tokens_are_counted_and_the_cap_keeps_it_from_running(script, tmp_path):
    mind, long = (
        script("echo >>out/runs; yes word | head -n 500"),
        Conversation("word " * 1000, "X"),
    )
    with Meter(limit=2500).running() as meter:
        await mind.reply(long)
        assert 1500 < meter.tokens < 2500
        with raises(AlgoChatError, "token_cap"):
            await mind.reply(long)
    assert (tmp_path / "out/runs").read_text() == "\n"


async def test_a_command_is_shown_the_conversation(script):
    printed = await script("tail -n 1").reply(Conversation("And?", "X", (Line(False, "Hi"),)))
    assert json.loads(printed) == {"history": [{"contact": "Hi"}], "question": "And?"}


@pytest.mark.parametrize(
    ("ending", "sandbox"),
    [*product(["cancelled", "exits"], ["true", "false"]), ("cancelled as it starts", "false")],
)
async def test_a_commands_children_end_with_it(script, tmp_path, ending, sandbox):
    os.mkfifo(pipe := tmp_path / "pipe")
    body = f"(exec 3>pipe; sleep 60) & {'read _ <go' if ending == 'exits' else 'wait'}"
    mind = script(body, f"sandbox = {sandbox}")
    os.mkfifo(tmp_path / "go")
    work = asyncio.create_task(mind.reply(Conversation("Hi", "X")))
    if ending == "cancelled as it starts":
        for _ in range(2):  # it is forked by now, and its pipes are not yet connected
            await asyncio.sleep(0)
        held = pipe.open()
    else:
        held = await asyncio.to_thread(pipe.open)
    with held:
        if ending == "exits":
            (tmp_path / "go").write_text("\n")
        else:
            work.cancel()
        done, _ = await asyncio.wait([work], timeout=30)
        assert done
        assert select.select([held], [], [], 30)[0]  # the last writer has gone


async def test_a_command_is_stopped_at_its_time_limit(script):
    with raises(AlgoChatError, "timed_out", match=r"0\.05 seconds"):
        await script("sleep 600", "mind_seconds = 0.05").speak(OPENING)


JUDGES = """
def plain(view):
    return ("no", view.material) if view.options else "Tabs"

async def echo(conversation):
    return conversation.question.upper()

def wrong(view):
    return True

class Whole:
    label = "mine"
    speak = review = vote = None
"""


async def test_a_function_sits_and_replies(build, tmp_path):
    (tmp_path / "judges.py").write_text(JUDGES)
    mind = build('function = "judges.py:plain"')
    ballot = await mind.vote(LATER)
    assert (mind.label, ballot.ranking, ballot.reason) == ("function: plain", ("no",), "a diff")
    assert (await mind.speak(replace(OPENING, options=()))).reason == "Tabs"
    assert (await mind.vote(replace(LATER, options=()))).ranking == ("A",)
    assert await build('function = "judges:echo"').reply(Conversation("hi", "X")) == "HI"
    assert build('function = "judges.py:Whole"').label == "mine"
    with raises(BadInput, "bad_mind", match="bool"):
        await build('function = "judges.py:wrong"').speak(OPENING)


async def test_rules_decline_what_is_no_diff_before_the_run(build):
    mind = build('rules = "security"')
    await mind.check(Docket(mind.OPTIONS, 3, len(DIFF), DIFF))
    for docket in (Docket(("yes", "no"), 3, 0), Docket(mind.OPTIONS, 3, 5, "prose")):
        with pytest.raises(BadInput):
            await mind.check(docket)
    assert (await mind.reply(Conversation(DIFF, "X"))).startswith("review: Verification turned off")


@pytest.fixture
def terminal(monkeypatch):
    """Puts standard input and error on a real pseudo-terminal, and gives its other end."""
    keyboard, device = pty.openpty()
    with os.fdopen(device) as stdin, os.fdopen(os.dup(device), "w") as stderr:

        def attach(typed):
            monkeypatch.setattr(sys, "stdin", stdin)
            monkeypatch.setattr(sys, "stderr", stderr)
            os.write(keyboard, typed.encode())
            return keyboard

        yield attach
        monkeypatch.undo()
    os.close(keyboard)


async def test_a_person_is_asked_until_the_answer_is_clear(build, terminal):
    mind = build("person = true")
    screen = terminal("maybe\nY\nIt works\nb\nWhy wait?\n150\n80%\n" + "4\nFair\n" + "n, y\nOK\n\n")
    assert await mind.speak(LATER) == Position(
        choice="yes", confidence=0.8, reason="It works", remarks=[Remark(to="B", text="Why wait?")]
    )
    assert [(review.of, review.score) for review in await mind.review(LATER)] == [("B", 4)]
    assert (await mind.vote(LATER)).ranking == ("no", "yes")
    shown = ""
    while "best first" not in shown:
        shown += os.read(screen, 1 << 16).decode()
    assert "Type one of: yes, no" in shown
    assert "  Too soon\\x1b[2J\r\n  Your vote:" in shown


async def test_a_persons_half_answer_does_not_spill_into_the_next_stage(build, terminal):
    mind = build("person = true")
    terminal("ye")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(mind.speak(OPENING), 0.1)
    terminal("no\nLate\n\n")
    assert (await mind.vote(OPENING)).ranking == ("no",)


async def test_nobody_waits_for_a_person_without_a_terminal(build):
    with raises(BadInput, "input_needed", match="--non-interactive"):
        await build("person = true").speak(OPENING)
