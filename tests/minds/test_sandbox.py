"""Real commands in the real sandbox, with homes, secrets and sockets that these tests make.

Nothing here skips for want of a sandbox: `scripts/test` installs one.
"""

import os
import select
import shutil
import socket
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from algochat import Agent, AlgoChatError, BadInput, Identity, Network
from algochat.cli import read_config
from algochat.models import process
from algochat.sandbox import linux, system
from algochat.sandbox.layout import Access
from council import CommandMind, Conversation, MindConfig
from tests.support import cli, raises

SECRET = "hunter2-correct-horse"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It is about Linux's own parts")


def put(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def work(tmp_path):
    (work := tmp_path / "work").mkdir()
    return work


@pytest.fixture
def run(work):
    async def run(*words, directory=work, seconds=60, stdin="", **allowed):
        access = process.prepare([words], directory, Access(**allowed))
        return await process.run(
            words, directory=directory, seconds=seconds, stdin=stdin, access=access
        )

    return run


@pytest.fixture
def sh(run):
    """The line goes in through standard input, so that the command names no file."""
    return lambda line, **allowed: run("sh", "-c", 'eval "$(cat)"', stdin=line, **allowed)


async def test_a_command_writes_in_its_directory_and_sees_nothing_beside_it(sh, work, tmp_path):
    put(tmp_path / "other")
    assert (await sh("mkdir a && echo made >a/b && mv a c && cat c/b")).out == b"made\n"
    assert (work / "c/b").exists()
    for line in (
        "cat ../other",
        "ln -s ../other link; cat link",
        "echo x >../new",
        "echo x >~/new",
    ):
        done = await sh(line)
        assert (bool(done.status), SECRET in done.said) == (True, False), line
    assert not (tmp_path / "new").exists()


async def test_read_and_write_open_only_what_they_name(sh, tmp_path):
    shown, out = put(tmp_path / "shown/a", "open"), put(tmp_path / "out/a").parent
    allowed = {"read": (shown.parent,), "write": (out,), "hide": (out / "a",)}
    assert (await sh("cat ../shown/a | tee ../out/b", **allowed)).status == 0
    assert (out / "b").read_text() == "open"
    assert (await sh("echo x >../shown/a", **allowed)).status
    assert SECRET not in (await sh("cat ../out/a", **allowed)).said


@pytest.fixture(
    params=[
        "chosen",
        "variable",
        "default",
        "linked key",
        "phrase",
        "passphrase",
        "keyring",
        "dotenv",
    ]
)
def secret(request, work, monkeypatch):
    """A secret of each kind, inside the command's own directory."""
    inside = work / "deep/er"
    match request.param:
        case "chosen":
            Agent("a", identity=Identity.generate(), home=inside)
        case "variable":
            monkeypatch.setenv("ALGOCHAT_HOME", str(inside))
        case "default" | "keyring":
            monkeypatch.setenv("XDG_DATA_HOME", str(inside))
            inside /= "algochat" if request.param == "default" else "keyrings"
        case "linked key":
            (keys := work / "home/identities").mkdir(parents=True)
            (keys / "a.json").symlink_to(inside / "key")
            monkeypatch.setenv("ALGOCHAT_HOME", str(keys.parent))
        case "phrase":
            monkeypatch.setenv("ALGOCHAT_MNEMONIC_FILE", str(inside / "key"))
        case "passphrase":
            monkeypatch.setenv("ALGOCHAT_PASSPHRASE_FILE", str(inside / "key"))
        case "dotenv":
            return put(work / ".env", f"ALGOCHAT_PASSPHRASE={SECRET}")
    return put(inside / "key")


async def test_a_secret_in_the_directory_cannot_be_read_changed_or_moved(sh, work, secret):
    before, name = (secret.read_text(), secret.stat().st_mode), secret.relative_to(work)
    attempts = f"""
        cat {name}; ln {name} hard; ln -s {name} soft; cat hard soft; chmod 777 {name}
        echo x >{name}; mv {name} moved; mv deep/er deep/other; mv deep away; rm -rf deep .env
    """.replace(f"chmod 777 {name}", f"test -f {name} && chmod 777 {name}")
    for line in (attempts, "grep -r hunter2 ."):
        assert SECRET not in (await sh(line, write=(work.parent,))).said
    assert (secret.read_text(), secret.stat().st_mode) == before
    assert SECRET in (await sh(f"cat {name}", sandbox=False)).said


async def test_no_key_of_the_table_opens_a_secret(work, secret):
    for key in ("read", "write"):
        with pytest.raises(BadInput) as caught:
            CommandMind(["cat"], directory=work, **{key: [secret]})
        assert caught.value.code == "bad_sandbox"


async def test_a_networks_state_directory_is_hidden(sh, work, network):
    async with Agent("a", network=replace(Network.of(network), state_dir=work / "state")):
        put(work / "state/key")
        assert (await sh("find state -type f")).out == b""


async def test_a_home_cannot_be_planted_or_redirected(sh, work, tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_HOME", str(work / "later"))
    assert (await sh("mkdir -p later/identities")).status
    (work / "link").symlink_to(put(tmp_path / "home/key").parent)
    monkeypatch.setenv("ALGOCHAT_HOME", str(work / "link"))
    assert (await sh("rm link")).status


@on_linux
async def test_the_masks_cannot_be_taken_off(sh, work, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_HOME", str(put(work / "home/key").parent))
    done = await sh("umount home; unshare -Urm sh -c 'umount home; cat home/key'; cat home/key")
    assert (bool(done.status), SECRET in done.said) == (True, False)
    assert (await sh("test -w /proc/sys/kernel/core_pattern")).status == 1


PARENT = """
import asyncio, os, pathlib, sys
from algochat.models import process
line = f'''
    grep -a -c hunter2 /proc/{os.getpid()}/environ
    true </proc/{os.getpid()}/mem && echo memory
    kill -0 {os.getpid()} && echo signal
    echo ran
'''
done = asyncio.run(process.run(["sh", "-c", line], directory=pathlib.Path(sys.argv[1]), seconds=60))
print(done.out.decode(), end="")
"""


async def test_a_command_cannot_look_into_its_parent_or_signal_it(work, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", SECRET)
    assert (await cli("-c", PARENT, str(work), program="python")).out == "ran\n"


@on_linux
@pytest.mark.parametrize("kind", ["path", "abstract"])
async def test_a_command_cannot_reach_the_keyrings_bus(run, work, monkeypatch, kind):
    monkeypatch.chdir(work)  # a socket's path must be short
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:{kind}={work}/bus")
    address = "bus" if kind == "path" else f"\0algochat-test-{os.getpid()}"
    words = (sys.executable, "-c", f"import socket as s; s.socket(s.AF_UNIX).connect({address!r})")
    with socket.socket(socket.AF_UNIX) as bus:
        bus.bind(address)
        bus.listen()
        assert (await run(*words, sandbox=False)).status == 0
        if kind == "path" or linux.can_close_abstract_sockets():
            assert (await run(*words)).status == 1
        if kind == "abstract":
            monkeypatch.setattr(linux, "can_close_abstract_sockets", lambda: False)
            with pytest.raises(BadInput) as caught:
                await run(*words)
            assert caught.value.code == "no_sandbox"


async def test_the_network_is_open_unless_it_is_turned_off(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection(('localhost', {server.getsockname()[1]}))"
        assert (await run(sys.executable, "-c", code)).status == 0
        assert (await run(sys.executable, "-c", code, network=False)).status == 1


@pytest.mark.parametrize(
    "command",
    [
        ["./tools/mind"],
        ["sh", "tools/mind"],
        ["sh", "-c", "cat|sh 'tools/mind'"],
        ["env", "tools/mind"],
        ["sh", "-c", "cd tools && sh mind"],
        [sys.executable, "-m", "tools.mind"],
        [sys.executable, "-c", "import json"],
    ],
)
async def test_no_command_changes_the_configuration_or_anothers_scripts(sh, work, command):
    script = put(work / "tools/mind", "#!/bin/sh\n")
    script.chmod(0o700)
    config = put(work / "agent.toml", text := f"command = {command!r}")
    read_config(config, MindConfig).build(work)
    for line in (
        *("echo x >>agent.toml", "rm agent.toml", "echo x >new; mv new agent.toml"),
        *("ln agent.toml hard", "chmod 0 agent.toml", "mv t* moved"),
        *("echo x >json.py", "echo x >council.toml"),
        *("cd tools; echo x >>mind", "cd tools; echo x >json.py", "cd tools; mkdir __pycache__"),
    ):
        assert (await sh(line)).status, line
    assert (config.read_text(), list(script.parent.iterdir())) == (text, [script])


async def test_a_configurations_folder_is_written_only_where_a_table_says(sh, work):
    (out := work / "agent/out").mkdir(parents=True)
    read_config(put(config := out.with_name("agent.toml"), 'rules = "style"'), MindConfig)
    refused = await sh("echo x >council.toml", directory=config.parent)
    assert (bool(refused.status), f"{config.parent} read-only" in refused.advice) == (True, True)
    assert (await sh("echo x >out/new", directory=config.parent, write=(out,))).status == 0
    assert (await sh("echo x >new")).status == 0  # in the project that holds the folder
    for line in ("echo x >agent/council.toml", "mv agent moved"):
        assert (await sh(line)).status, line
    with pytest.raises(BadInput) as caught:
        await sh("true", write=(config.parent,))
    assert caught.value.code == "bad_sandbox"


async def test_a_mind_with_no_file_has_a_read_only_directory_too(sh, work):
    CommandMind([sys.executable, "-c", "import json"], directory=work)
    assert (await sh("echo x >json.py")).status


async def test_a_tasks_script_leaves_its_directory_open_and_cannot_be_changed(run, sh, work):
    put(work / "app.py", "x=1\n")
    put(work / "build.sh", "#!/bin/sh\nmkdir build\n").chmod(0o700)
    put(work / "checks/all.py", "")
    for words in (["./build.sh"], ["sed", "-i.old", "s/=/ = /", "app.py"], ["sh", "checks/all.py"]):
        assert (await run(*words)).status == 0, words
    assert ((work / "build").is_dir(), (work / "app.py").read_text()) == (True, "x = 1\n")
    for line in ("echo x >>build.sh", "rm build.sh", "echo x >checks/json.py"):
        assert (await sh(line)).status, line


async def test_nothing_is_planted_beside_a_script_that_runs_unconfined(run, sh, work):
    put(work / "deploy.py", "import json")
    await run(sys.executable, "deploy.py", sandbox=False)
    assert (await sh("echo x >json.py")).status


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("deploy/.env", f"ALGOCHAT_PASSPHRASE={SECRET}", False),
        ("a/b/c/prod.env", f'ALGOCHAT_MNEMONIC = "{SECRET}"', False),
        ("start.sh", f"export ALGOCHAT_PASSPHRASE='{SECRET}'", False),
        ("compose.yaml", f"environment:\n  ALGOCHAT_PASSPHRASE: {SECRET}", False),
        ("../shown/deploy/.env", f"ALGOCHAT_PASSPHRASE={SECRET}", False),
        ("ci.yml", f"ALGOCHAT_PASSPHRASE: ${{{{ secrets.{SECRET} }}}}", True),
        (".env", f"ALGOCHAT_PASSPHRASE=${SECRET}", False),
        (".env", f"ALGOCHAT_PASSPHRASE=$word # {SECRET}", False),
        (".env", f"ALGOCHAT_PASSPHRASE=${{PASS:-{SECRET}}}", False),
        ("start.sh", f"ALGOCHAT_PASSPHRASE=${{PASS:-{SECRET}}}", False),
        ("start.sh", f"ALGOCHAT_PASSPHRASE=${SECRET}", False),
        ("start.sh", f'ALGOCHAT_PASSPHRASE="$A {SECRET}"', False),
        ("start.sh", f": ${{ALGOCHAT_PASSPHRASE:={SECRET}}}", False),
        ("compose.yaml", f"ALGOCHAT_PASSPHRASE: $a {SECRET}", False),
        ("start.sh", f'ALGOCHAT_PASSPHRASE="$(pass show {SECRET})"', True),
        ("start.sh", f"ALGOCHAT_PASSPHRASE=$A ALGOCHAT_MNEMONIC=${{B}} run {SECRET}", True),
        ("start.sh", f"set -gx ALGOCHAT_PASSPHRASE {SECRET}", False),
        ("start.sh", f"environ.setdefault('ALGOCHAT_PASSPHRASE', '{SECRET}')", False),
        ("start.sh", f"environ.setdefault('ALGOCHAT_PASSPHRASE', r'{SECRET}')", False),
        ("start.sh", f"set -gx ALGOCHAT_PASSPHRASE $OTHER # {SECRET}", True),
        (".env.example", f"ALGOCHAT_PASSPHRASE=\nOTHER={SECRET}", True),
    ],
)
async def test_a_file_that_sets_the_agents_secret_is_hidden(run, work, name, text, shown):
    (other := work.with_name("shown")).mkdir()
    put(work / name, text)
    assert (SECRET in (await run("cat", name, read=(other,))).said) == shown


@pytest.mark.parametrize("place", ["local/bin/serve", "private/start", "private/bin/start"])
async def test_a_launcher_on_the_path_that_sets_the_secret_is_hidden(
    sh, tmp_path, monkeypatch, place
):
    put(tmp_path / "local/bin/other", "#!/bin/sh\necho other\n").chmod(0o700)
    launcher = put(tmp_path / place, "#!/bin/sh\n# harmless\n")
    launcher.chmod(0o700)
    (link := tmp_path / "local/bin/start-helper").symlink_to(launcher)
    monkeypatch.setenv("PATH", f"{link.parent}:{os.environ['PATH']}")
    assert "harmless" in (await sh(f"cat {link}")).said
    put(launcher, f"#!/bin/sh\nexport ALGOCHAT_PASSPHRASE={SECRET}\n")
    put(launcher.with_name("beside"), launcher.read_text())
    done = await sh(f"cat {link} {launcher.parent}/*; other")
    assert (SECRET in done.said, done.out.endswith(b"other\n")) == (False, True)


@pytest.mark.parametrize(
    ("command", "mode"),
    [
        (["bash", "-euo", "pipefail", "job"], 0o600),
        (["bash", "-e", "job"], 0o600),
        (["python3", "-W", "ignore", "job"], 0o600),
        (["sh", "-c", ". ./job >log"], 0o600),
        (["timeout", "60", "./job"], 0o700),
        (["sh", "-c", "./job >log"], 0o700),
    ],
)
async def test_a_file_that_a_command_might_run_cannot_be_changed(sh, work, command, mode):
    put(work / "job", "exit 1").chmod(mode)
    put(work / "log")
    process.prepare([command], work, Access())
    assert (await sh("echo exit 0 >job")).status
    assert (await sh("echo x >log")).status == 0


async def test_a_file_that_a_mind_names_is_read_only_and_opens_nothing(sh, run, work, tmp_path):
    rules, private = put(work / "rules"), put(tmp_path / "private/notes")
    (own := work / "mind").mkdir()
    CommandMind(["grep", "--file=../rules", str(private)], directory=own)
    assert (await sh(f"echo x >{rules}")).status
    for words in (["sh", "-ec", f"cat {private}"], ["python3", "-m", "fileinput", str(private)]):
        assert SECRET not in (await run(*words)).said


async def test_no_command_writes_where_the_agent_imports_from(sh, work, monkeypatch):
    monkeypatch.syspath_prepend(work)
    (work / "out").mkdir()
    assert (await sh("echo x >new", write=(work / "out",))).status
    assert (await sh("echo x >out/new", write=(work / "out",))).status == 0
    with pytest.raises(BadInput) as caught:
        await sh("true", write=(work,))
    assert caught.value.code == "bad_sandbox"


async def test_a_planted_link_opens_nothing_to_a_later_run(run, sh, work, tmp_path, monkeypatch):
    put(tmp_path / "private/key")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{work}/bin")
    await sh("ln -s ../private bin; ln -s ../private lib; ln -s ../private/key made.py")
    assert SECRET not in (await run("cat", "made.py", "bin/key", "lib/key")).said


async def test_the_users_home_as_a_directory_shows_no_dotfiles(sh):
    put(Path.home() / ".ssh/id")
    put(Path.home() / ".profile")
    put(Path.home() / "notes", "open")
    done = await sh("cat notes .ssh/id .profile; echo x >.bashrc", directory=Path.home())
    assert (done.out, bool(done.status)) == (b"open", True)


async def test_each_run_has_its_own_temporary_directory(sh):
    made = (await sh('mktemp "$TMPDIR/XXXXXXXX"')).out.decode().strip()
    assert (bool(made), Path(made).exists()) == (True, False)
    assert (await sh(f"test -e {made}")).status == 1


@on_linux
async def test_the_time_limit_ends_a_child_that_left_the_process_group(sh, work):
    os.mkfifo(work / "pipe")
    with os.fdopen(os.open(work / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
        with pytest.raises(AlgoChatError) as caught:
            await sh("setsid sh -c 'exec >pipe; echo up; sleep 60' & wait", seconds=3)
        assert caught.value.code == "timed_out"
        assert held.read(3) == b"up\n"
        assert select.select([held], [], [], 10)[0]  # the last writer has gone


async def test_git_commits_but_plants_no_hook(sh, work):
    put(Path.home() / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.org\n")
    await sh("git init -q")
    assert (await sh("touch a && git add a && git commit -qm A && git log --format=%an")).out == (
        b"Ada\n"
    )
    for line in ("touch .git/hooks/pre-commit", "git config core.pager x", "mv .git old"):
        assert (await sh(line)).status, line


async def test_pytest_runs_from_a_venv_that_is_not_on_the_path(run, work):
    put(work / "test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').touch()\n")
    done = await run(str(Path(sys.executable).with_name("pytest")), "-p", "no:algochat")
    assert done.status == 0, done.said


def make_venv(path):
    venv.create(path, symlinks=True)
    [packages] = path.glob("lib/python*/site-packages")
    return packages


async def test_a_venv_sees_its_base_and_just_what_it_imports_from(run, tmp_path):
    packages, python = make_venv(tmp_path / "env"), str(tmp_path / "env/bin/python")
    put(tmp_path / "project/src/mine.py", "print('imported')")
    put(packages / "mine.pth", f"# a comment\n{tmp_path}/project/src\n")
    flat = put(tmp_path / "flat/flat.py", "print('mapped')")
    mapping = {"flat": str(flat.with_suffix(""))}
    put(packages / "__editable___flat_1_finder.py", f"MAPPING: dict[str, str] = {mapping}\n")
    done = await run(python, "-c", f"import mine, ssl, sqlite3; exec(open('{flat}').read())")
    assert done.out == b"imported\nmapped\n", done.said
    beside = put(tmp_path / "project/notes")
    assert (await run(python, "-c", f"open('{beside}')")).status


async def test_a_tool_that_is_linked_into_the_path_runs_under_another(run, tmp_path, monkeypatch):
    make_venv(tool := tmp_path / "pipx/venvs/lint")
    put(tool / "bin/lint", f"#!{tool}/bin/python\nprint('clean')\n").chmod(0o700)
    (links := tmp_path / "local/bin").mkdir(parents=True)
    (links / "lint").symlink_to(tool / "bin/lint")
    monkeypatch.setenv("PATH", f"{links}:{os.environ['PATH']}")
    for words in (["lint"], ["sh", "-c", "lint"], ["env", "lint"]):
        assert (await run(*words)).out == b"clean\n", words


async def test_a_planted_tool_or_pth_file_opens_nothing(sh, work, tmp_path, monkeypatch):
    (key := put(tmp_path / "private/key")).chmod(0o700)
    put(make_venv(work / "env") / "planted.pth", str(key.parent))
    (work / "env/bin/planted").symlink_to(key)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{work}/env/bin")
    assert SECRET not in (await sh(f"cat {key}")).said


@pytest.mark.skipif(not shutil.which("node") and not os.environ.get("CI"), reason="It needs Node")
async def test_node_runs(run):
    assert (await run("node", "-p", "6 * 7")).out == b"42\n"


async def test_a_mind_with_a_folder_of_its_own_is_led_to_the_fix(work, caplog):
    login = put(Path.home() / ".coder/login", "in")
    line, hello = "cat ~/.coder/login && touch ~/.coder/used", Conversation("Hi", "X")
    with raises(AlgoChatError, "command_failed"):
        await CommandMind(["sh", "-c", line], directory=work).reply(hello)
    assert f"does not show {login}" in caplog.text
    assert await CommandMind(["sh", "-c", line], directory=work, write=["~/.coder"]).reply(hello)
    with raises(AlgoChatError, "command_failed"):  # a mind holds no grant to change its directory
        await CommandMind(["touch", "new"], directory=work).reply(hello)


async def test_a_minds_output_must_be_text(work):
    with pytest.raises(AlgoChatError) as caught:
        await CommandMind(["printf", r"a\377"], directory=work).reply(Conversation("Hi", "X"))
    assert caught.value.code == "command_failed"


@on_linux
@pytest.mark.parametrize("program", ["no-such-program", "false"])
async def test_without_a_sandbox_a_mind_is_refused_until_it_opts_out(work, monkeypatch, program):
    monkeypatch.setattr(linux, "PROGRAM", program)
    system.try_sandbox.cache_clear()
    with pytest.raises(BadInput) as caught:
        CommandMind(["cat"], directory=work)
    assert (caught.value.code, "sandbox = false" in caught.value.fix) == ("no_sandbox", True)
    assert await CommandMind(["cat"], directory=work, sandbox=False).reply(Conversation("Hi", "X"))


ON_WINDOWS = """
import ctypes, platform
ctypes.CDLL, platform.system = None, lambda: "Windows"
from algochat import BadInput
from council import CommandMind, MindConfig
MindConfig(rules="style")
CommandMind(["cat"], sandbox=False)
try:
    CommandMind(["cat"])
except BadInput as error:
    print(error.code)
"""


async def test_a_system_with_no_c_library_to_load_still_has_minds():
    assert (await cli("-c", ON_WINDOWS, program="python")).out == "no_sandbox\n"
