import json
import shutil
import signal
import unicodedata
from pathlib import Path

import keyring
import pytest
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from nacl.secret import Aead

from algochat import Agent, BadInput, Identity
from algochat.agent import keyring as our_keyring
from algochat.store.keystore import Entry, Keystore
from localnet import Localnet
from tests.cli.keyrings import Locked
from tests.cli.shell import Terminal, piped, typed
from tests.support import MAINNET, raises

pytestmark = pytest.mark.usefixtures("home")
KEY = Identity.from_seed(bytes(range(32)))
PHRASE = KEY.mnemonic()
SECRET = "correct horse"
KNOWN = {"ALGOCHAT_PASSPHRASE": SECRET}
NEW = [("New passphrase", SECRET), ("Once more", SECRET)]
EXPORT = ("identity", "export", "--yes", "--json")


@pytest.fixture
def ring(monkeypatch, tmp_path):
    (folder := tmp_path / "ring").mkdir()
    monkeypatch.setenv("TEST_KEYRING", str(folder))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "tests.cli.keyrings.Folder")
    return folder


async def protection():
    return [key["protection"] for key in (await piped("identity", "list", "--json")).json["keys"]]


def test_released_keystores_open_and_are_left_as_they_were(home, monkeypatch):
    shutil.copytree(Path(__file__).with_name("released"), home)
    before = {path: path.read_bytes() for path in home.rglob("*.json")}
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "cafe\u0301 horse")  # not in normal form
    assert Agent("throwaway").identity.seed == bytes(range(32))
    assert Agent("sealed").identity.seed == bytes(range(1, 33))
    assert before == {path: path.read_bytes() for path in home.rglob("*.json")}


def test_the_known_answer_opens_with_our_code_and_by_the_protocol_alone():
    vector = json.loads((Path(__file__).parents[1] / "vectors/keystore.json").read_text())
    file, seed = vector["file"], bytes.fromhex(vector["seed"])
    assert Entry.model_validate_json(json.dumps(file)).open(vector["passphrase"]) == seed
    lock = file["argon2id"]
    key = Argon2id(
        salt=bytes.fromhex(lock["salt"]),
        length=32,
        iterations=lock["passes"],
        lanes=1,
        memory_cost=lock["memory_bytes"] // 1024,
    ).derive(unicodedata.normalize("NFC", vector["passphrase"]).encode())
    terms = f"{file['address']} person prompt".encode()
    assert Aead(key).decrypt(bytes.fromhex(file["seed"]), terms) == seed


async def test_a_phrase_pasted_over_many_lines_is_hidden_and_none_reaches_the_shell(home):
    terminal = Terminal("identity", "import", "me")
    await terminal.expect("25 words")
    terminal.type("".join(f"{n}. {w.upper()}\r\n" for n, w in enumerate(PHRASE.split(), 1)))
    for prompt, answer in [("New passphrase", "one"), ("Once more", "two"), *NEW]:
        await terminal.expect(prompt)
        terminal.type(f"{answer}\n")
    run = await terminal.end()
    assert (run.status, terminal.echoes, terminal.left_for_the_shell) == (0, True, b"")
    assert KEY.address in run.out
    assert "differ" in run.out
    assert SECRET not in run.out
    assert PHRASE.split()[3].upper() not in run.out
    assert KEY.seed.hex() not in (home / "identities/me.json").read_text()


@pytest.mark.parametrize("how", ["\x03", signal.SIGTERM])
async def test_a_prompt_can_be_interrupted_and_the_terminal_is_restored(how):
    terminal = Terminal("identity", "import", "me")
    await terminal.expect("25 words")
    terminal.type(how) if isinstance(how, str) else terminal.process.terminate()
    run = await terminal.end()
    assert (run.status, terminal.echoes) == (130 if how == "\x03" else 143, True)
    assert "Traceback" not in run.out


