"""A new user's walk through every command: at a terminal, and with --json and no standard input.

It starts with no configuration, but for free ports in place of the localnet's usual ones.
"""

import json
import re
import shutil
import signal
import subprocess
from functools import cache
from pathlib import Path

import jsonschema
import pytest

from algochat import Agent, Call, Identity, RecoveryPhrase
from algochat.cli import catalog
from algochat.cli.schema import Signature
from tests.cli.shell import Piped, Terminal, piped

ROOT = Path(__file__).parents[2]
OPERATIONS = {operation.command: operation for operation in catalog.operations()}
ADDRESS, TXID = r"\b[A-Z2-7]{58}\b", r"\b[A-Z2-7]{52}\b"
NEW_PASSPHRASE = [("New passphrase", "correct horse"), ("Once more", "correct horse")]
WORKER = """
name = "worker"
[roots]
ada = ["read:*"]
[[policy]]
scope = "read:payroll"
action = "review"
approvers = ["ada"]
[tasks.count]
scope = "read:{path}"
arguments = { path = "path" }
command = ["wc", "-l", "{path}"]
"""


@cache
def validator(command):
    return jsonschema.Draft202012Validator(Signature(OPERATIONS[command]).output_schema())


class User:
    def __init__(self, at_terminal):
        self.at_terminal = at_terminal
        self.covered = set()
        self.running = []

    async def __call__(self, line, *more, says="", status=0, answers=(), **variables):
        """Run a command for its output. Without a terminal, `variables` stand for the answers."""
        command = self.start(line, *more, **({} if self.at_terminal else variables))
        for prompt, answer in answers if self.at_terminal else ():
            await command.expect(prompt)
            command.type(f"{answer}\n")
        return await self.finish(command, says=says, status=status)

    def start(self, line, *more, **variables):
        words = line.split()
        if self.at_terminal:
            command = Terminal(*words, *more, **variables)
        else:
            command = Piped(*words, *more, "--json", **variables)
        command.name = " ".join(words[:2]) if " ".join(words[:2]) in OPERATIONS else words[0]
        self.running.append(command)
        return command

    async def finish(self, command, *, says="", status=0):
        run = await command.end()
        self.running.remove(command)
        story = f"{command.name}: {run.out}{run.err}"
        assert run.status == status, story
        assert says in run.out, story
        assert run.out.strip(), story
        assert "Traceback" not in story, story
        failed = "error: " in run.out if self.at_terminal else self._check_json(command, run)
        if not failed:
            self.covered.add(command.name)
        return run.out

    def _check_json(self, command, run):
        objects = [json.loads(line) for line in run.out.splitlines()]
        assert len(objects) == 1 or Signature(OPERATIONS[command.name]).is_stream
        for fields in objects:
            assert next(iter(fields)) == "schema_version"
            if "error" in fields:
                assert all(fields["error"][key] for key in ("code", "message", "fix"))
                return True
            validator(command.name).validate(fields)
        return False


def first(pattern, text):
    return re.search(pattern, text)[0]


async def get_started(user):
    await user("localnet status")
    await user("init alice", says="alice")
    await user("whoami", says="alice")
    await user("init bob --skill review")
    await user("send bob hello --as alice")
    await user("inbox --as bob", says="hello")
    await user("doctor", says="published")
    await user("fund --as alice", "5 ALGO")
    await user("pay bob --as alice", "2 ALGO")
    await user("sweep alice --yes --as bob")
    await user("fund --from alice --as bob", "3 ALGO")
    await user("balance --as bob", says="3 ALGO" if user.at_terminal else "3000000")
    await user("introspect send", says="--reply-to")
    await user("completion zsh", says="compdef")
    await user("mcp --setup --as bob", says="--as=bob")


async def talk(user):
    listening = user.start("listen --as bob")
    while "anyone" not in listening.shown():  # it says nothing when it starts to listen
        await user("send bob anyone --as alice")
    listening.signal(signal.SIGINT)
    await user.finish(listening, says="anyone")
    await user("wait --sender alice --as bob", says="anyone")
    await user("history bob --limit 1 --as alice", says="anyone")
    Path("picture").write_bytes(bytes(range(256)))
    await user("cost --attach picture --to bob --as alice")
    await user(
        "save --as bob", first(TXID, await user("send bob --attach picture --as alice")), "got"
    )
    assert Path("got").read_bytes() == bytes(range(256))

    room = first(ADDRESS, await user("room create --as alice"))
    await user(f"room invite {room} bob --as alice", says="bob")
    await user(f"room post {room} welcome --as alice")
    await user("room list --as bob", says=room)
    await user(f"room history {room} --as bob", says="welcome")
    await user("prune --older-than 90d --as bob", says="messages")
    await user(f"room leave {room} --as bob")
    await user(f"room remove {room} bob --as alice")


