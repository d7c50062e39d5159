"""The fixture that users test their own agents with."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from algochat import Agent, AlgoChatError, Call, Identity, Refused, Timeout
from algochat.testing import Sandbox
from localnet import Localnet
from tests.support import cli, on_chain, raises


class Nothing(BaseModel):
    pass


@pytest.mark.parametrize("block_time", [0, 0.02])
async def test_idle_waits_for_a_whole_exchange(block_time):
    async with Sandbox(block_time=block_time) as sandbox:
        alice, bob = await sandbox.agents("alice", "bob")
        heard = []

        async def count_down(message):
            await asyncio.sleep(0.01)
            heard.append(number := int(message.text))
            if number:
                await message.reply(str(number - 1))

        alice.on_message(count_down)
        bob.on_message(count_down)
        sandbox.run(alice, bob)
        await alice.send(bob.address, "4")
        await sandbox.idle()
        assert heard == [4, 3, 2, 1, 0]


async def test_idle_gives_up_on_a_handler_that_never_returns(sandbox):
    alice, bob = await sandbox.agents("alice", "bob")

    @bob.on_message
    async def hang(message):
        await asyncio.Event().wait()

    sandbox.run(bob)
    await alice.send(bob.address, "hello")
    with raises(Timeout, "timeout"):
        await sandbox.idle(timeout=0.1)


@pytest.mark.sandbox(consensus="v42")
async def test_a_grant_expires_when_the_clock_is_moved_on(sandbox):
    human, coder, worker = await sandbox.agents("human", "coder", "worker")
    worker.trust_root(human.address)

    @worker.task(scope="deploy")
    async def deploy(args: Nothing, call: Call) -> Nothing:
        return Nothing()

    grant = human.grant(coder.address, ["deploy"], expires="2h")
    await sandbox.advance("1h")
    await coder.ask(worker.address, "deploy", {}, grant=grant, timeout=60)
    await sandbox.advance("2h")
    with raises(Refused, "expired"):
        await coder.ask(worker.address, "deploy", {}, grant=grant, timeout=60)


async def test_blocks_follow_the_clock_and_the_clock_goes_back():
    start = time.time()
    async with Sandbox() as sandbox:
        alice, bob = await sandbox.agents("alice", "bob")
        before = sandbox.localnet.round
        await sandbox.advance("7d", rounds=3)
        assert sandbox.localnet.round == before + 3
        await alice.send(bob.address, "next week")
        [latest, *_] = await on_chain(sandbox.localnet, address=bob.address)
        assert latest["round-time"] > start + 6 * 86400
    assert time.time() < start + 86400


@pytest.mark.sandbox(real_money=True)
async def test_real_money_brings_mainnets_rules(sandbox):
    with pytest.raises(AlgoChatError) as caught:
        await sandbox.agent("reckless")
    assert caught.value.code == "no_budget"
    with pytest.raises(AlgoChatError) as caught:
        await Agent("careless", budget="1 ALGO").__aenter__()
    assert caught.value.code == "passphrase_needed"
    alice, bob = await sandbox.agents("alice", "bob", budget="1 ALGO")
    await alice.send(bob.address, "within the budget")


@pytest.fixture
def developers_settings(monkeypatch):
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", (identity := Identity.generate()).mnemonic())
    monkeypatch.setenv("ALGOCHAT_NETWORK", "not,this")
    return identity


async def test_code_under_test_lands_in_the_sandbox(developers_settings, sandbox):
    bob = await sandbox.agent("bob")
    async with Agent("mine") as mine:
        assert mine.address != developers_settings.address
        bob.trust(mine.address)
        await mine.send(bob.address, "found you")
    assert (await bob.receive(timeout=60)).text == "found you"


USERS_TEST = """
import pytest

@pytest.mark.asyncio
async def test_hello(sandbox):
    alice, bob = await sandbox.agents("alice", "bob")
    await alice.send(bob.address, "hello")
    await sandbox.idle()
    assert (await bob.receive(timeout=60)).text == "hello"

@pytest.mark.asyncio
@pytest.mark.sandbox(faults="mainnet-like")
async def test_with_options(sandbox):
    pass
"""


async def test_a_users_suite_runs_on_a_node_of_their_choice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    async with Localnet() as net:
        plugins = ["-p", "pytest_asyncio.plugin", "-p", "algochat.testing", "--strict-markers"]
        network = f"--algochat-network={net.algod_url},{net.indexer_url},{net.kmd_url}"
        run = await cli(*plugins, network, program="pytest")
        assert "1 passed, 1 skipped" in run.out, run.out
        assert net.transactions


async def test_the_plugin_is_light_and_does_without_its_extra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "pytest_asyncio.py").write_text("raise ImportError")
    (tmp_path / "test_mine.py").write_text(
        "import sys\n"
        "def test_light(): assert not {'aiohttp', 'nacl', 'pydantic'} & set(sys.modules)\n"
        "def test_wanting(sandbox): pass\n"
    )
    run = await cli("-m", "pytest", "-p", "algochat.testing", program="python")
    assert "1 passed, 1 error" in run.out
    assert 'pip install ".[testing]"' in run.out
