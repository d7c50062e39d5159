"""Each mistake at the command line gives its code, and the exit status of its class."""

import json
import os
import pty
import sys
from pathlib import Path

import pytest

from algochat import Identity
from algochat.cli import Exit, main
from tests.support import Run, cli, eventually, spawn

STRANGER = Identity.from_seed(bytes(range(32))).address


def status_and_code(run):
    return run.status, run.json["error"]["code"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def offline(capsys):
    """Runs a command that needs no node in this process, which saves starting another."""
    return lambda line: Run(main([*line.split(), "--json"]), *capsys.readouterr())


@pytest.fixture
def online(relay, monkeypatch):
    """Runs the installed command on the test's network, in the home of the test's agents."""
    monkeypatch.setenv("ALGOCHAT_NETWORK", f"{relay.algod_url},{relay.indexer_url}")
    monkeypatch.setenv("ALGOCHAT_TOKEN", relay.token)
    return lambda line: cli(*line.split(), "--json")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("localnet run --ports 1,1,1", "bad_ports"),
        ("find \udcff", "bad_text"),
        ("serve broken.toml", "bad_config"),
        ("council run seatless.toml Ship?", "bad_config"),
    ],
)
def test_bad_input(offline, line, code):
    Path("broken.toml").write_text("name = ")
    Path("seatless.toml").write_text('name = "test"\n[[seat]]\nname = "empty"')
    assert status_and_code(offline(line)) == (Exit.USAGE, code)


def test_a_home_with_two_agents(offline):
    for name in ("alice", "bob"):
        assert offline(f"init {name} --offline").status == Exit.OK
    assert status_and_code(offline("whoami")) == (Exit.USAGE, "which_agent")


def test_mcp_without_its_extra(offline, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert status_and_code(offline("mcp")) == (Exit.USAGE, "no_mcp")


def test_attesting_without_a_commit_or_git(offline, monkeypatch):
    assert status_and_code(offline("council attest run.json")) == (Exit.USAGE, "no_commit")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert status_and_code(offline("council attest run.json")) == (Exit.USAGE, "no_git")


def test_a_localnet_whose_process_dies(offline, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", str(Path.cwd()))  # in which no Python can start
    assert status_and_code(offline("localnet start")) == (Exit.NETWORK, "localnet_failed")


def test_a_program_that_the_system_cannot_start(offline, monkeypatch):
    Path("git").write_text("not a program")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert status_and_code(offline("council attest run.json")) == (Exit.FAILED, "system_error")


@pytest.mark.parametrize(
    ("line", "status", "code"),
    [
        (f"card {STRANGER}", Exit.FAILED, "no_card"),
        (f"trust remove {STRANGER}", Exit.USAGE, "no_root"),
    ],
)
async def test_an_address_that_is_unknown(online, alice, line, status, code):
    assert status_and_code(await online(line)) == (status, code)


async def test_saving_a_text(online, alice, bob):
    receipt = await alice.send(bob.address, "only text")
    run = await online(f"save {receipt.txid} file --as alice")
    assert status_and_code(run) == (Exit.USAGE, "no_file")


async def test_leaving_a_room_of_ones_own(online, alice, bob):
    room = await alice.create_room([bob.address])
    run = await online(f"room leave {room.id} --as alice")
    assert status_and_code(run) == (Exit.USAGE, "own_room")


async def test_a_name_with_two_meanings(online, start, alice):
    assert (await online(f"contact add {STRANGER} bob")).status == Exit.OK
    await start("bob")
    run = await online("send bob hello --as alice")
    assert status_and_code(run) == (Exit.USAGE, "ambiguous_name")


async def test_a_person_who_says_no(alice):
    keyboard, terminal = pty.openpty()
    try:
        process = await spawn(
            "algochat", "identity", "export", "--json", stdin=terminal, stderr=terminal
        )
        os.write(keyboard, b"no\n")
        out, _ = await process.communicate()
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (process.returncode, json.loads(out)["error"]["code"]) == (Exit.USAGE, "declined")


async def test_a_command_that_is_terminated(online, relay, alice):
    process = await spawn("algochat", "wait", "--json")
    await eventually(lambda: relay.paths)
    process.terminate()
    out, _ = await process.communicate()
    assert (process.returncode, json.loads(out)["error"]["code"]) == (Exit.TERMINATED, "terminated")
