"""MainNet and TestNet here are localnets that have been given their genesis."""

import json

import pytest
from aiohttp import web

from algochat import Agent, AlgoChatError, BadInput, Identity, Network, SendFailed
from algochat.store.keystore import Keystore
from localnet import Localnet
from tests.support import MAINNET, TESTNET, Relay, cli, funded, note_limit, pay, raises, sent_by


@pytest.fixture
async def mainnet():
    async with Localnet(genesis=MAINNET) as net:
        yield net


@pytest.mark.parametrize(
    "genesis", [MAINNET, ("unheard-of-v1", b"u" * 32), (TESTNET[0], MAINNET[1])]
)
async def test_real_money_needs_a_budget(genesis):
    async with Localnet(genesis=genesis) as net:
        agent = Agent("alice", network=net, identity=await funded(net))
        with raises(SendFailed, "no_budget"):
            await agent.__aenter__()
        assert await sent_by(net, agent) == []


async def test_testnet_needs_no_budget():
    async with (
        Localnet(genesis=TESTNET) as net,
        Agent("a", network=net, identity=await funded(net)) as agent,
    ):
        assert agent.spending().transactions == 5


async def test_the_same_program_runs_on_mainnet_from_the_environment(
    mainnet, monkeypatch, tmp_path
):
    async with Agent(
        "bob", network=mainnet, identity=await funded(mainnet), budget="1 ALGO"
    ) as bob:
        wallet = await funded(mainnet)
        (tmp_path / "phrase").write_text(wallet.mnemonic().replace(" ", "\r\n"), "utf-8-sig")
        monkeypatch.setenv("ALGOCHAT_NETWORK", f"{mainnet.algod_url},{mainnet.indexer_url}")
        monkeypatch.setenv("ALGOCHAT_MNEMONIC_FILE", str(tmp_path / "phrase"))
        monkeypatch.setenv("ALGOCHAT_BUDGET", "2 ALGO")
        async with Agent("alice") as alice:
            await alice.send(bob.address, "hello")
            with raises(BadInput, "shared_identity"):
                await Agent("carol").__aenter__()
        assert [message.sender for message in await bob.requests()] == [wallet.address]


async def test_the_budget_holds_across_homes_and_spares_revocations(mainnet, tmp_path):
    options = {"network": mainnet, "identity": await funded(mainnet), "budget": "7000 microALGO"}
    async with Agent(
        "bob", network=mainnet, identity=await funded(mainnet), budget="1 ALGO"
    ) as bob:
        async with Agent("alice", home=tmp_path / "one", **options) as alice:
            await alice.send(bob.address, "within")
        async with Agent("alice", home=tmp_path / "two", **options) as alice:
            with raises(SendFailed, "over_budget", match=r"daily 0\.007 ALGO"):
                await alice.send(bob.address, "over")
            await alice.revoke(alice.grant(bob.address, ["edit:auth"]))
            fees = [txn["fee"] for txn in await sent_by(mainnet, alice)]
            assert alice.spending() == (len(fees), sum(fees))


async def test_an_empty_account_is_told_what_it_needs(network):
    without_dispenser = Network(network.algod_url, network.indexer_url, network.token)
    agent = Agent("alice", network=without_dispenser)
    needed = r"0\.1050\d+" if await note_limit(network) > 1024 else r"0\.104"
    with raises(
        SendFailed,
        "insufficient_funds",
        match=rf"holds 0 ALGO.*Send at least {needed} ALGO to {agent.address}",
    ):
        await agent.__aenter__()


async def test_a_refused_message_is_kept_and_not_counted(network, bob):
    identity = await funded(network, 1_000_000)
    without_dispenser = Network(network.algod_url, network.indexer_url, network.token)
    async with Agent("carol", network=without_dispenser, identity=identity) as carol:
        await pay(network, identity, bob.address, amount=899_000 - carol.spending().microalgos)
        with raises(
            SendFailed, "insufficient_funds", match=r"holds 0\.1 ALGO, must keep 0\.1 ALGO"
        ):
            await carol.send(bob.address, "keep me")
        assert [(m.text, m.status) for m in await carol.history()] == [("keep me", "refused")]
        assert carol.spending().microalgos == 900_000


@pytest.mark.parametrize("lie", [{"min-fee": 1_000_000}, {"fee": 500}])
async def test_a_wild_fee_is_refused(relay, start, bob, lie):
    carol = await start("carol", network=relay)

    async def greedy(request, forward):
        response = await forward()
        return (
            web.json_response(json.loads(response.body) | lie)
            if "params" in request.path
            else response
        )

    relay.algod = greedy
    with raises(SendFailed, "fee_too_high", match="asks a fee of"):
        await carol.send(bob.address, "hello")


