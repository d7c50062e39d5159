"""What a served agent's tasks, checks and mind can reach, and how their output comes back."""

import sys
from base64 import b64decode

import pytest

from algochat import BadInput, Refused, TaskFailed
from algochat.cli import Context, read_config
from algochat.sandbox import linux, system
from algochat.serve.log import Reporter
from algochat.serve.server import Server
from council import CommandMind, Council, LocalSeat
from council.config import CouncilFile
from tests.support import on_chain, raises

PRINT = '[tasks.print]\nscope = "t"\narguments = { x = "text" }\ncommand = ["printf", "{x}"]\n'


@pytest.fixture
def serve(served, alice):
    return lambda text, top="": served(f'{top}\nroots.{alice.address} = "all"\n{text}')


async def test_no_task_check_or_mind_reads_the_key(serve, alice, tmp_path):
    read = f'["sh", "-c", "cat {tmp_path}/home/identities/*; true"]'
    helper = await serve(
        f"""
        [tasks.read]
        scope = "t"
        command = {read}
        read = [".."]
        [tasks.checked]
        scope = "t"
        command = ["true"]
        check = ["cat", "{tmp_path}/home/identities/helper.json"]
        [tasks.open]
        scope = "t"
        command = {read}
        sandbox = false
        """,
        f'command = {read.replace("true", "echo nothing")}\ncontacts.a = "{alice.address}"',
    )
    assert helper.address in (await alice.ask(helper.address, "open"))["output"]
    assert (await alice.ask(helper.address, "read"))["output"] == ""
    assert await helper.reply_to(alice, "Hi") == "nothing"
    with pytest.raises(TaskFailed) as caught:
        await alice.ask(helper.address, "checked")
    assert caught.value.code == "check_failed"


async def test_no_path_names_a_script_or_what_it_would_import(serve, alice, folder):
    for name in ("mind.py", "lib/__init__.py", "checks/fast.sh", "out/old.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    helper = await serve(
        """
        [tasks.write]
        scope = "edit:{path}"
        arguments = { path = "path", how = ["fast"] }
        command = ["touch", "{path}"]
        check = ["sh", "checks/{how}.sh"]
        write = ["out"]
        """,
        f'command = ["{sys.executable}", "mind.py"]',
    )

    def write(path):
        return alice.ask(helper.address, "write", {"path": path, "how": "fast"})

    for path in ("mind.py", "json.py", "json/__init__.py", "lib/x.py", "checks/fast.sh", "checks"):
        with pytest.raises(Refused) as caught:
            await write(path)
        assert caught.value.code == "private_path"
    assert (await write("out/new.py"))["checked"]
    with pytest.raises(TaskFailed):
        await write("notes.txt")
    advice = (await helper.until("sandbox")).text
    assert (f"{folder} read-only" in advice, "write = " in advice) == (True, True)


async def test_no_caller_changes_a_file_that_a_check_names(serve, alice, folder):
    (work := folder / "work").mkdir()
    for name in ("wanted", "app.py", "other.py"):
        (work / name).write_text("good\n")
    helper = await serve(
        """
        [tasks.write]
        scope = "t"
        directory = "work"
        arguments = { path = "path" }
        command = ["truncate", "-s0", "{path}"]
        check = ["grep", "-f", "wanted", "other.py"]
        write = ["work/other.py"]
        [tasks.edit]
        scope = "t"
        directory = "work"
        command = ["sed", "-i.old", "s/good/better/", "app.py"]
        """
    )
    with pytest.raises(Refused) as caught:
        await alice.ask(helper.address, "write", {"path": "wanted"})
    assert caught.value.code == "private_path"
    await alice.ask(helper.address, "edit")
    assert (work / "app.py").read_text() == "better\n"
    with pytest.raises(TaskFailed) as failed:
        await alice.ask(helper.address, "write", {"path": "other.py"})
    assert failed.value.code == "check_failed"


