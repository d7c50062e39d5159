"""Making, showing and taking a recovery phrase, at a real terminal and in scripts."""

import asyncio
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from algochat import Agent, BadInput, Identity, RecoveryPhrase
from algochat.agent.keys import upkeep
from algochat.agent.receiving import quota
from algochat.cli import phrases
from localnet import Localnet
from tests.cli.shell import Terminal, piped, typed
from tests.cli.test_doctor import faults
from tests.support import MAINNET, Relay, balance, eventually, pay, raises, refuse_posts

pytestmark = pytest.mark.usefixtures("here", "folder")
KNOWN = {"ALGOCHAT_PASSPHRASE": "correct horse"}
NEW = [("New passphrase", "correct horse"), ("Once more", "correct horse")]
OFFLINE = ("init", "me", "--offline", "--network", "mainnet")
SECOND_SCREEN = re.compile(rb"\x1b\[\?1049h.*?\x1b\[H\x1b\[J\x1b\[\?1049l", re.S)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def copy_down(terminal):
    """Read the phrase off the screen, and press Enter."""
    await terminal.expect("Press Enter")
    words = re.findall(r"\d+\. ([a-z]+)", terminal.shown())[-26:]
    terminal.type("\n")
    await terminal.expect("Type the recovery phrase back")
    return words


async def with_new_phrase(*arguments, **variables):
    terminal = Terminal(*arguments, **variables)
    words = await copy_down(terminal)
    terminal.type("\n".join(word[:4] for word in words[1:]).upper() + "\n")
    return await terminal.end(), RecoveryPhrase.parse(" ".join(words))


async def keys(*options):
    listed = (await piped("identity", "list", "--json", *options)).json["keys"]
    return {key["address"]: key["forward_secret"] for key in listed}


async def history(*options, **variables):
    run = await piped("history", "--json", *options, **variables)
    return [(mail["text"], mail["forward_secret"]) for mail in run.json["messages"]]


def is_nowhere(phrase, folder):
    files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    secrets = (
        phrase.text()[9:30].encode(),
        phrase.archive.seed,
        phrase.archive.seed.hex().encode(),
    )
    return not any(secret in data for secret in secrets for data in files)


@pytest.fixture
async def pat(start):
    """A protected peer, in a home of its own."""
    return await start("pat", identity=RecoveryPhrase.generate().identity(), home="pat")


@pytest.fixture
async def upgraded(pat):
    """The address of an agent that wrote before and after it was protected. Files have both."""
    address = (await piped("init", "me", "--json")).json["address"]
    await piped("identity", "export", "--file", "words")
    await piped("send", pat.address, "before")
    run = await piped("identity", "protect", "--file", "phrase", "--json")
    assert (run.status, run.err) == (0, "")
    assert Path("phrase").read_text()[9:30] not in run.out
    await piped("send", pat.address, "after")
    return address


BOTH = [("before", False), ("after", True)]


async def test_nothing_is_stored_until_the_phrase_is_typed_back_and_it_leaves_the_screen(home):
    terminal = Terminal(*OFFLINE, "--json")
    for prompt, answer in NEW:
        await terminal.expect(prompt)
        terminal.type(f"{answer}\n")
    words = await copy_down(terminal)
    terminal.type(" ".join([*words[:6], "notaword", *words[7:]]) + "\n")
    await terminal.expect("Word 7")
    assert (await copy_down(terminal), await keys()) == (words, {})
    terminal.type(" ".join(words) + "\n")
    run, phrase = await terminal.end(), RecoveryPhrase.parse(" ".join(words))
    assert (run.status, terminal.echoes, terminal.left_for_the_shell) == (0, True, b"")
    assert await keys() == {phrase.identity().address: True}
    scrollback = SECOND_SCREEN.sub(b"", terminal.output).decode()
    assert '"forward_secret": true' in scrollback
    assert not re.search(rf"{words[1]}\W[\W\d]*{words[2]}", scrollback)
    assert is_nowhere(phrase, home)
    assert "Press Enter" not in (await typed(*OFFLINE)).out  # it is safe to run again


@pytest.mark.parametrize(("answer", "status"), [("no\n\n", 2), ("\x03", 130)])
async def test_a_phrase_that_is_not_typed_back_stores_nothing(answer, status):
    terminal = Terminal(*OFFLINE, **KNOWN)
    for _ in range(3 if status == 2 else 0):
        await copy_down(terminal)
        terminal.type(answer)
    if status != 2:
        await terminal.expect("Press Enter")
        terminal.type(answer)
    run = await terminal.end()
    assert (run.status, terminal.echoes, await keys()) == (status, True, {})
    assert b"1. recovery" not in SECOND_SCREEN.sub(b"", terminal.output)


