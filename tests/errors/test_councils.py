"""Each mistake or fault of a council, a mind or a served agent gives its code and class."""

import json
import subprocess
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from algochat import AlgoChatError, BadData, BadInput, TaskFailed
from algochat.cli import Exit
from council import (
    CommandMind,
    Council,
    Endpoint,
    FunctionMind,
    LocalSeat,
    ModelMind,
    RuleMind,
    Seat,
    Transcript,
)
from localnet import Localnet
from tests.support import cli, raises, spawn

AGREEABLE = FunctionMind(lambda view: "yes")


def council_of(chair, mind=AGREEABLE, **options):
    return Council(chair, [LocalSeat("only", mind)], name="test", rounds=0, **options)


@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("bad_mind", lambda: RuleMind("astrology")),
        ("bad_command", lambda: CommandMind("one string")),
        ("bad_model", lambda: ModelMind([])),
    ],
)
def test_a_bad_mind(code, mistake):
    with raises(BadInput, code):
        mistake()


async def test_models_without_their_extra():
    program = """
import sys
sys.modules["pydantic_ai"] = None
import algochat, council
try:
    council.ModelMind("test")
except algochat.BadInput as error:
    print(error.code)
"""
    code = (await cli("-c", program, program="python")).out.strip()
    assert code == "no_models"


async def test_a_model_that_refuses():
    async def refuse(request):
        return web.json_response({"error": {"message": "no"}}, status=401)

    app = web.Application()
    app.router.add_post("/{path:.*}", refuse)
    async with TestServer(app) as server:
        mind = ModelMind(Endpoint(name="openai:small", url=str(server.make_url("/v1"))))
        with raises(AlgoChatError, "model_failed"):
            await mind.check()


async def test_a_council_that_cannot_sit(alice):
    with raises(BadInput, "bad_council"):
        await Council(alice, [], name="test").decide("Ship?")
    with raises(BadInput, "over_cap"):
        await council_of(alice, max_fees="1 microALGO").decide("Ship?")
    with raises(BadInput, "no_run"):
        await council_of(alice).resume()


async def test_a_transcript_that_proves_nothing(network, alice):
    with raises(BadData, "bad_transcript"):
        Transcript.from_json("{}")
    transcript = await council_of(alice).decide("Ship?", options=["yes", "no"])
    async with Localnet(genesis=("dockernet-v1", alice.genesis_hash)) as empty:
        with raises(BadData, "not_on_chain"):
            await transcript.check_chain(empty)


async def test_a_seat_that_has_closed(alice, bob):
    bob.trust_root(alice.address)
    async with Seat(bob, AGREEABLE):
        pass
    with raises(TaskFailed, "seat_refused"):
        await Council(alice, [bob.address], name="test").decide("Ship?")
    assert bob.audit()[-1].code == "seat_closed"


async def test_a_note_that_git_cannot_store(network, alice, tmp_path, monkeypatch):
    def git(*arguments):
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *author, *arguments], text=True)

    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    Path("notes.txt").write_text("Words.\n")
    git("init", "--quiet")
    git("add", "notes.txt")
    git("commit", "--message", "Add notes")
    diff = git("show", "--format=")
    transcript = await council_of(alice).decide("Ship?", options=["yes", "no"], material=diff)
    Path("run.json").write_text(transcript.to_json())
    Path(".git/refs/notes").write_text("")  # a file where git needs a folder
    run = await cli("council", "attest", "run.json", "--offline", "--json")
    assert (run.status, run.json["error"]["code"]) == (Exit.USAGE, "git_failed")


NAGGING_MIND = """
import algochat

async def reply(conversation):
    try:
        for _ in range(100):
            await conversation.tools["tell_owner"](text="Look")
    except algochat.AlgoChatError as error:
        return error.code
"""


async def test_a_served_mind_that_writes_to_its_owner_too_often(network, alice, bob, tmp_path):
    (folder := tmp_path / "served").mkdir()
    (folder / "nagging.py").write_text(NAGGING_MIND)
    (folder / "agent.toml").write_text(
        'name = "helper"\nowner = "bob"\nfunction = "nagging.py:reply"'
    )
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    process = await spawn("algochat", "serve", folder / "agent.toml", "--network", urls, "--json")
    try:
        while (event := json.loads(await process.stdout.readline())).get("event") != "ready":
            assert "error" not in event, event
        alice.trust(event["address"])
        receipt = await alice.send(event["address"], "Go")
        code = (await alice.receive(20, reply_to=receipt.txid)).text
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()
    assert code == "notice_limit"
