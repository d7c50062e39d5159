import asyncio
import os
from pkgutil import iter_modules

import pytest

from algochat import Identity
from algochat.cli import catalog, commands
from algochat.cli.help import MODULES, page
from localnet import Localnet
from tests.cli.shell import piped
from tests.support import cli, funded, pay, spawn


def assert_one_line(run, status, says):
    assert (run.status, run.out, run.err.count("\n")) == (status, "", 1)
    assert says in run.err


async def test_two_agents_talk_through_a_localnet_in_another_process(monkeypatch):
    server = await spawn("algochat", "localnet", "run", "--free-ports")
    try:
        monkeypatch.setenv(
            "ALGOCHAT_NETWORK", (await server.stderr.readline()).decode().split()[-1]
        )
        _, bob = await asyncio.gather(
            piped("init", "alice"), piped("--json", "init", "bob", "--skill", "review")
        )
        found = await piped("find", "--skill", "review", "--as", "alice", "--json")
        assert [agent["address"] for agent in found.json["agents"]] == [bob.json["address"]]
        await piped("send", "--as", "alice", "bob", "--", "--json \x1b[2J [red]hi\nalice to bob")
        shown = (await piped("inbox", "--as", "bob")).out.splitlines()
        assert shown[0].startswith("alice to bob")
        assert shown[1:] == ["  --json \\x1b[2J [red]hi", "  alice to bob"]
        assert (await piped("inbox", "--as", "bob")).out == "No messages.\n"
        assert len((await piped("history", "--as", "bob", "--json")).json["messages"]) == 1
    finally:
        server.terminate()
        await server.communicate()
    assert server.returncode == 0


@pytest.mark.usefixtures("here")
async def test_a_stranger_is_withheld_until_added_and_junk_is_one_line(network, start):
    alice = await start("alice", identity=Identity.generate())
    me = (await piped("init", "bob", "--json")).json["address"]
    await pay(network, await funded(network), me, b"\x01\x01junk")
    await alice.send(me, "hello")
    run = await piped("inbox")
    assert (run.status, run.err.count("\n")) == (0, 1)
    assert "hello" not in run.out
    assert f"algochat contact add {alice.address}" in run.out
    await piped("contact", "add", alice.address, "al")
    [message] = (await piped("inbox", "--json")).json["messages"]
    assert (message["text"], message["sender_name"]) == ("hello", "al")
    assert (await piped("contact", "list")).out.split() == [alice.address, "al"]


@pytest.mark.usefixtures("here")
async def test_a_phrase_is_imported_only_under_a_passphrase(monkeypatch):
    identity = Identity.generate()
    phrase = identity.mnemonic()
    assert_one_line(
        await piped("init", "me", "--phrase-file", "-", stdin=phrase), 2, "ALGOCHAT_PASSPHRASE"
    )
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    await piped("init", "me", "--phrase-file", "-", stdin=phrase)
    monkeypatch.delenv("ALGOCHAT_PASSPHRASE")
    assert (await piped("whoami")).out == f"me {identity.address}\n"
    assert (await piped("fund", "5 ALGO", "--json")).json["balance_microalgos"] > 1_004_000_000


@pytest.mark.usefixtures("here")
async def test_bad_input_gets_one_line_with_the_fix(network):
    words = Identity.generate().mnemonic().split()
    async with Localnet() as gone:
        pass
    await piped("init", "alice")
    for arguments, stdin, status, says in [
        (["init", "x", "--phrase-file", "-"], " ".join(words[:24]), 2, "24 words"),
        (["init", "x", "--phrase-file", " ".join(words)], "", 2, "Cannot read the phrase file"),
        (["init", "x", *words], "", 2, "more arguments"),
        ([" ".join(words)], "", 2, "Unknown command"),
        (["fund", "99999999999999999 ALGO"], "", 2, "supply"),
        (["send", "A" * 58, "hi"], "", 2, "checksum"),
        (["send", " ".join(words), "hi"], "", 2, "58 characters"),
        (["send", Identity.generate().address, "hi"], "", 1, "published no key"),
        (
            ["inbox", "--network", f"{gone.algod_url},{gone.indexer_url}"],
            "",
            4,
            "cannot be reached",
        ),
        (["inbox", "--as", "nobody"], "", 2, "algochat init nobody"),
        (
            ["init", "poor", "--network", f"{network.algod_url},{network.indexer_url}"],
            "",
            3,
            "holds 0 ALGO",
        ),
    ]:
        run = await piped(*arguments, stdin=stdin)
        assert_one_line(run, status, says)
        assert " ".join(words[2:5]) not in run.err