async def remember(user):
    await user("memory set plan Friday --term short --as alice")
    await user("memory cost plan Friday --as alice")
    for line in ("get plan", "list pl", "search friday"):
        await user(f"memory {line} --as alice", says="Friday")
    for verb in ("promote", "share", "unshare", "forget"):
        await user(f"memory {verb} plan --as alice", says="plan")


async def meet(user):
    bob = first(ADDRESS, await user("find --skill review --as alice"))
    await user("publish --description Reviews --as bob")
    await user("card bob --as alice", says="Reviews")
    carol = first(ADDRESS, await user("init carol --home elsewhere"))
    await user(f"contact add {bob} bob --home elsewhere")
    await user("send bob stranger --home elsewhere")
    await user(f"contact accept {carol} c --as bob")
    await user("contact rename c carol --as bob")
    await user("contact list --as bob", says="carol")
    shown = await user("contact show carol --as bob")
    await user("contact verify carol --as bob", first(r"([0-9A-F]{4} ){3}[0-9A-F]{4}", shown))
    await user("psk create carol --out link --as bob")
    await user("psk add link --home elsewhere")
    await user("psk remove carol --as bob")
    for verb in ("block", "unblock", "remove"):
        await user(f"contact {verb} {carol} --as bob")


async def keep_keys(user):
    sealed = {"ALGOCHAT_PASSPHRASE": "correct horse"}
    await user("identity derive scout --home elsewhere", says="scout")
    await user("identity passphrase --as scout --home elsewhere", answers=NEW_PASSPHRASE, **sealed)
    unlock = [("Passphrase for scout", "correct horse")]
    await user("identity export --file words --as scout --home elsewhere", answers=unlock, **sealed)
    line = "identity import back --phrase-file words --home third"
    await user(line, answers=NEW_PASSPHRASE, **sealed)
    address = Identity.from_mnemonic(Path("words").read_text()).address
    await user("identity list --home third", says=address)

    phrase = RecoveryPhrase.generate()
    Path("phrase").write_text(phrase.text())
    async with Agent("robbed", identity=phrase.identity(), home="fourth") as robbed:
        fingerprint = robbed.keys.status().fingerprint
    await user("identity recover robbed --phrase-file phrase --yes --home fourth", says="robbed")
    await user(f"trust recovery {robbed.address} --as bob", fingerprint, says=robbed.address)
    await user(f"identity retire --to {address} --yes --home fourth", says=address)
    await user("backup saved --as scout --home elsewhere", answers=unlock, **sealed)
    line = "restore saved --phrase-file words --home fourth"
    await user(line, says=address, answers=NEW_PASSPHRASE, **sealed)
    for line in ("protect --file hers", "rotate", "unseal --phrase-file hers"):
        await user(f"identity {line} --as carol --home elsewhere")


async def delegate(user):
    unlock = [("Passphrase for ada", "correct horse")]
    person = "init ada --person" if user.at_terminal else "init ada --person --unattended"
    ada = first(ADDRESS, await user(person, answers=NEW_PASSPHRASE))
    await user("trust add ada read:notes --as bob")
    await user("trust list --as bob", says=ada)
    await user("trust signer ada ada --as bob")
    await user("trust remove ada --as bob")
    no_rules = "proceed" if user.at_terminal else '"policies": []'
    await user("policy show --as bob", says=no_rules)
    await user("policy clear --as bob", says=no_rules)

    for name, text in {"worker.toml": WORKER, "notes": "1\n2\n", "payroll": "1\n"}.items():
        Path(name).write_text(text)
    worker = user.start("serve worker.toml")
    await worker.expect("online")
    issued = await user("grant issue alice read:notes read:payroll --as ada", answers=unlock)
    grant = first(r"algochat-grant1:[\w-]+", issued)
    await user(f"grant inspect {grant}", says="read:notes")
    await user(f"grant add {grant} --as alice")
    await user("grant narrow bob read:notes --send --as alice")
    await user("grant list --as bob", says="read:notes")
    await user(f"grant show worker {grant} --as alice")
    await user("task list worker --as bob", says="count")
    await user("ask worker count --as bob", '{"path": "notes"}', says="2")
    await user("ask worker count --as bob", '{"path": "payroll"}', status=3, says="read:payroll")

    for verb, answers, status in (("approve", [("[y/N]", "y")], 0), ("deny", [], 3)):
        ask = ("ask worker count --until-approval --as alice", '{"path": "payroll"}')
        request = first(TXID, await user(*ask, status=6))
        review = first(r"\b[0-9a-f]{16}", await user(f"{verb} --as ada", answers=unlock))
        await user(f"{verb} {review} --as ada", answers=unlock + answers)
        await user(f"task wait {request} --as alice", status=status)
    await user(f"grant revoke {grant} --as ada", answers=unlock)
    ask = f"audit ask {grant} --worker worker --timeout 10 --as alice"
    await user(ask, says="count", status=6)  # bob is not running
    worker.signal(signal.SIGTERM)
    await user.finish(worker, says="count")

    for line in ("audit", "audit list", "audit tree"):
        await user(f"{line} --as worker", says="count")
    await user("audit export record --as worker")
    await user("audit verify record --receiver worker")


