"""`identity recover`, `identity retire` and `trust recovery`, as a person runs them."""

import pytest

from algochat import Identity, NoKey
from tests.cli.shell import Terminal, piped
from tests.custody.conftest import talk
from tests.support import balance, raises, sent_by


@pytest.fixture(autouse=True)
def settings(network, tmp_path, monkeypatch):
    urls = ",".join([network.algod_url, network.indexer_url, network.kmd_url])
    monkeypatch.setenv("ALGOCHAT_NETWORK", f"{urls},token={network.token}")
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    monkeypatch.chdir(tmp_path)


async def test_recover_at_a_terminal(story, bob):
    command = Terminal("identity", "recover", "--home", "alice")
    await command.expect("recovery phrase")
    command.type(story.phrase.text() + "\n")
    await command.expect("Go on?")
    command.type("y\n")
    run = await command.end()
    assert (run.status, story.phrase.successor(1, bob.genesis_hash).address in run.out) == (0, True)
    assert " ".join(story.phrase.text().split()[1:4]) not in run.out
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_recover_asks_first_and_takes_only_a_recovery_phrase(story, tmp_path):
    before = await sent_by(story.network, story)
    line = ("identity", "recover", "--phrase-file", "phrase", "--home", "alice", "--json")
    (tmp_path / "phrase").write_text(story.phrase.text())
    assert "--yes" in (await piped(*line)).json["error"]["fix"]
    (tmp_path / "phrase").write_text(story.stolen.mnemonic())
    assert (await piped(*line, "--yes")).code == "wrong_phrase"
    assert await sent_by(story.network, story) == before


@pytest.mark.parametrize("thief_first", [False, True])
async def test_the_commands_work_after_a_recovery_and_a_restore(story, bob, tmp_path, thief_first):
    async def run(line):
        result = await piped(*line.split(), "--json")
        assert result.status == 0, result
        return result.json

    if thief_first:
        await story.rekey()
    (tmp_path / "phrase").write_text(story.phrase.text())
    done = await run("identity recover alice --phrase-file phrase --yes --since 30d --home new")
    await run(f"send {bob.address} recovered --home new")
    assert (await bob.receive(10)).text == "recovered"
    restored = await run("init alice --phrase-file phrase --home restored")
    assert restored["address"] == done["address"]
    await run(f"send {bob.address} restored --home restored")
    assert (await bob.receive(10)).text == "restored"
    bob.trust_root(done["address"])
    await bob.confirm_signer(done["address"], done["signer"])
    grant = await run(f"grant issue {bob.address} work --home restored")
    await bob.check_grant(bob.address, grant["grant"], "work")
    await run(f"grant revoke {grant['grant']} --home restored")
    assert await bob.is_revoked(grant["grant"])


async def test_retire(plain, bob):
    heir = Identity.generate()
    line = ("identity", "retire", "--to", heir.address, "--home", "alice", "--json")
    assert "--yes" in (await piped(*line)).json["error"]["fix"]
    assert (await piped(*line, "--yes")).json["microalgos"] == await balance(plain.network, heir)
    with raises(NoKey, "retired"):
        await bob.send("alice", "anyone there?")
