"""What holds for every command: options, text, errors, signals and descriptions."""

import asyncio
import gc
import json
import signal
import subprocess

import jsonschema
import pytest

from algochat import Timeout
from algochat.cli import Context, catalog, parser, running
from algochat.cli.commands.accounts import Account
from algochat.cli.output import fields_of_error
from tests.cli.shell import Piped, Terminal, piped, typed


@pytest.fixture
async def pair(here):
    for name in ("alice", "bob"):
        await piped("init", name)


async def texts():
    run = await piped("inbox", "--as", "bob", "--json")
    return [message["text"] for message in run.json["messages"]]


@pytest.mark.usefixtures("pair")
async def test_text_comes_from_an_argument_a_file_or_standard_input(tmp_path):
    (file := tmp_path / "note").write_text("from a file")
    for arguments in (
        ["- a bullet"],
        ["--file", file],
        [],
        ["-"],
        ["--", "--json"],
    ):
        run = await piped("send", "--as", "alice", "bob", *arguments, stdin="piped")
        assert run.status == 0
    await typed("send", "bob", "--as=alice", answers=[("Ctrl-D", "typed\n\x04")])
    assert await texts() == ["- a bullet", "from a file", "piped", "piped", "--json", "typed\n"]


@pytest.mark.usefixtures("pair")
async def test_an_option_is_never_sent_as_the_text():
    assert (await piped("send", "bob", "--json", "--as", "alice", stdin="meant")).json["txid"]
    for stray in ("--clasic", "-x", "--reply=1"):
        run = await piped("send", "bob", stray, "--as", "alice", "--json", stdin="not this")
        assert (run.status, run.code) == (2, "usage")
    assert (await piped("send", "bob", "--as", "alice", "--json")).code == "input_needed"
    assert await texts() == ["meant"]


@pytest.mark.usefixtures("pair")
async def test_a_guess_is_answered_with_the_right_spelling():
    for line, message, fix in [
        ("sned bob hi", "Unknown command `sned`", "`send`"),
        ("trust bob", "Unknown command `trust bob`", "add, list, recovery, remove, signer"),
        (f"trust {'A' * 58}", "`trust ...`", "add"),
        ("send --to bob hi", "Unknown option: --to", "Give TO as an argument"),
        ("send bob --text hi", "Unknown option: --text", "Give TEXT as an argument"),
        ("send bob -m hi", "Unknown option: -m", "--file, --attach"),
        ("send bob hi there", "more arguments", "quotes"),
        ("send bbo hi", "bbo is neither", "`bob`"),
        ("init carol --skills=hunter2", "Unknown option: --skills", "`--skill`"),
        ("inbox --jsn", "Unknown option: --jsn", "`--json`"),
        ("memory set a b --term short-term", "--term", 'Change it to "short"'),
    ]:
        run = await piped(*line.split(), "--as", "alice", "--json")
        error = run.json["error"]
        assert (run.status, run.code) == (2, "bad_address" if "bbo" in line else "usage")
        assert (message in error["message"], fix in error["fix"]) == (True, True)
        assert not any(text in run.out for text in ("hunter2", "?", "AAAA"))


@pytest.mark.parametrize(("given", "seconds"), [("0.5", 0.5), ("90s", 90), ("2h", 7200)])
def test_a_time_to_wait_may_have_a_unit(given, seconds):
    app = parser.build(catalog.operations())
    for command in ("wait", "fund", "ask bob task", "task list bob", "job wait ID"):
        call, _ = parser.parse(app, [], [*command.split(), "--timeout", given])
        assert call.keywords == {"timeout": seconds}


async def test_an_empty_setting_never_puts_keys_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    empty = {f"ALGOCHAT_{name}": "" for name in ("HOME", "JSON", "NON_INTERACTIVE", "AS")}
    assert (await piped("init", "me", "--offline", **empty)).status == 0
    for option in (["--home", ""], ["--home="]):
        run = await piped("init", "me", "--offline", "--json", *option)
        assert (run.code, "--home" in run.json["error"]["message"]) == ("usage", True)
    assert not (tmp_path / "identities").exists()