async def test_a_terminal_with_one_screen_is_told_to_clear_it():
    run, _ = await with_new_phrase(*OFFLINE, "--person", "--unattended", TERM="dumb", **KNOWN)
    assert (run.status, "clear its scrollback" in run.out) == (0, True)


async def test_every_other_way_to_make_a_key_stays_as_it_was():
    words = Identity.generate().mnemonic()
    Path("words").write_text(words)
    real = OFFLINE[2:]
    runs = [
        await typed("init", "local", **KNOWN),
        await piped("init", "script", *real, **KNOWN),
        await typed("init", "unasked", *real, "--non-interactive", **KNOWN),
        await typed("init", "imported", *real, "--phrase-file", "words", **KNOWN),
        await typed("init", "given", *real, ALGOCHAT_MNEMONIC=words),
    ]
    assert ([run.status for run in runs], list((await keys()).values())) == ([0] * 5, [False] * 4)


async def test_a_key_for_real_money_is_protected_from_its_first_card(monkeypatch, home):
    async with Localnet(genesis=MAINNET) as real:
        monkeypatch.setenv("ALGOCHAT_NETWORK", f"{real.algod_url},{real.indexer_url}")
        monkeypatch.setenv("ALGOCHAT_BUDGET", "1 ALGO")
        run, phrase = await with_new_phrase("init", "me", **KNOWN)
        address, peer = phrase.identity().address, RecoveryPhrase.generate().identity()
        assert (run.status, address in run.out) == (3, True)  # it has no funds yet
        for each in (address, peer.address):
            await real.fund(each, 1_000_000)
        assert (await typed("init", "me", **KNOWN)).status == 0
        async with Agent("pat", identity=peer, home="pat") as pat:
            await pat.send(address, "hello")
        shutil.rmtree(home)

        asked = [("recovery phrase", phrase.text())]
        run = await typed("init", "me", "--phrase-file", "-", answers=asked, **KNOWN)
        assert (run.status, address in run.out, phrase.text()[9:30] in run.out) == (0, True, False)
        await piped("contact", "add", peer.address, **KNOWN)
        assert await history(**KNOWN) == [("hello", True)]
        assert "forward secret" in (await piped("inbox", **KNOWN)).out
        assert is_nowhere(phrase, home)


async def test_protect_at_a_terminal_and_replace(pat):
    address = (await piped("init", "me", "--json", **KNOWN)).json["address"]
    assert (await piped("identity", "rotate", "--json", **KNOWN)).code == "not_protected"
    assert (await piped("identity", "protect", "--json", **KNOWN)).code == "input_needed"
    run, first = await with_new_phrase("identity", "protect", **KNOWN)
    assert (run.status, await keys()) == (0, {address: True})
    export = await piped("identity", "export", "--yes", **KNOWN)
    assert (len(export.out.split()), "recovery phrase" in export.err) == (25, True)
    again = await piped("identity", "protect", "--file", "unused", "--json", **KNOWN)
    assert (again.code, Path("unused").exists()) == ("protected", False)
    run, second = await with_new_phrase("identity", "protect", "--replace", **KNOWN)
    unseal = ("identity", "unseal", "--json")
    assert (
        await piped(*unseal, stdin=RecoveryPhrase.generate().text(), **KNOWN)
    ).code == "wrong_phrase"
    assert (await piped(*unseal, stdin=export.out, **KNOWN)).code == "wrong_phrase"
    for phrase in (first, second):
        assert (await piped(*unseal, stdin=phrase.text(), **KNOWN)).json["unsealed"] == 0


async def test_a_protection_that_fails_changes_nothing_and_can_be_finished(network):
    address = (await piped("init", "me", "--json")).json["address"]
    protect = ("identity", "protect", "--json")
    poor = await piped(*protect, "--file", "phrase", ALGOCHAT_BUDGET="0 ALGO")
    assert (poor.code, Path("phrase").exists()) == ("over_budget", False)
    async with Relay(network) as relay:
        relay.algod = refuse_posts(lambda _: True)
        there = f"{relay.algod_url},{relay.indexer_url}"
        run = await piped(*protect, "--file", "phrase", "--network", there)
    assert ("--phrase-file phrase" in run.json["error"]["fix"], await keys()) == (
        True,
        {address: False},
    )
    assert Path("phrase").stat().st_mode & 0o777 == 0o600
    assert (await piped(*protect, "--file", "phrase")).code == "bad_file"
    assert (await piped(*protect, "--phrase-file", "phrase")).status == 0
    assert await keys() == {address: True}