async def test_the_owner_is_told_why_an_imported_project_is_read_only(
    serve, alice, tmp_path, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    monkeypatch.syspath_prepend(project)
    task = '[tasks.make]\nscope = "t"\ndirectory = "../project"\ncommand = ["touch", "new"]\n'
    helper = await serve(PRINT + task)
    [warning] = [event for event in helper.events if event.event == "sandbox"]
    assert (warning.level, "sys.path" in warning.text) == ("warning", True)
    helper.events.clear()
    with pytest.raises(TaskFailed):
        await alice.ask(helper.address, "make")
    assert (await helper.until("sandbox")).text.endswith(warning.text)


async def test_output_that_is_not_text_comes_back_as_its_bytes(serve, alice):
    helper = await serve(f"{PRINT}max_output_bytes = 6")
    done = await alice.ask(helper.address, "print", {"x": r"\211PNG\000\377"})
    assert b64decode(done.pop("output_base64")) == b"\x89PNG\0\xff"
    assert done == {"cut": False, "checked": False}
    done = await alice.ask(helper.address, "print", {"x": r"abc\200defg\377"})
    assert (b64decode(done["output_base64"]), done["cut"]) == (b"\x80defg\xff", True)


@pytest.mark.skipif(sys.platform != "linux", reason="Only on Linux can the sandbox be missing")
async def test_with_no_sandbox_nothing_starts_until_the_file_says_so(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(linux, "PROGRAM", "no-such-program")
    system.try_sandbox.cache_clear()
    file, context = folder / "file.toml", Context(home=tmp_path / "home")
    for text, code, start in (
        (PRINT, "no_sandbox", lambda: Server(file, context, Reporter(print))),
        ('command = ["cat"]', "no_sandbox", lambda: Server(file, context, Reporter(print))),
        (
            'name = "c"\n[[seat]]\nname = "a"\ncommand = ["cat"]',
            "seat_refused",
            lambda: read_config(file, CouncilFile).minds(folder),
        ),
    ):
        file.write_text(text)
        with raises(BadInput, code, match="sandbox = false"):
            start()
        file.write_text(f"sandbox = false\n{text}")
        start()


@pytest.mark.parametrize(
    "line",
    [
        'write = ["agent.toml"]',
        'write = ["."]',
        'read = ["../home"]',
        'write = ["missing"]',
        'directory = "../home"',
        "sandbox = false\nnetwork = false",
    ],
)
def test_a_table_that_asks_for_what_cannot_be_is_refused(folder, tmp_path, line):
    (tmp_path / "home").mkdir()
    (file := folder / "agent.toml").write_text(PRINT + line)
    with raises(BadInput, "bad_sandbox", match=r"`tasks\.print`"):
        Server(file, Context(home=tmp_path / "home"), Reporter(print))


async def test_a_councils_command_seat_cannot_read_the_chairs_key(start, folder):
    chair = await start("chair", home=folder / "home", publish=False)
    (folder / "seat.sh").write_text(
        "cat home/identities/chair.json >&2 && choice=read || choice=hidden\n"
        """printf '{"reason": "-", "choice": "%s", "ranking": ["%s"], "confidence": 90}' """
        "$choice $choice"
    )
    for sandbox, verdict in ((True, "hidden"), (False, "read")):
        mind = CommandMind(["sh", "seat.sh"], directory=folder, sandbox=sandbox)
        council = Council(chair, [LocalSeat("a", mind)], name="c", rounds=0)
        assert (await council.decide("?", options=("read", "hidden"))).outcome.verdict == verdict


async def test_a_reply_is_not_compressed(serve, alice, network):
    top = f'command = ["sh", "-c", "yes word | head -n 3000"]\ncontacts.a = "{alice.address}"'
    helper = await serve("", top)
    text = await helper.reply_to(alice, "Hi")
    sent = await on_chain(network, address=helper.address, address_role="sender")
    assert sum(len(txn.get("note", b"")) for txn in sent) > len(text) > 14_000
