"""A blocking script that is interrupted, forks, or exits with its agent open."""

import os
import signal
from textwrap import dedent

import pytest

from algochat import Network
from tests.support import cli, spawn

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

START = """
import os, sys, time, warnings
from algochat import BadInput, sync
warnings.filterwarnings("ignore", ".*multi-threaded")
agent, peer = sync.Agent("script"), sys.argv[1]
"""


@pytest.fixture
def script(network, bob, tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_NETWORK", Network.of(network).as_text())
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    return lambda code: ("-Walways::ResourceWarning", "-u", "-c", START + dedent(code), bob.address)


async def test_exit_without_close_leaves_the_store_closed(script, bob, tmp_path):
    run = await cli(*script("agent.open().send(peer, 'hi')"), program="python")
    assert run == (0, "", "")
    assert [each.text for each in await bob.requests()] == ["hi"]
    assert [path.suffix for path in tmp_path.glob("home/networks/*/*.db*")] == [".db"]


async def test_ctrl_c_ends_the_wait_so_that_it_takes_no_later_message(script, bob):
    code = """
    agent.open().trust(peer)
    try:
        print(agent.address)
        agent.receive()
    except KeyboardInterrupt:
        print("interrupted")
    input()
    agent.idle()
    print(agent.receive(30).text)
    agent.run()
    """
    process = await spawn("python", *script(code))
    address = (await process.stdout.readline()).decode().strip()
    await bob.card(address)
    process.send_signal(signal.SIGINT)
    assert await process.stdout.readline() == b"interrupted\n"
    await bob.send(address, "later")
    process.stdin.write(b"\n")
    assert await process.stdout.readline() == b"later\n"
    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()
    assert (process.returncode, err.splitlines()[-1]) == (-signal.SIGINT, b"KeyboardInterrupt")


async def test_children_open_an_agent_that_was_closed_at_the_fork(script, bob):
    code = """
    with agent:
        agent.send(peer, "parent")
    for n in range(2):
        if not os.fork():
            agent.open().send(peer, f"child {n}")
            sys.exit()
    print([os.wait()[1] for _ in range(2)])
    """
    assert await cli(*script(code), program="python") == (0, "[0, 0]\n", "")
    assert sorted(each.text for each in await bob.requests()) == ["child 0", "child 1", "parent"]


async def test_a_child_is_refused_an_open_agent_and_does_it_no_harm(script, bob):
    code = """
    with agent:
        if not os.fork():
            for use in (agent.contacts, agent.open, sync.Agent("script").open):
                try:
                    use()
                except BadInput as error:
                    print(error.code)
            sync.Agent("other").open().send(peer, "child")
            sys.exit()
        os.wait()
        agent.send(peer, "parent")
    """
    assert await cli(*script(code), program="python") == (0, "forked\n" * 3, "")
    assert [each.text for each in await bob.requests()] == ["child", "parent"]