async def test_a_passphrase_comes_from_the_environment_a_file_or_a_prompt(tmp_path):
    await piped("identity", "import", "me", stdin=PHRASE, ALGOCHAT_PASSPHRASE="caf\u00e9")
    (file := tmp_path / "passphrase").write_bytes("\ufeffcafe\u0301\r\n".encode())
    assert (await piped(*EXPORT, ALGOCHAT_PASSPHRASE_FILE=str(file))).json["mnemonic"] == PHRASE
    file.write_text("café \n")
    assert (await piped(*EXPORT, ALGOCHAT_PASSPHRASE_FILE=str(file))).code == "bad_file"
    assert (await piped(*EXPORT)).code == "passphrase_needed"
    assert (await piped(*EXPORT, **KNOWN)).code == "wrong_passphrase"
    answers = [("Print the 25", "y"), ("Passphrase for me", "no"), ("Passphrase for me", "café")]
    assert PHRASE in (await typed("identity", "export", answers=answers)).out
    wrong = await typed(*EXPORT, answers=[("Passphrase for me", "no")] * 3)
    assert (wrong.status, "wrong_passphrase" in wrong.out) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["identity", "export"], "--yes"),
        (["identity", "import", "other"], "--phrase-file"),
        (["identity", "passphrase"], "ALGOCHAT_PASSPHRASE"),
        (["identity", "passphrase", "--new-passphrase-file", "-"], "a file"),
        (["init", "human", "--person"], "--unattended"),
    ],
)
async def test_non_interactive_never_waits_even_at_a_terminal(arguments, names):
    await piped("init", "me", "--offline")
    run = await typed(*arguments, "--non-interactive")
    assert run.status == 2
    assert names in run.out


async def test_the_keyring_unlocks_and_keeps_only_the_current_passphrase(ring):
    await typed("init", "me", "--offline", "--keyring", answers=NEW)
    phrase = (await piped(*EXPORT)).json["mnemonic"]
    await piped("identity", "passphrase", "--new-passphrase-file", "-", stdin="another\n")
    assert [path.read_text() for path in ring.iterdir()] == ["another"]
    assert (await piped(*EXPORT, **KNOWN)).json["mnemonic"] == phrase
    await piped("identity", "passphrase", "--no-keyring", **KNOWN)
    assert (list(ring.iterdir()), await protection()) == ([], ["passphrase"])
    assert (await piped(*EXPORT, **KNOWN)).json["mnemonic"] == phrase


@pytest.mark.parametrize(
    "backend",
    [
        "keyring.backends.fail.Keyring",
        "keyring.backends.null.Keyring",
        "tests.cli.keyrings.Indiscreet",
    ],
)
async def test_a_keyring_that_fails_stores_no_key_and_leaks_nothing(backend):
    command = ("init", "me", "--offline", "--keyring", "--json")
    run = await piped(*command, PYTHON_KEYRING_BACKEND=backend, **KNOWN)
    assert (run.code, await protection()) == ("no_keyring", [])
    assert SECRET not in run.out + run.err


def test_a_locked_keyring_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(keyring, "get_password", Locked().get_password)
    monkeypatch.setattr(our_keyring, "UNATTENDED_SECONDS", 0.01)
    with raises(BadInput, "no_keyring") as caught:
        our_keyring.get("name")
    assert isinstance(caught.value.__context__, TimeoutError)


@pytest.mark.usefixtures("here", "ring")
async def test_only_a_prompt_unlocks_a_persons_key_even_on_a_localnet(home, monkeypatch):
    shared = {"ALGOCHAT_PASSPHRASE": "known to agents"}
    assert (await piped("init", "human", "--person", "--json", **shared)).status == 2
    refused = [("New passphrase", "short"), ("New passphrase", "known to agents")]
    made = await typed("init", "human", "--person", "--json", answers=refused + NEW, **shared)
    assert '"published": true' in made.out
    assert made.out.count("assphrase for human") == 3  # and not again, to publish
    for command in (EXPORT, ["inbox", "--json"], ["identity", "derive", "x", "--json"]):
        assert (await piped(*command, **KNOWN)).code == "person_needed"
    loosen = ("identity", "passphrase", "--unattended", "--json")
    assert (await piped(*loosen, **KNOWN)).code == "person_needed"
    assert (await piped("init", "human", "--person", "--unattended", "--json")).code == "name_taken"
    assert (await piped("whoami", "--as", "human", ALGOCHAT_MNEMONIC=PHRASE)).status == 2
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", SECRET)
    with raises(BadInput, "person_needed"):
        _ = Agent("human").identity

    path = home / "identities/human.json"
    stored = path.read_text()
    path.write_text(json.dumps(json.loads(stored) | {"unlock": "passphrase"}))
    assert (await piped(*EXPORT)).code == "wrong_passphrase"
    path.write_text(stored)

    assert (await typed(*loosen, answers=[("Passphrase for human", SECRET), *NEW])).status == 0
    assert (await piped(*EXPORT)).status == 0


async def test_a_link_to_a_missing_key_is_an_error_and_no_new_key(home, tmp_path):
    (home / "identities").mkdir(parents=True)
    (home / "identities/me.json").symlink_to(tmp_path / "unplugged")
    assert (await piped("init", "me", "--offline", "--json")).code == "bad_file"