async def test_a_throwaway_key_must_be_protected_before_it_spends(mainnet, monkeypatch, tmp_path):
    options = {"network": mainnet, "home": tmp_path, "budget": "1 ALGO"}
    identity = Agent("alice", **options).identity
    await mainnet.fund(identity.address, 1_000_000)
    with raises(BadInput, "passphrase_needed", match="ALGOCHAT_PASSPHRASE"):
        await Agent("alice", **options).__aenter__()
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Agent("alice", **options) as alice:
        assert alice.address == identity.address
    assert identity.seed.hex() not in (tmp_path / "identities/alice.json").read_text()
    for passphrase, code in [(None, "passphrase_needed"), ("wrong", "wrong_passphrase")]:
        with pytest.raises(BadInput) as caught:
            Keystore(tmp_path).load("alice", passphrase)
        assert caught.value.code == code


async def test_the_home_is_private_and_its_messages_sealed(start, bob, tmp_path):
    carol = await start("carol", home=tmp_path / "home")
    await carol.send(bob.address, "a very private matter")
    room = await carol.create_room([bob.address])
    await carol.history()
    paths = list((tmp_path / "home").rglob("*"))
    assert all(path.stat().st_mode & 0o077 == 0 for path in paths)
    stored = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert bob.address.encode() in stored
    assert b"very private" not in stored
    assert room.ticket.key not in stored


def test_a_stored_key_is_never_overwritten_even_when_damaged(tmp_path):
    keystore, first = Keystore(tmp_path), Identity.generate()
    assert keystore.add("alice", first, None)
    assert not keystore.add("alice", Identity.generate(), None)
    assert keystore.load("alice", None).address == first.address
    (tmp_path / "identities/alice.json").write_text("{")
    with raises(BadInput, "bad_keystore"):
        _ = Agent("alice", home=tmp_path).address
    assert (tmp_path / "identities/alice.json").read_text() == "{"


@pytest.mark.parametrize("name", ["", "../alice", "a b", ".hidden", "x" * 33])
def test_a_name_cannot_leave_the_home(name):
    with raises(BadInput, "bad_name"):
        Agent(name)


@pytest.mark.parametrize("lies", [1, 99])
async def test_a_node_that_poses_as_a_localnet_gets_no_real_money(mainnet, lies):
    left = iter(range(lies))

    async def pose(request, forward):
        response = await forward()
        if "params" in request.path and next(left, None) is not None:
            return web.json_response(json.loads(response.body) | {"genesis-id": "dockernet-v1"})
        return response

    async with Relay(mainnet) as relay:
        relay.algod = pose
        agent = Agent("alice", network=relay, identity=await funded(mainnet))
        with pytest.raises(AlgoChatError):
            await agent.__aenter__()
    assert await sent_by(mainnet, agent) == []


async def test_a_node_cannot_collect_signatures_past_the_budget(network, relay, start, bob):
    budget = 7523 if await note_limit(network) > 1024 else 8500  # for the card and two messages
    carol = await start("carol", network=relay, budget=f"{budget} microALGO")

    async def hoard(request, forward):
        return (
            web.json_response({"message": "TransactionPool.Remember: no"}, status=400)
            if request.method == "POST"
            else await forward()
        )

    relay.algod, codes = hoard, []
    for _ in range(3):
        with pytest.raises(SendFailed) as caught:
            await carol.send(bob.address, "hello")
        codes.append(caught.value.code)
    assert codes == ["node_refused", "node_refused", "over_budget"]


async def test_reading_needs_no_budget(mainnet):
    async with Agent("a", network=mainnet, identity=Identity.generate(), publish=False) as agent:
        assert await agent.history() == await agent.find(skill="review") == []


@pytest.mark.parametrize(
    "url", ["http://:hunter2/x@127.0.0.1", "http://me:hunter2#@127.0.0.1", "hunter2"]
)
def test_a_bad_url_is_not_echoed(url):
    with pytest.raises(BadInput) as caught:
        Network(url, url)
    assert "hunter2" not in str(caught.value)


def test_a_bad_budget_says_where_it_came_from(monkeypatch):
    with raises(BadInput, "bad_amount", match=r"^contact_budget: "):
        Agent("alice", contact_budget="2")
    monkeypatch.setenv("ALGOCHAT_BUDGET", "2")
    with raises(BadInput, "bad_amount", match=r"^ALGOCHAT_BUDGET: "):
        Agent("alice")


async def test_fund_asks_for_no_real_money_for_a_throwaway_key(tmp_path):
    address = Agent("alice", home=tmp_path).address
    async with Localnet(genesis=MAINNET) as net:
        run = await cli(
            "fund", "--json", "--home", tmp_path, "--network", Network.of(net).as_text()
        )
    assert run.json["error"]["code"] == "passphrase_needed"
    assert address not in run.out
