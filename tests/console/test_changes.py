"""The console when a key, an account or the network is not as it first was."""

import asyncio
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

from algochat import Agent, Grant, Identity, RecoveryPhrase, Refused, recover
from algochat.console import Console, residents, server
from algochat.store.keystore import Entry, Keystore
from localnet import Faults, Localnet
from tests.console.support import PASSPHRASE, ask_to_push, code, member, offer_push
from tests.support import pay


async def first_review(client):
    async with asyncio.timeout(30):
        while not (listed := (await client.call("review_list"))["reviews"]):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return listed[0]["action"]["id"]


@pytest.mark.parametrize("kind", ["protected", "recovered", "rekeyed"])
async def test_any_kind_of_person_approves_issues_and_revokes(
    kind, network, home, start, resident, serve, connect, monkeypatch
):
    phrase = RecoveryPhrase.generate()
    identity = phrase.identity()
    place = {"network": network, "home": home}
    Keystore(home).write("ada", Entry.seal(identity, PASSPHRASE, "person", "passphrase"))
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", PASSPHRASE)
    if kind == "rekeyed":
        signer = Identity.generate()
        Keystore(home).write(
            "ada",
            Entry.seal(identity.with_signer(signer), PASSPHRASE, "person", "passphrase"),
            reseal=True,
        )
    async with Agent("ada", **place):
        pass
    if kind == "recovered":
        await recover("ada", phrase, **place)
    if kind == "rekeyed":
        await pay(network, identity, signer.address, rekey_to=signer.address)
    async with Agent("ada", **place) as ada:
        pass
    monkeypatch.delenv("ALGOCHAT_PASSPHRASE")
    lead, worker = await resident("lead"), await start("worker")
    offer_push(worker, ada)
    if ada.identity.signer.address != ada.address:
        for agent in (lead, worker):
            await agent.confirm_signer(ada.address, ada.identity.signer.address)
    client = await connect(await serve())
    await client.unlock()
    terms = {"holder": "lead", "scopes": ["push:main"], "approver": ["ada"]}
    grant = (await client.call("grant_issue", "ada", **terms))["grant"]

    def push():
        return lead.start(worker.address, "push", {"branch": "main"}, grant=grant)

    job = await push()
    review = await first_review(client)
    answer = await client.call("review_answer", review=review, by="ada", approve=True)
    assert code(answer) is None
    assert await job.result(timeout=30) == "pushed main"
    async with ada.offline():
        assert await ada.reviews() == []
    assert code(await client.call("grant_revoke", "lead", grant=grant, by="ada")) is None
    with pytest.raises(Refused, match="revoked"):
        await (await push()).result(timeout=30)


async def test_a_decided_review_leaves_the_approvers_own_store(ada, resident, serve, connect):
    lead, worker = await resident("lead"), await resident("worker")
    offer_push(worker, ada)
    job = await ask_to_push(ada, lead, worker, [ada.address, lead.address], 1)
    async with ada:
        while not await ada.reviews():  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    await lead.approve((await worker.reviews())[0])
    await job.result(timeout=30)
    client = await connect(await serve())
    await client.unlock()
    assert (await client.call("review_list"))["count"] == 0
    async with ada:
        assert await ada.reviews() == []


@pytest.mark.localnet_only("a node that is behind")
async def test_a_node_that_is_behind_is_named_and_nothing_is_sent(
    ada, home, network, serve, connect, monkeypatch
):
    monkeypatch.setattr(residents, "RETRY_SECONDS", 0.1)
    async with Agent("lead", network=network, home=home):
        pass
    network.faults = Faults(catching_up_rounds=2, indexer_lag_rounds=2)
    await network.advance(10)
    client = await connect(await serve())
    assert (await member(client, "lead", "stale"))["trouble"]["code"] == "node_behind"
    issuing, before = {"holder": "ada", "scopes": ["x"], "send": True}, network.transactions
    assert code(await client.call("grant_issue", "lead", **issuing)) == "node_behind"
    assert network.transactions == before
    network.faults = None
    await member(client, "lead", "open")
    assert (await client.call("grant_issue", "lead", **issuing))["sent"]