async def follow_jobs(user):
    namer = Agent("namer", home=Path("namer"), network="localnet")

    @namer.task(public=True, free_per_day=100)
    async def name(call: Call) -> str:
        return "Called " + await call.question("Which name?")

    async with namer:
        job = first(TXID, await user(f"ask {namer.address} name --no-wait --as bob"))[:8]
        await user(f"job wait {job} --non-interactive --as bob", status=6, says="Which name?")
        await user("job list --as bob", says=job)
        await user(f"job show {job} --as bob", says="Which name?")
        await user(f"job answer {job} Pat --as bob")
        await user(f"job wait {job} --as bob", says="Called Pat")
        await user(f"job cancel {job} --as bob", status=5, says="done")


async def serve_a2a(user):
    gateway = user.start("a2a serve alice --port 0 --as bob")
    await gateway.expect("token")
    gateway.signal(signal.SIGTERM)
    await user.finish(gateway, says="http://127.0.0.1:")


async def open_console(user):
    console = user.start("console --no-browser")
    await console.expect("link")
    console.signal(signal.SIGTERM)
    await user.finish(console, says="http://127.0.0.1:")


async def reach_people(user):
    Path("bridge.toml").write_text(f'agent = "alice"\nchannel = {10**17}\nusers.ada = {10**17 + 1}')
    await user("bridge discord bridge.toml --sweep", says="gave back")  # which asks Discord nothing
    Path("notify.toml").write_text('[[notify]]\nto = "alice"')
    notifying = user.start("notify notify.toml --as bob")
    await notifying.expect("Following")
    notifying.signal(signal.SIGTERM)
    await user.finish(notifying, says="Following")


async def convene(user):
    def git(line):
        return subprocess.check_output(["git", *line.split()], text=True)

    shutil.copy(ROOT / "examples/councils/sign-off.toml", "council.toml")
    git("init --quiet")
    git("config user.name A")
    git("config user.email a@example.com")
    git("commit --quiet --allow-empty -m Start")
    Path("README.md").write_text("Hello\n")
    git("add README.md")
    git("commit --quiet -m Greet")
    Path("change.diff").write_text(git("show"))
    await user("cost council council.toml --diff change.diff --as alice")
    run = "council run council.toml --diff change.diff --transcript run.json --as alice"
    await user(run, says="proceed")
    await user("council verify run.json", says="proceed")
    await user("council report run.json", says="run.html")
    await user("council attest run.json", says="--check")
    held = (await piped("council", "verify", "run.json", "--json")).json["outcome"]["run"]
    await user(f"council resume --run {held} --as alice", says="proceed")
    await user("council list --as alice", says=held)
    await user(f"council show {held} --as alice", says="proceed")
    await user("council follow-up council.toml Still? --as alice", says="proceed")
    await user(f"council forget {held} --as alice", says=held)
    await user("demo")


async def run_networks(user):
    await user("localnet start")
    await user("localnet stop")
    await user("localnet reset")
    foreground = user.start("localnet run --free-ports")
    await foreground.expect("http")
    foreground.signal(signal.SIGTERM)
    await user.finish(foreground)


@pytest.mark.parametrize("at_terminal", [True, False], ids=["terminal", "json"])
async def test_every_command(at_terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALGOCHAT_LOCALNET_PORTS", "0,0,0")
    user = User(at_terminal)
    try:
        for part in (get_started, talk, remember, meet, keep_keys, delegate, follow_jobs, convene):
            await part(user)
        await serve_a2a(user)
        await open_console(user)
        await reach_people(user)
        await run_networks(user)
    finally:
        for command in user.running:
            command.process.kill()
        await piped("localnet", "stop")
    assert sorted(OPERATIONS.keys() - user.covered) == []


def test_the_manual_lists_every_command_and_no_other():
    page = (ROOT / "docs/command-line.md").read_text()
    table = page[page.index("\n## Commands") : page.index("\n## Common options")]
    cells = (row.split("|")[1] for row in table.splitlines() if row.startswith("| `"))
    listed = {name for cell in cells for name in re.findall(r"`([a-z0-9-]+(?: [a-z-]+)?)", cell)}
    assert listed == OPERATIONS.keys()