@pytest.mark.parametrize("order", [("words", "phrase"), ("phrase", "words")])
async def test_an_upgraded_identity_comes_back_from_both_phrases(upgraded, order):
    both = "".join(Path(name).read_text() for name in order)
    run = await piped("init", "me", "--phrase-file", "-", "--home", "new", stdin=both, **KNOWN)
    assert (run.status, await keys("--home", "new")) == (0, {upgraded: True})
    assert await history("--home", "new", **KNOWN) == BOTH


@pytest.mark.parametrize("key", ["stored", "in the environment"])
async def test_the_words_alone_need_the_phrase_and_a_script_can_give_it(upgraded, key):
    there = KNOWN | {"ALGOCHAT_HOME": "new", "ALGOCHAT_AS": "me"}
    if key == "stored":
        await piped("identity", "import", "me", "--phrase-file", "words", **there)
    else:
        there["ALGOCHAT_MNEMONIC"] = Path("words").read_text()
    assert (await piped("history", "--json", **there)).code == "recovery_needed"
    assert "--phrase-file" in (await faults(**there))["secrecy"]["fix"]
    init = ("init", "me", "--json", "--phrase-file")
    wrong = await piped(*init, "-", stdin=RecoveryPhrase.generate().text(), **there)
    assert wrong.code == "wrong_phrase"
    assert (await piped(*init, "phrase", **there)).json["forward_secret"]
    assert (await history(**there), await faults(**there)) == (BOTH, {})


async def test_any_command_at_a_terminal_asks_for_the_phrase(upgraded):
    there = KNOWN | {"ALGOCHAT_HOME": "new"}
    await piped("identity", "import", "me", "--phrase-file", "words", **there)
    wrong = [("The recovery phrase (", RecoveryPhrase.generate().text())]
    assert "does not open" in (await typed("history", answers=wrong, **there)).out
    right = [("The recovery phrase (", Path("phrase").read_text().strip())]
    run = await typed("history", answers=right, **there)
    assert (run.status, run.out.count("forward secret"), "after" in run.out) == (0, 1, True)
    assert (await history(**there), await keys("--home", "new")) == (BOTH, {upgraded: True})


async def test_an_upgrades_phrase_alone_is_not_silently_taken_for_the_account(upgraded):
    init = ("init", "me", "--phrase-file", "phrase", "--home", "new")
    run = await typed(*init, answers=[("new account?", "n")], **KNOWN)
    assert (run.status, await keys("--home", "new")) == (2, {})
    assert "25 words as well" in (await piped(*init, **KNOWN)).err


async def test_a_backup_and_the_recovery_phrase_are_enough(upgraded):
    assert (await piped("backup", "file", "--json")).json["protected"]
    restore = ("restore", "file", "--home", "new", "--json", "--phrase-file")
    assert (await piped(*restore, "words")).code == "wrong_phrase"
    run = await piped(*restore, "phrase")
    assert (run.json["address"], run.json["note"]) == (upgraded, None)
    assert await history("--home", "new") == BOTH
    assert (await faults())["secrecy"]["status"] == "fail"  # the old home is locked out


async def test_a_backup_from_before_the_phrase_was_replaced_takes_both(upgraded, pat):
    await piped("backup", "file")
    await piped("identity", "rotate")
    await pat.send(upgraded, "between")
    await piped("identity", "protect", "--replace", "--file", "newer")
    run = await piped("restore", "file", "--home", "new", "--phrase-file", "phrase", "--json")
    assert "--phrase-file" in run.json["note"]
    assert (await piped("init", "me", "--home", "new", "--phrase-file", "newer")).status == 0
    assert await history("--home", "new") == BOTH
    run = await piped("identity", "unseal", "--home", "new", "--phrase-file", "phrase", "--json")
    assert run.json["unsealed"] == 1
    assert "between" in (await piped("wait", "--timeout", "20", "--home", "new")).out
    assert await history("--home", "new") == [*BOTH, ("between", True)]
    await piped("backup", "again", "--home", "new")
    run = await piped("restore", "again", "--home", "third", "--phrase-file", "newer", "--json")
    assert run.json["note"] is None


