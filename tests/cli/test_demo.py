import json
from pathlib import Path

import pytest

from algochat import Agent, Identity, Network, Refused
from council.demo.worker import add_tasks
from localnet import Localnet
from tests.cli.shell import piped
from tests.support import MAINNET, TESTNET, cli, funded, on_chain, raises

LEAK = "gh" + "p_" + "k3Zq8Xw1Rt5Yb7Nm2Vc9Lp4Hd6Fj0GsA1eUo"


def diff(path, line):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1,2 @@\n first\n+{line}\n"


async def test_the_demo_tells_its_whole_story_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", "the user's own settings are not read")
    run = await cli("demo")
    assert (run.status, run.err) == (0, "")
    position = 0
    for words in (
        "rule-based",
        "Sealed openings",
        "Discussion 1",
        "Ballots",
        "done",
        "push:main refused",
        "Verdict: review",
        "tests wanted proceed",
        "outsider",
        "MainNet",
    ):
        position = run.out.index(words, position)
    assert not Path.home().exists()


async def test_json_and_a_transcript_that_verifies(tmp_path):
    file = tmp_path / "run.json"
    result = (await piped("demo", "--json", "--transcript", file)).json
    assert next(iter(result)) == "schema_version"
    assert (result["verdict"], [vote["seat"] for vote in result["dissent"]]) == (
        "review",
        ["tests"],
    )
    assert [refusal["needed"] for refusal in result["refused"]] == [["push:main"]]
    assert result["tasks_run"] == ["write_report"]
    assert file.stat().st_mode & 0o077 == 0

    assert (await piped("council", "verify", file, "--json")).json["outcome"] == result["outcome"]
    transcript = json.loads(file.read_text())
    transcript["verdict"] = "proceed"
    run = await piped("council", "verify", "-", "--json", stdin=json.dumps(transcript))
    assert (run.status, run.code) == (1, "bad_transcript")


@pytest.mark.parametrize(
    "options", [{}, {"consensus": "v41", "block_time": 0.1, "faults": "indexer-lag-rounds=20"}]
)
async def test_it_runs_on_a_used_network_and_reports_what_the_ledger_charged(options, tmp_path):
    file = tmp_path / "run.json"
    async with (
        Localnet(**options) as net,
        Agent("other", network=net, identity=Identity.generate(), skills=["review"]) as other,
    ):
        named = ("--network", Network.of(net).as_text(), "--json")
        before = net.round
        result = (await piped("demo", "--transcript", file, *named)).json
        assert (await piped("council", "verify", file, *named)).json["checked_on_chain"]
        assert await other.find(skill="review") == []
        assert await other.requests() == []
        net.faults = None
        ledger = await on_chain(net, min_round=before + 1)
    ledger = [txn for txn in ledger if not txn["payment-transaction"]["amount"]]
    assert (result["transactions"], result["fees_microalgos"], result["own_localnet"]) == (
        len(ledger),
        sum(txn["fee"] for txn in ledger),
        False,
    )
    notes = {txn["id"]: txn["note"] for txn in ledger}
    assert notes[result["raw_note"]["txid"]].hex() == result["raw_note"]["hex"]
    assert not any(b"session.py" in note for note in notes.values())
    assert not Path.home().exists()


async def test_a_network_in_the_environment_is_left_alone():
    async with Localnet() as net:
        run = await piped("demo", "--json", ALGOCHAT_NETWORK=Network.of(net).as_text())
        assert (run.json["own_localnet"], net.transactions) == (True, 0)


@pytest.mark.parametrize(
    ("options", "has_kmd"),
    [
        ({"genesis": MAINNET}, True),
        ({"genesis": TESTNET}, True),
        ({"real_money": True}, True),
        ({}, False),
    ],
    ids=["mainnet", "testnet", "rehearsal", "no-kmd"],
)
async def test_it_spends_only_a_localnets_free_money(options, has_kmd):
    async with Localnet(**options) as net:
        user = await funded(net)
        network = Network(
            net.algod_url, net.indexer_url, net.token, net.kmd_url if has_kmd else None
        )
        named = ("--network", network.as_text(), "--json")
        run = await piped("demo", *named, ALGOCHAT_MNEMONIC=user.mnemonic())
        assert (run.status, run.code, net.transactions) == (2, "no_dispenser", 1)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [(diff("README.md", "More words."), "proceed"), (diff("app.py", f'TOKEN = "{LEAK}"'), "block")],
    ids=["docs", "leak"],
)
async def test_the_verdict_follows_the_users_diff(change, verdict):
    run = await piped("demo", "--diff", "-", stdin=change)
    assert f"Verdict: {verdict}" in run.out
    assert LEAK not in run.out + run.err


async def test_bad_input_gets_one_line(tmp_path):
    (tmp_path / "notes.txt").write_text("Dear diary")
    (tmp_path / "big.diff").write_text(diff("a.py", "x" * 2**20))
    for arguments, says in [
        (["--diff", tmp_path / "notes.txt"], "diff"),
        (["--diff", tmp_path / "absent.diff"], "No such file"),
        (["--diff", tmp_path / "big.diff"], "1,048,576"),
        (["--transcript", tmp_path / "absent/run.json"], "Cannot keep"),
        (["--transcript", tmp_path / ("x" * 300)], "Cannot keep"),
        (["Is it good?"], "--model"),
    ]:
        run = await piped("demo", *arguments)
        assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
        assert says in run.err


async def test_the_worker_does_not_follow_a_link_out_of_its_scope(alice, bob, tmp_path):
    for folder in ("workspace", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "workspace/reports").symlink_to(tmp_path / "elsewhere")
    add_tasks(bob, tmp_path / "workspace")
    bob.trust_root(alice.address)
    with raises(Refused, "symlink"):
        await alice.ask(bob.address, "write_report", {"path": "reports/x", "text": "x"})
    assert list((tmp_path / "elsewhere").iterdir()) == []
