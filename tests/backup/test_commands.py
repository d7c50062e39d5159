"""`backup` and `restore`, as a person and as a script run them."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from algochat import Identity, RecoveryPhrase
from algochat.store.keystore import Keystore
from localnet import Faults
from tests.cli.shell import Piped, Terminal, piped, typed
from tests.support import pay

KNOWN = {"ALGOCHAT_PASSPHRASE": "correct horse"}
NEW = [("New passphrase", "battery staple"), ("Once more", "battery staple")]


@pytest.fixture(autouse=True)
def here(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALGOCHAT_HOME", "old")
    monkeypatch.setenv(
        "ALGOCHAT_NETWORK", f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    )


async def made(*options, **variables):
    """Bob's address. His words are in a file, and he has a memory."""
    address = (await piped("init", "bob", *options, "--json", **variables)).json["address"]
    await piped("identity", "export", "--file", "words", **variables)
    await piped("memory", "set", "plan", "Friday", **variables)
    return address


async def test_a_machine_is_lost_while_it_serves_and_a_person_restores_it(start):
    address, alice = await made(**KNOWN), await start("alice", home="hers")
    await piped("contact", "add", alice.address, "alice", **KNOWN)
    listening = Piped("listen", "--json", **KNOWN)
    await alice.send(address, "unread")
    await listening.expect("unread")
    run = await piped("backup", "file", **KNOWN)
    assert (run.status, "25 words" in run.out) == (0, True)
    listening.signal(signal.SIGKILL)
    await listening.end()
    shutil.rmtree("old")

    words, terminal = Path("words").read_text(), Terminal("restore", "file", "--home", "new")
    for prompt, answer in [("The 25 words", words.strip()), *NEW]:
        await terminal.expect(prompt)
        terminal.type(f"{answer}\n")
    run = await terminal.end()
    assert (run.status, terminal.echoes, address in run.out) == (0, True, True)
    assert words[:20] not in run.out
    there = {"ALGOCHAT_PASSPHRASE": "battery staple", "ALGOCHAT_HOME": "new"}
    [mail] = (await piped("inbox", "--json", **there)).json["messages"]
    assert (mail["text"], mail["sender_name"], mail["redelivered"]) == ("unread", "alice", True)
    assert "Friday" in (await piped("memory", "get", "plan", **there)).out


async def test_a_throwaway_is_saved_with_no_node_and_comes_back_under_another_name(network):
    address = await made()
    network.faults = Faults(server_errors=1)
    assert (await piped("backup", "file", "--json")).json["address"] == address
    restore = ("restore", "file", "--home", "new", "--as", "rob", "--json")
    assert (await piped(*restore, stdin=Path("words").read_text())).status == 4
    assert not Path("new").exists()
    network.faults = Faults()
    assert (await piped("restore", "words", "--json")).code == "bad_backup"
    assert (await piped(*restore, stdin=Identity.generate().mnemonic())).code == "wrong_phrase"
    assert (await piped(*restore, stdin=Path("words").read_text())).json["name"] == "rob"
    assert (await piped(*restore, "--phrase-file", "words")).code == "home_exists"
    [key] = (await piped("identity", "list", "--home", "new", "--json")).json["keys"]
    assert (key["address"], key["protection"]) == (address, "none")


async def test_a_container_stores_no_key():
    words = {"ALGOCHAT_MNEMONIC": Identity.generate().mnemonic()}
    await made(**words)
    await piped("backup", "file", **words)
    assert (await piped("restore", "file", "--home", "new", **words)).status == 0
    assert "Friday" in (await piped("memory", "get", "plan", "--home", "new", **words)).out
    assert not Path("new/identities").exists()


async def test_a_persons_key_comes_back_as_one():
    unlock = [("Passphrase for ada", "battery staple")]
    await typed("init", "ada", "--person", answers=NEW)
    await typed("identity", "export", "--file", "words", answers=unlock)
    await typed("backup", "file", answers=unlock)
    restore = ("restore", "file", "--phrase-file", "words", "--home", "new")
    assert (await piped(*restore, "--json", **KNOWN)).code == "passphrase_needed"
    assert (await typed(*restore, answers=NEW, **KNOWN)).status == 0
    entry = Keystore(Path("new")).entry("ada")
    assert (entry.role, entry.unlock) == ("person", "prompt")


@pytest.mark.parametrize("is_imported_first", [False, True])
async def test_a_rekeyed_account_keeps_its_signer_which_alone_opens_it(network, is_imported_first):
    await made(**KNOWN)
    identity, signer = Identity.from_mnemonic(Path("words").read_text()), Identity.generate()
    await piped("identity", "import", "cold", stdin=signer.mnemonic(), **KNOWN)
    await pay(network, identity, identity.address, rekey_to=signer.address)
    assert (await piped("publish", "--description", "Old", "--as", "bob", **KNOWN)).status == 0
    assert signer.address in (await piped("backup", "file", "--as", "bob", **KNOWN)).out
    assert (await piped("doctor", "--as", "bob")).status == 0
    new = KNOWN | {"ALGOCHAT_HOME": "new"}
    if is_imported_first:
        await piped("identity", "import", "bob", "--phrase-file", "words", **new)
    assert "rekeyed to" in (await piped("restore", "file", "--phrase-file", "words", **new)).err
    assert (await piped("restore", "file", stdin=signer.mnemonic(), **new)).status == 0
    assert (await piped("publish", "--description", "New", **new)).status == 0


@pytest.mark.parametrize("backup_is", ["before", "after"])
async def test_an_identity_that_was_recovered_from_a_theft(backup_is):
    Path("phrase").write_text(RecoveryPhrase.generate().text())
    phrase = ("--phrase-file", "phrase")
    steps = [("backup", "file"), ("identity", "recover", *phrase, "--yes")]
    for line in [
        ("init", "bob", *phrase),
        *(steps if backup_is == "before" else reversed(steps)),
        ("restore", "file", *phrase, "--home", "new"),
        ("publish", "--description", "New", "--home", "new"),
        ("doctor", "--home", "new"),
        ("init", "bob", *phrase, "--home", "third"),
        ("publish", "--description", "Newer", "--home", "third"),
    ]:
        run = await piped(*line, **KNOWN)
        assert run.status == 0, (line, run.err)


async def test_a_pipe_is_refused_with_the_reason():
    await made()
    os.mkfifo("pipe")
    for words in (("backup", "-"), ("backup", "pipe"), ("restore", "-"), ("restore", "pipe")):
        run = await piped(*words, stdin="")
        assert (run.status, "cannot go through a pipe" in run.err) == (2, True), run.err
    assert not Path("-").exists()