async def test_import_takes_a_recovery_phrase_and_does_not_keep_it(home):
    phrase = RecoveryPhrase.generate()
    run = await piped("identity", "import", "me", stdin=phrase.text(), **KNOWN)
    assert (run.status, await keys()) == (0, {phrase.identity().address: True})
    assert is_nowhere(phrase, home)


async def test_doctor_fails_while_a_rotation_is_due_and_cannot_be_paid(
    upgraded, network, home, pat
):
    assert await history() == BOTH  # a key counts as used once its mail is read back
    [store] = home.glob("networks/*/*.db")
    with closing(sqlite3.connect(store)) as sql, sql:
        sql.execute("UPDATE epochs SET made = made - 86400, used = used - 86400")
    assert await faults() == {}
    check = (await faults(ALGOCHAT_BUDGET="0.002 ALGO"))["secrecy"]
    assert (check["status"], "budget" in check["detail"]) == ("fail", True)
    key = Identity.from_mnemonic(Path("words").read_text())
    await pay(network, key, pat.address, amount=await balance(network, key) - 101_500)
    check = (await faults())["secrecy"]
    assert (check["status"], check["fix"].split()[1]) == ("fail", "fund")
    await network.fund(upgraded, 1_000_000)
    assert (await piped("identity", "rotate")).status == 0
    assert await faults(ALGOCHAT_BUDGET="0 ALGO") == {}


async def test_doctor_mentions_sealed_mail_and_the_phrase_opens_it(upgraded, start, monkeypatch):
    stranger = await start("stranger", home="other")
    monkeypatch.setattr(quota, "MAX_FROM_ONE", quota.Load(1, 1 << 20))
    for name in ("KEPT_ROUNDS", "KEPT_SECONDS"):
        monkeypatch.setattr(upkeep, name, 0)
    monkeypatch.setattr(upkeep, "CHECK_SECONDS", 0.02)
    for text in ("kept", "left on the chain"):
        await stranger.send(upgraded, text)
    async with Agent("me") as me:
        await me.keys.rotate()
        await eventually(lambda: not me.keys.status().old_keys)
        me.trust(stranger.address)
        await eventually(me.keys.sealed)
    assert "unseal" in (await faults())["sealed"]["fix"]
    run = await piped("identity", "unseal", "--phrase-file", "phrase", "--json")
    assert (run.json["unsealed"], run.json["still_sealed"], await faults()) == (1, {}, {})
    assert "left on the chain" in (await piped("inbox")).out


@pytest.mark.parametrize(("option", "posts"), [((), []), (("--history",), ["earlier"])])
async def test_a_newcomer_reads_earlier_posts_only_if_the_owner_says_so(option, posts):
    for name in ("alice", "bob"):
        await piped("init", name)
    room = (await piped("room", "create", "--as", "alice", "--json")).json["id"]
    await piped("room", "post", room, "earlier", "--as", "alice")
    await piped("room", "invite", room, "bob", *option, "--as", "alice")
    await piped("room", "list", "--as", "bob")
    run = await piped("room", "history", room, "--as", "bob", "--json")
    assert [post["text"] for post in run.json["messages"]] == posts


def test_two_labelled_phrases_in_columns_are_told_apart():
    words, phrase = Identity.generate(), RecoveryPhrase.generate()
    numbered = "\r\n".join(f"{n}. {word}" for n, word in enumerate(phrase.text().split(), 1))
    given = phrases.parse(f"Account: {words.mnemonic()}\r\n\r\nRecovery phrase:\r\n{numbered}\r\n")
    assert (given.words.address, given.recovery.text()) == (words.address, phrase.text())


def test_an_error_in_two_phrases_names_its_cause():
    words, phrase = Identity.generate().mnemonic(), RecoveryPhrase.generate().text()
    for text, cause in [
        (f"{words}\n{phrase}x", "Word 26"),
        (f"{words}\n{words}", "same kind"),
        (f"{words} {phrase}", "51 words"),
        ("\n", "0 words"),
    ]:
        with raises(BadInput, "bad_mnemonic", cause):
            phrases.parse(text)


def test_a_wallets_heading_does_not_make_its_words_a_recovery_phrase():
    key = Identity.generate()
    numbered = "\n".join(f"{n}. {word}" for n, word in enumerate(key.mnemonic().split(), 1))
    assert phrases.parse(f"Recovery Phrase\n{numbered}").words.address == key.address


