"""The council's commands, as processes."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from algochat import BadData, BadInput
from algochat.store.keystore import Keystore
from council.attest import Change
from tests.cli.shell import Terminal, piped
from tests.support import note_limit, raises, sent_by

EXAMPLES = Path(__file__).parents[2] / "examples" / "councils"
HARMLESS, RISKY = "More words.\n", "get(url, verify=False)\n"
FUNCTIONS = """
import os, time
def slow(view):
    while not os.path.exists("go"): time.sleep(0.01)
    return yes(view)
def yes(view): return ("yes", f"Fine, after {len(view.history)} runs") if view.options else "Tea"
def gagged(view): return "maybe" if view.stage == "openings" else "yes"
def no(view): return ("no", "Not \\x1b[2J[bold]yet") if view.options else "Coffee"
"""


def council(*minds, top='options = ["yes", "no"]'):
    seats = (f'[[seat]]\nname = "s{n}"\nfunction = "minds.py:{m}"\n' for n, m in enumerate(minds))
    Path("minds.py").write_text(FUNCTIONS)
    Path("council.toml").write_text(f'name = "test"\nrounds = 0\n{top}\n{"".join(seats)}')
    return "council.toml"


@pytest.fixture(autouse=True)
def here(network, monkeypatch, tmp_path):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")


async def test_a_run_at_a_terminal_and_what_can_be_done_with_it():
    config = council("yes", "slow", "no")
    terminal = Terminal("council", "run", config, "Ship?")
    await terminal.expect("Sealed openings: waiting for s1 (")
    Path("go").touch()
    run = await terminal.end()
    assert run.status == 0
    for words in ("Openings", "Verdict: yes", "s2 wanted no", "\\x1b[2J[bold]yet"):
        assert words in run.out
    [file] = Path().glob("test-*.json")
    assert file.stat().st_mode & 0o077 == 0

    checked = (await piped("council", "verify", file, "--json")).json
    assert (checked["checked_on_chain"], checked["outcome"]["verdict"]) == (True, "yes")
    offline = await piped("council", "verify", file, "--offline", "--rule", "majority")
    assert (offline.status, "chain was not read" in offline.out) == (0, True)
    assert checked["outcome"]["root"] in offline.out
    unexpected = await piped("council", "verify", file, "--rule", "unanimity", "--json")
    assert (unexpected.status, unexpected.code) == (1, "unexpected_council")
    released = Path(__file__).with_name("released") / "transcript-1.json"
    elsewhere = await piped("council", "verify", released)
    assert (elsewhere.status, "--offline" in elsewhere.err) == (1, True)
    assert (await piped("council", "report", file)).status == 0
    assert "<h1>yes" in file.with_suffix(".html").read_text()

    council("yes", "slow", "no", top='rule = "unanimity"')
    again = (await piped("council", "follow-up", config, "Now?", "--json")).json["outcome"]
    assert (again["votes"][0]["reason"], again["rule"]) == ("Fine, after 1 runs", "unanimity")

    seat = await piped("identity", "derive", "council/test/s0", "--name", "s0", "--json")
    assert seat.json["address"] == again["seats"][0]["address"]  # and so its funds can be had


@pytest.mark.parametrize(
    ("minds", "top", "status"),
    [
        (["no"], 'options = ["yes", "no"]', 5),
        (["no"], 'options = ["yes", "no"]\naccept = "no"', 0),
        (["yes", "no"], 'options = ["yes", "no"]', 6),
        (["no"], "", 0),
    ],
)
async def test_the_exit_status_gives_the_verdict(minds, top, status):
    run = await piped("council", "run", council(*minds, top=top), "Ship?", "--json")
    assert (run.status, run.json["accepted"]) == (status, not status)


async def test_mistakes_are_named_and_cost_nothing(network):
    Path("empty.txt").write_text("\n")
    for top, arguments, says in [
        ('rule = "majorty"', ["?"], "`majority`"),
        ('options = ["a"]\naccept = "b"', ["?"], "`accept` has b"),
        ("deadline = 300", ["?"], "with a unit"),
        ("max_fees = 1", ["?"], "needs a unit"),
        ('[[seat]]\nname = "x"', ["?"], "`seat[1]`: A seat is one mind"),
        ('[[seat]]\naddress = "x"\npersona = "y"', ["?"], "`persona` does nothing"),
        ('[[seat]]\nname = "x"\nrules = "tests"', ["?"], "x: "),
        ('grant = "absent.txt"', ["?"], "grant's file"),
        ("", [], "no question"),
        ("", ["?", "--file", "empty.txt"], "empty"),
        ("", ["?", "--diff", "minds.py"], "diff"),
        ("", ["?", "--file", "minds.py", "--material", "x"], "do not go together"),
        ("", ["?", "--transcript", "council.toml"], "Cannot keep"),
    ]:
        run = await piped("council", "run", council("yes", top=top), *arguments)
        assert (run.status, says in run.err) == (2, True), run.err
    keystore = Keystore(Path(os.environ["ALGOCHAT_HOME"]))
    assert [await sent_by(network, entry) for entry in keystore.entries().values()] == [[]]


async def test_the_examples_with_models_are_priced_with_no_key(network):
    most = 40_000 if await note_limit(network) > 1024 else 60_000
    for name in ("choice", "open-question"):
        price = (await piped("cost", "council", EXAMPLES / f"{name}.toml", "--json")).json
        assert price["seats"] == 3
        assert 20_000 < price["least_microalgos"] < price["total_microalgos"] < most


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    git("add", *files)
    git("commit", "-m", "A change")


async def sign_off(*diff):
    example = EXAMPLES / "sign-off.toml"
    arguments = ("--diff", "-", "--transcript", "run.json")
    return (await piped("council", "run", example, *arguments, stdin=git(*diff))).status


async def test_a_note_passes_only_the_judged_commit_by_the_expected_council():
    git("init")
    commit({"README.md": "Words.\n"})
    commit({"docs/a.md": HARMLESS})
    assert await sign_off("show") == 0
    command = (await piped("council", "attest", "run.json", "--json")).json["check_command"]
    check = shlex.split(command)[1:]
    assert json.loads(git("notes", "--ref", "council", "show"))["verdict"] == "proceed"
    assert (await piped(*check)).status == 0
    assert (await piped("council", "attest", "--check", "--rule", "median")).status == 2
    assert (await piped(*check, "--seat", "ANOTHER", "--json")).code == "unexpected_council"

    judged = git("rev-parse", "HEAD").strip()
    git("reset", "--soft", "HEAD^")
    commit({"app.py": RISKY})
    assert (await piped(*check, "--json")).code == "not_attested"
    assert (await piped("council", "attest", "run.json", "--json")).code == "other_material"
    git("notes", "--ref", "council", "copy", judged, "HEAD")
    assert (await piped(*check, "--json")).code == "other_material"

    assert await sign_off("show") == 5
    assert (await piped("council", "attest", "run.json")).status == 0
    assert (await piped(*check, "--offline")).status == 5


async def test_any_diff_of_the_change_is_the_material_and_no_other(monkeypatch):
    git("init")
    commit({"a.py": "if x:\n    y()\nz()\n", "docs/a.md": "Words.\n"})
    await (await Change.find("HEAD", None)).check_is(git("show"))
    commit({"a.py": "if x:\n    y()\n    z()\n", "docs/a.md": HARMLESS})
    Path("a.py").chmod(0o755)
    commit({"docs/b.md": HARMLESS, "a.py": Path("a.py").read_text()})
    right = [git("diff", *form, "HEAD~2") for form in ([], ["-U0"], ["--full-index"])]
    right.append(git("format-patch", "--stdout", "HEAD~2"))
    wrong = [right[0].replace("+    z()", "+  z()"), git("diff", "HEAD~2", "--", "docs"), ""]
    wrong.append(right[0].replace("100755", "100644"))
    monkeypatch.chdir("docs")
    change = await Change.find("HEAD", "HEAD~2")
    for diff in right:
        await change.check_is(diff)
    for diff in wrong:
        with raises(BadData, "other_material"):
            await change.check_is(diff)


@pytest.mark.parametrize(
    "disguise",
    [
        "--- docs/app.py\n+++ docs/app.py\n",  # git drops the first folder, whatever it is
        "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-get(url)\n+get(url)\n"
        "--- docs/app.py\n+++ docs/app.py\n",
    ],
)
async def test_a_diff_that_git_and_the_seats_read_differently_is_not_the_material(disguise):
    git("init")
    commit({"app.py": "get(url)\n", "docs/app.py": "\n", "old name": "é\n" * 9})
    commit({"app.py": RISKY})
    change, hunk = await Change.find("HEAD", None), f"@@ -1 +1 @@\n-get(url)\n+{RISKY}"
    await change.check_is(f"--- a/app.py\n+++ b/app.py\n{hunk}")
    with raises(BadData, "other_material"):
        await change.check_is(disguise + hunk)

    git("mv", "old name", "new né")
    git("rm", "docs/app.py")
    commit({"logo.png": "\0", "empty": "", "a\tb": "no newline"})
    await (await Change.find("HEAD", None)).check_is(git("show", "--binary"))


async def test_a_check_passes_a_partial_run_only_if_told_to():
    git("init")
    commit({"a": "1\n"})
    arguments = (council("yes", "yes", "gagged"), "?", "--diff", "-", "--transcript", "run.json")
    assert (await piped("council", "run", *arguments, stdin=git("show"))).status == 0
    command = (await piped("council", "attest", "run.json", "--json")).json["check_command"]
    check = [*shlex.split(command)[1:], "--offline"]
    strict = await piped(*check)
    assert (strict.status, "Not passed: a seat was absent" in strict.out) == (5, True)
    assert (await piped(*check, "--allow-partial")).status == 0


async def test_a_shallow_clone_is_not_taken_for_a_first_commit(monkeypatch):
    git("init")
    commit({"a": "1"})
    commit({"a": "2"})
    git("clone", "--depth", "1", Path.cwd().as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    with raises(BadInput, "no_commit", match="--deepen"):
        await Change.find("HEAD", None)