async def test_a_throwaway_is_not_opened_beyond_a_localnet(home, connect):
    Keystore(home).add("bot", Identity.generate(), None)
    async with Localnet(real_money=True) as network, Console(home, network) as console:
        client = await connect(console)
        assert (await member(client, "bot"))["state"] == "failed"
        refused = await client.call("grant_issue", "bot", holder="bot", scopes=["x"], send=True)
        assert code(refused) == "passphrase_needed"


async def test_after_a_reset_it_goes_on_with_the_new_chain(home, connect, monkeypatch):
    for module in (residents, server):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0.1)
    for name in ("lead", "bob"):
        Keystore(home).add(name, Identity.generate(), None)
    async with AsyncExitStack() as stack:
        async with Localnet() as old:
            async with Agent("bob", network=old, home=home):
                pass
            urls = old.algod_url, old.indexer_url, old.kmd_url
            client = await connect(await stack.enter_async_context(Console(home, old)))
            await client.call("grant_issue", "lead", holder="bob", scopes=["x"], send=True)
            assert (await client.call("work_tree"))["links"]
        async with Localnet(ports=tuple(urlsplit(url).port for url in urls)) as new:
            async with Agent("bob", network=new, home=home), asyncio.timeout(10):
                while (await client.call("work_tree"))["links"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            await member(client, "lead", "open")
            issued = await client.call("grant_issue", "lead", holder="bob", scopes=["x"])
            async with Agent("bob", network=new, home=home) as bob:
                assert Grant.from_text(issued["grant"]).genesis_hash == bob.genesis_hash


async def test_reading_changes_no_store(resident, serve, connect):
    lead, worker = await resident("lead"), await resident("worker")
    lead.block(worker.address)
    client = await connect(await serve())
    await client.call("review_list")
    before = (await member(client, "lead"))["revision"]
    await client.call("job_cancel", "lead", job="no such job")
    assert (await member(client, "lead"))["revision"] == before


async def test_a_throwaway_signs_nothing_beyond_a_localnet(home, connect, monkeypatch):
    """Nor does it open with nothing typed, once it has been given the passphrase that it needs."""
    for module in (residents, server):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0.1)
    Keystore(home).add("bot", bot := Identity.generate(), None)
    async with Localnet(real_money=True) as network, Console(home, network) as console:
        client = await connect(console)
        refused = await client.call("grant_issue", "bot", holder="bot", scopes=["x"])
        assert code(refused) == "passphrase_needed"
        Keystore(home).write("bot", Entry.seal(bot, PASSPHRASE), reseal=True)
        await member(client, "bot", "locked")
        await client.unlock("bot")
        await member(client, "bot", "open")


async def test_an_unlocked_key_does_not_follow_a_localnet_to_a_real_network(
    home, connect, monkeypatch
):
    """As when a tunnel to a real node takes the port of a localnet that has stopped."""
    for module in (residents, server):
        monkeypatch.setattr(module, "RETRY_SECONDS", 0.1)
    Keystore(home).write("ada", Entry.seal(Identity.generate(), PASSPHRASE, "person", "prompt"))
    async with AsyncExitStack() as stack:
        async with Localnet() as old:
            ports = [urlsplit(url).port for url in (old.algod_url, old.indexer_url, old.kmd_url)]
            client = await connect(await stack.enter_async_context(Console(home, old)))
            await client.unlock()
        async with Localnet(ports=tuple(ports), real_money=True), asyncio.timeout(10):
            said = ""
            while "console" not in said:
                said = (await member(client, "ada", "failed"))["trouble"]["fix"]
            refused = await client.call("grant_issue", "ada", holder="ada", scopes=["x"])
            assert code(refused) == "network_changed"