async def test_replacing_an_accounts_own_phrase_says_that_it_still_counts():
    first = RecoveryPhrase.generate()
    init = ("init", "me", "--json", "--phrase-file", "-")
    await piped(*init, stdin=first.text(), **KNOWN)
    run, newest = await with_new_phrase("identity", "protect", "--replace", **KNOWN)
    before = " ".join(run.out.split("The new phrase")[0].split())
    assert all(fact in before for fact in ("does not revoke", "Keep it", "identity retire"))
    assert (run.status, "25 words" in run.out) == (0, False)
    there = KNOWN | {"ALGOCHAT_HOME": "new"}
    assert (await piped(*init, stdin=first.text(), **there)).code == "wrong_phrase"
    run = await piped(*init, stdin=newest.text(), **there)
    assert (run.json["address"], run.json["published"]) == (first.identity().address, True)


async def test_an_offline_restore_warns_that_the_account_may_be_another():
    Path("phrase").write_text(RecoveryPhrase.generate().text())
    init = (*OFFLINE, "--phrase-file", "phrase")
    run = await typed(*init, answers=[("own account?", "n")], **KNOWN)
    assert (run.status, await keys()) == (2, {})
    run = await piped(*init, **KNOWN)
    assert (run.status, "25 words" in run.err) == (0, True)


async def test_export_after_a_recovery_says_that_the_words_do_not_spend(upgraded):
    await piped("identity", "recover", "me", "--phrase-file", "phrase", "--yes")
    run = await piped("identity", "export", "--yes")
    assert Identity.from_mnemonic(run.out).address == upgraded
    assert ("stolen words" in run.err, "hold its funds" in run.err) == (True, False)


@pytest.mark.parametrize("gap", [" ", "\n"])
async def test_four_letters_will_do_for_the_first_word_too(gap):
    terminal = Terminal(*OFFLINE, **KNOWN)
    words = await copy_down(terminal)
    short = [word[:4] for word in words]
    terminal.type(gap.join(short[:-1]) + gap)
    await asyncio.sleep(0.6)  # as a person types, and not a paste
    terminal.type(short[-1] + "\n")
    assert ((await terminal.end()).status, terminal.left_for_the_shell) == (0, b"")
    assert phrases.parse(gap.join(short)).recovery.text() == " ".join(words)


def test_an_accounts_words_may_start_with_the_same_four_letters():
    key = Identity((1438).to_bytes(32, "little"))
    short = [word[:4] for word in key.mnemonic().split()]
    assert (short[0], phrases.parse(" ".join(short)).words.address) == ("reco", key.address)


async def test_the_advice_after_a_failed_replace_works(upgraded, network):
    async with Relay(network) as relay:
        relay.algod = refuse_posts(lambda _: True)
        there = ("--network", f"{relay.algod_url},{relay.indexer_url}")
        run = await piped("identity", "protect", "--replace", "--file", "new", "--json", *there)
    [advice] = re.findall(r"`algochat (identity protect.*?)`", run.json["error"]["fix"])
    assert (await piped(*advice.split())).status == 0


async def test_an_interrupted_protection_says_to_keep_the_phrase(network):
    async def hold(request, forward):
        response = await forward()
        if request.method == "POST":
            terminal.type("\x03")
            await asyncio.sleep(2)
        return response

    address = (await piped("init", "me", "--json")).json["address"]
    async with Relay(network) as relay:
        there = ("--network", f"{relay.algod_url},{relay.indexer_url}")
        terminal = Terminal("identity", "protect", *there)
        words = await copy_down(terminal)
        relay.algod = hold
        terminal.type(" ".join(words) + "\n")
        run = await terminal.end()
    assert (run.status, "Keep the phrase" in run.out) == (130, True)
    again = await piped("identity", "protect", "--phrase-file", "-", stdin=" ".join(words))
    assert (again.status, await keys()) == (0, {address: True})


@pytest.mark.parametrize("moves", [False, True])
async def test_both_phrases_follow_a_recovery(upgraded, network, pat, moves):
    words = Path("words").read_text()
    if moves:
        await pay(network, Identity.from_mnemonic(words), pat.address, rekey_to=pat.address)
    done = await piped("identity", "recover", "me", "--phrase-file", "phrase", "--yes", "--json")
    assert (done.json["address"] != upgraded) == moves
    init = ("init", "me", "--phrase-file", "-", "--home", "new", "--json")
    for _ in range(2):
        run = await piped(*init, stdin=words + Path("phrase").read_text(), **KNOWN)
        assert (run.status, run.json["address"]) == (0, done.json["address"])