def test_every_common_option_is_taken_wherever_it_stands():
    for option in parser.build(()).meta.assemble_argument_collection():
        if option.parameter.env_var:
            tokens = [option.name] if option.is_flag() else [option.name, "value"]
            assert parser.split(["send", *tokens, "bob"]) == (tokens, ["send", "bob"])


@pytest.mark.usefixtures("pair")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_ends_a_stream_cleanly_and_cuts_other_work_short(number):
    stream = Piped("listen", "--as", "bob", "--json")
    waiting = Terminal("wait", "--as", "alice")
    await waiting.expect("Waiting for a message")  # its progress
    while "hello" not in stream.shown():  # it says nothing when it starts to listen
        await piped("send", "bob", "hello", "--as", "alice")
    for command in (stream, waiting):
        command.signal(number)
    run = await stream.end()
    assert (run.status, run.err) == (0, "")
    assert {next(iter(json.loads(line))) for line in run.out.splitlines()} == {"schema_version"}
    assert (await waiting.end()).status == 128 + number


@pytest.mark.usefixtures("pair")
async def test_exit_codes_tell_failures_apart(network):
    nowhere = f"{network.algod_url}/nothing,{network.indexer_url}"
    for status, arguments in [
        (2, ["room"]),
        (2, ["wait", "--timeout", "nan"]),
        (2, ["audit", "--limit", "9" * 30]),
        (2, ["identity", "derive", "\udcff", "--name", "x"]),
        (2, ["send", "nobody", "hi"]),
        (3, ["send", "bob", "hi", "--pay", "5000000 ALGO"]),
        (4, ["inbox", "--network", nowhere]),
        (6, ["wait", "--timeout", "0"]),
    ]:
        run = await piped(*arguments, "--as", "alice", "--json")
        assert (run.status, list(run.json), run.err) == (status, ["schema_version", "error"], "")


async def test_introspect_describes_every_command():
    commands = (await piped("introspect", "--json")).json["commands"]
    assert [c["command"] for c in commands] == [op.command for op in catalog.operations()]
    for command in commands:
        inputs = command["input_schema"]["properties"]
        assert set(inputs) == {*command["arguments"], *command["options"]}
        assert command["description"]
        assert all(spec["description"] for spec in inputs.values()), command["command"]
    [send] = [command for command in commands if command["command"] == "send"]
    assert (send["arguments"], send["options"]["reply_to"]) == (["to", "text"], "--reply-to")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"text": "to nobody"}, send["input_schema"])


async def test_bash_completes_commands_and_options(tmp_path):
    (script := tmp_path / "completion").write_text((await piped("completion", "bash")).out)

    def complete(*words):
        program = """source "$0"; COMP_WORDS=(algochat "$@"); COMP_CWORD=$#
            $(complete -p algochat | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${COMPREPLY[@]}" """
        bash = ["bash", "-c", program, script, *words]
        return subprocess.run(bash, capture_output=True, text=True, check=True).stdout.split()

    assert complete("ide") == ["identity"]
    assert complete("identity", "ex") == ["export"]
    assert complete("init", "--per") == ["--person"]
    assert complete("inbox", "--js") == ["--json"]


def test_a_command_that_goes_on_collects_its_garbage(monkeypatch):
    async def work():
        while not gc.isenabled():  # noqa: ASYNC110
            await asyncio.sleep(0)
        return Account("done", "")

    monkeypatch.setattr(running, "STARTUP_SECONDS", 0)
    gc.disable()  # as `main` does
    try:
        assert running.run(asyncio.wait_for(work(), 60), Context(json=True)) == 0
    finally:
        gc.enable()


def test_a_request_that_timed_out_can_be_waited_for_again():
    error = Timeout("timeout", "No answer came", "Wait again")
    assert "request" not in fields_of_error(error)["error"]
    error.request = "ID"
    assert fields_of_error(error)["error"]["request"] == "ID"