async def test_errors_are_json_too():
    for arguments, code in [(["whoami"], "no_agent"), (["sned"], "usage")]:
        run = await piped(*arguments, "--json")
        assert (run.status, run.err, list(run.json)) == (2, "", ["schema_version", "error"])
        assert run.json["error"]["code"] == code
        assert run.json["error"]["fix"]


@pytest.mark.parametrize(
    ("arguments", "shows", "also_unused"),
    [
        (["--help"], "demo", {"cyclopts", "rich"}),
        (["send", "--help"], "--reply-to", {"council"}),
        (["council", "--help"], "verify", set()),  # this loads every declaration
        (["serve", "--help"], "--check", set()),
        (["sned", "--json"], '"usage"', set()),
    ],
)
async def test_help_loads_no_network_cryptography_or_model_code(arguments, shows, also_unused):
    script = f"from algochat.cli import main; main({arguments})"
    run = await cli(
        "-c", f"{script}; import sys; sys.exit(' '.join(sys.modules))", program="python"
    )
    loaded = set(run.err.split())
    heavy = {"aiohttp", "algosdk", "cryptography", "keyring", "localnet", "mcp", "nacl"}
    heavy |= {"pydantic", "pydantic_ai", "sqlite3", "ssl"}
    assert shows in run.out
    assert "algochat.cli" in loaded
    assert not (heavy | also_unused) & loaded


def test_the_first_page_of_help_lists_every_command_and_knows_its_module():
    listed = {line.split()[0] for line in page().splitlines() if line.startswith("  ")}
    assert listed == {op.command.split()[0] for op in catalog.operations()}
    assert set(MODULES.values()) == {module.name for module in iter_modules(commands.__path__)}
    for operation in catalog.operations():
        words = operation.command.split()
        needed = catalog.needed_for([*words, "--an-option"])
        assert operation in needed
        # `audit` is a group's default, and other packages add to `cost`.
        if words[0] in MODULES and words[0] != "cost" and operation.command != "audit":
            assert needed == [operation]


async def test_another_package_adds_commands_through_an_entry_point(tmp_path, monkeypatch):
    (metadata := tmp_path / "extra-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[algochat.commands]\nextra = extra:OPERATIONS\n")
    (tmp_path / "extra.py").write_text(
        "from algochat.cli import Common, Operation\n"
        "async def crash(*, context: Common): raise KeyError('hunter2')\n"
        "OPERATIONS = (Operation('crash', crash),)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "\n  crash\n" in (await cli("--help")).out
    run = await cli("crash", "--json")
    assert (run.status, run.err, run.json["error"]["code"]) == (1, "", "internal_error")
    assert "hunter2" not in run.out


@pytest.mark.usefixtures("here")
async def test_mail_that_cannot_be_printed_is_still_new(start, monkeypatch):
    alice = await start("alice", identity=Identity.generate())
    await piped(
        "contact", "add", alice.address, "--as", (await piped("init", "bob", "--json")).json["name"]
    )
    await alice.send((await piped("whoami", "--json")).json["address"], "こんにちは")
    reader, writer = os.pipe()
    os.close(reader)
    process = await spawn("algochat", "inbox", "--json", stdout=writer)
    os.close(writer)
    _, complaint = await process.communicate()
    assert (process.returncode, complaint) == (1, b"")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "\\u3053" in (await cli("inbox")).out


async def test_a_network_is_chosen_by_urls_and_token_or_by_algokits_variables(network):
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    assert (await piped("init", "me", "--network", f"{urls},token={network.token}")).status == 0
    wrong = await piped("inbox", "--network", urls, "--json", ALGOCHAT_TOKEN="hunter2")
    assert (wrong.status, wrong.code, "hunter2" in wrong.out) == (4, "bad_token", False)
    algokit = {"ALGOD_SERVER": network.algod_url, "ALGOD_TOKEN": network.token}
    algokit |= {"INDEXER_SERVER": network.indexer_url, "INDEXER_TOKEN": network.token}
    assert (await piped("card", "--json", **algokit)).json["name"] == "me"