async def test_a_key_that_agents_can_unlock_cannot_be_imported_as_a_persons():
    await piped("identity", "import", "agent", stdin=PHRASE, **KNOWN)
    run = await piped("identity", "import", "human", "--person", "--json", stdin=PHRASE)
    assert (run.code, "agent" in run.json["error"]["message"]) == ("name_taken", True)


async def test_a_person_needs_no_funds_and_an_agent_is_told_where_to_send_them(network):
    unfunded = ("--network", f"{network.algod_url},{network.indexer_url}", "--json")
    person = await piped("init", "human", "--person", "--unattended", *unfunded)
    assert (person.status, person.json["published"]) == (0, False)
    agent = await piped("init", "poor", *unfunded)
    assert agent.status == 3
    assert (await piped("whoami", "--as", "poor", "--json")).json["address"] in agent.out


async def test_a_throwaway_spends_real_money_only_once_it_is_protected(monkeypatch):
    monkeypatch.setenv("ALGOCHAT_BUDGET", "1 ALGO")
    address = (await piped("init", "me", "--offline", "--json")).json["address"]
    async with Localnet(genesis=MAINNET) as real:
        await real.fund(address, 1_000_000)
        init = ("init", "me", "--network", f"{real.algod_url},{real.indexer_url}", "--json")
        assert ((await piped(*init)).code, await protection()) == ("passphrase_needed", ["none"])
        run = await typed(*init, answers=NEW)
        assert (run.status, address in run.out, await protection()) == (0, True, ["passphrase"])
        assert "algochat identity protect --as me" in run.out


async def test_a_key_made_for_a_public_network_by_url_is_never_stored_unprotected():
    async with Localnet(genesis=MAINNET) as real:
        init = ("init", "me", "--network", f"{real.algod_url},{real.indexer_url}", "--json")
        assert ((await piped(*init)).code, await protection()) == ("passphrase_needed", [])


@pytest.mark.parametrize("name", ["MainNet", '"mainnet"'])
async def test_a_key_made_for_a_public_network_is_never_stored_unprotected(name):
    init = ("init", "me", "--offline", "--network", name, "--json")
    assert ((await piped(*init)).code, await protection()) == ("passphrase_needed", [])
    assert ((await piped(*init, **KNOWN)).status, await protection()) == (0, ["passphrase"])
    old = (await piped("init", "old", "--offline", "--json")).json["address"]
    again = await piped("init", "old", *init[2:], **KNOWN)
    assert (again.json["address"], await protection()) == (old, ["passphrase"] * 2)


async def test_export_writes_a_private_file_and_overwrites_none(tmp_path):
    export = ("identity", "export", "--file", tmp_path / "words", "--json")
    run = await piped(*export, ALGOCHAT_MNEMONIC=PHRASE)
    assert (run.json["mnemonic"], (tmp_path / "words").stat().st_mode & 0o077) == (None, 0)
    assert (await piped(*export, ALGOCHAT_MNEMONIC=Identity.generate().mnemonic())).status == 2
    assert (tmp_path / "words").read_text() == f"{PHRASE}\n"


async def test_a_derived_key_is_as_protected_as_its_parent_and_replaces_none(home):
    derive = ("identity", "derive", "worker", "--json")
    assert (await piped(*derive, ALGOCHAT_MNEMONIC=PHRASE)).code == "passphrase_needed"
    run = await piped(*derive, ALGOCHAT_MNEMONIC=PHRASE, **KNOWN)
    assert run.json["address"] == KEY.derive("worker").address
    taken = await piped("identity", "import", "worker", "--json", stdin=PHRASE, **KNOWN)
    assert taken.code == "name_taken"
    assert Keystore(home).load("worker", SECRET).seed == KEY.derive("worker").seed


@pytest.mark.parametrize(
    "arguments",
    [
        ["identity", "import", PHRASE],
        ["identity", "import", "me", PHRASE],
        ["identity", "import", "me", *PHRASE.split()],
        ["identity", "import", "me", "--phrase-file", PHRASE],
        ["identity", "import", "me", f"--phrase={PHRASE}"],
        ["init", "me", f"--passphrase={SECRET}"],
        ["init", "me", "--passphrase", SECRET],
        ["whoami", "--as", PHRASE],
        ["identity", "passphrase", SECRET],
    ],
    ids=lambda arguments: " ".join(word[:12] for word in arguments[:4]),
)
async def test_a_secret_put_in_the_wrong_place_is_not_echoed(arguments):
    run = await piped(*arguments, stdin=PHRASE)
    assert run.status == 2
    assert SECRET not in run.err
    assert PHRASE.split()[2] not in run.err
