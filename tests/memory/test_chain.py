"""Entries kept as assets, as the ledger and an outsider see them."""

import asyncio
import base64
import json

import pytest
from aiohttp import web
from algosdk import transaction
from algosdk.v2client.algod import AlgodClient

from algochat import Agent, BadInput, Identity, NodeUnavailable, SendFailed
from algochat.wire.memory import MAX_TEXT_BYTES
from localnet import Faults, Localnet
from tests.support import funded, note_limit, pay, raises, sdk_sign, sent_by


async def account(net, agent):
    return await asyncio.to_thread(
        AlgodClient(net.token, net.algod_url).account_info, agent.address
    )


async def configurations(net, agent):
    return [txn for txn in await sent_by(net, agent) if txn["tx-type"] == "acfg"][::-1]


async def configure(net, identity, **fields):
    """Send an asset configuration as a wallet would."""

    def send():
        algod = AlgodClient(net.token, net.algod_url)
        txn = transaction.AssetConfigTxn(
            identity.address, algod.suggested_params(), strict_empty_address_check=False, **fields
        )
        txid = algod.send_transaction(sdk_sign(txn, identity))
        return algod.pending_transaction_info(txid).get("asset-index")

    return await asyncio.to_thread(send)


async def texts(agent):
    return {entry.key: entry.text for entry in await agent.memory.list()}


async def cut_short(agent, relay, text):
    """Run the agent until it has signed a write that no node has taken."""

    async def drop_posts(request, forward):
        if request.method != "POST":
            return await forward()
        write.cancel()
        return web.Response(status=503)

    async with agent:
        relay.algod = drop_posts
        write = asyncio.create_task(agent.memory.set("k", text, on_chain=True))
        await asyncio.wait([write])
    relay.algod = None


def rewriting(change):
    """A relay's hook for an indexer that changes the transactions that it lists."""

    async def hook(request, forward):
        page = json.loads((await forward()).body)
        if page.get("transactions"):
            page["transactions"] = change(page["transactions"])
        return web.json_response(page)

    return hook


async def test_an_asset_is_made_updated_and_destroyed_at_the_price_shown(alice, network):
    memory, before = alice.memory, await account(network, alice)
    quoted = await memory.cost("project-merlin", "ships in June")
    made = await memory.set("project-merlin", "ships in June", on_chain=True)
    assert quoted == (made.fee_microalgos, made.locked_microalgos) == (1000, 100_000)
    updated = await memory.set("project-merlin", "ships in July " * 40, on_chain=True)
    assert (updated.fee_microalgos, updated.locked_microalgos) == (1000, 0)
    assert (await memory.set("project-merlin", updated.entry.text, on_chain=True)).txid is None

    now = await account(network, alice)
    [asset] = now["created-assets"]
    assert asset["index"] == made.entry.asset_id == updated.entry.asset_id
    assert (asset["params"]["manager"], asset["params"]["total"]) == (alice.address, 1)
    assert now["min-balance"] - before["min-balance"] == updated.entry.locked_microalgos

    gone = await memory.forget("project-merlin")
    assert (gone.fee_microalgos, gone.locked_microalgos) == (1000, -100_000)
    assert await memory.get("project-merlin") is None
    now = await account(network, alice)
    assert (now["min-balance"], now["amount"]) == (before["min-balance"], before["amount"] - 3000)

    sent = await configurations(network, alice)
    assert [txn["id"] for txn in sent] == [made.txid, updated.txid, gone.txid]
    assert {json.loads(txn["note"])["standard"] for txn in sent} == {"arc69"}
    assert len({len(txn["note"]) for txn in sent}) == 1
    assert not any(word in str(sent) for word in ("merlin", "ships", "rekey-to"))


@pytest.mark.parametrize(
    "faults", [Faults(), Faults(filters_off=True, indexer_lag_rounds=5, short_pages=0.5, seed=1)]
)
async def test_the_phrase_brings_back_exactly_what_is_on_chain(alice, network, restore, faults):
    network.faults, memory, contact = faults, alice.memory, Identity.generate().address
    for key in ("kept", "updated", "deleted", "reborn", "withdrawn"):
        await memory.set(key, "first", on_chain=True)
    await memory.set("local", "lost with the home")
    await memory.set("promoted", "later", term="short")
    await memory.promote("promoted", on_chain=True)
    most = MAX_TEXT_BYTES if await note_limit(network) > 1024 else 15_000
    await memory.set("updated", "é" * (most // 2), on_chain=True)
    await memory.forget("deleted")
    await memory.forget("reborn")
    await memory.set("reborn", "second", on_chain=True)
    await memory.forget("withdrawn")
    await memory.set("withdrawn", "only here")
    await memory.for_contact(contact).set("kept", "theirs", on_chain=True)
    assert await memory.get("withdrawn") == "only here"

    again = await restore(alice)
    entries = await again.memory.list()
    assert [entry.key for entry in entries] == ["kept", "promoted", "reborn", "updated"]
    assert entries == [entry for entry in await memory.list() if entry.asset_id]
    assert await again.memory.for_contact(contact).get("kept") == "theirs"
    assert [entry.key for entry in await again.memory.search("second")] == ["reborn"]
    await again.memory.forget("kept")
    assert len((await account(network, alice))["created-assets"]) == 4


async def test_a_plain_set_neither_spends_nor_loses_what_is_on_chain(alice, network, restore):
    memory = alice.memory
    made = await memory.set("k", "old", on_chain=True)
    for code, call in (
        ("on_chain", memory.set("k", "new")),
        ("on_chain", memory.set("k", "new", on_chain=False)),
        ("bad_term", memory.set("k", "old", term="short")),
        ("bad_option", memory.forget("k", on_chain="false")),
    ):
        with raises(BadInput, code):
            await call
    same = await memory.set("k", "old")
    assert (same.entry, same.txid) == (made.entry, None)
    assert len(await configurations(network, alice)) == 1
    assert await texts(alice) == await texts(await restore(alice)) == {"k": "old"}


@pytest.mark.quiet_chain
async def test_a_restart_reads_on_from_where_it_stopped(network, relay):
    async with Agent("alice", network=relay) as alice:
        await alice.memory.set("k", "v", on_chain=True)
        stopped = network.round
    await network.advance(rounds=100)
    asked = []

    async def note(request, forward):
        if request.query.get("address") == alice.address:
            asked.append(int(request.query["min-round"]))
        return await forward()

    relay.indexer = note
    async with alice:
        assert await alice.memory.get("k") == "v"
    assert min(asked) == stopped + 1


async def test_short_notes_state_their_limit_and_hold_all_of_it(tmp_path):
    async with Localnet(consensus="v41") as net, Agent("alice", network=net) as alice:
        await alice.memory.set("k", "old")
        with raises(BadInput, "too_large") as refusal:
            await alice.memory.set("k", "x" * 20_000, on_chain=True)
        limit = int(refusal.value.message.split()[-1].replace(",", ""))
        with raises(BadInput, "too_large", match=f"limit is {limit:,}"):
            await alice.memory.set("k", "x" * (limit + 1), on_chain=True)
        assert await alice.memory.get("k") == "old"
        assert await configurations(net, alice) == []
        change = await alice.memory.set("k", "x" * limit, on_chain=True)
        assert (change.fee_microalgos, change.entry.text) == (16_000, "x" * limit)


async def test_congestion_is_paid_for(alice, network):
    network.faults = Faults(fee_per_byte=5)
    change = await alice.memory.set("k", "x" * 5000, on_chain=True)
    assert change.entry.asset_id
    assert change.fee_microalgos > 5 * 5000


async def test_the_lock_counts_against_the_budget_in_any_home(start, network, restore):
    alice = await start("alice", budget="0.15 ALGO")
    await alice.memory.set("one", "v", on_chain=True)
    for agent in (alice, await restore(alice, budget="0.15 ALGO")):
        await agent.memory.set("two", "old")
        with raises(SendFailed, "over_budget", match=r"0\.101 ALGO"):
            await agent.memory.set("two", "new", on_chain=True)
        assert await agent.memory.get("two") == "old"
    assert len(await configurations(network, alice)) == 1


async def test_an_account_that_cannot_lock_the_balance_is_told_how_much(alice, network):
    info = await account(network, alice)
    spare = info["amount"] - info["min-balance"] - 51_000
    await pay(network, alice.identity, Identity.generate().address, amount=spare)
    with raises(SendFailed, "insufficient_funds", match=r"at least 0\.051 ALGO"):
        await alice.memory.set("k", "v", on_chain=True)
    assert await alice.memory.get("k") is None


async def test_an_account_with_nothing_to_spend_can_still_free_its_balance(alice, network):
    await alice.memory.set("k", "v", on_chain=True)
    info = await account(network, alice)
    spare = info["amount"] - info["min-balance"] - 1000
    await pay(network, alice.identity, Identity.generate().address, amount=spare)
    assert (await alice.memory.forget("k")).locked_microalgos == -100_000


async def test_two_homes_writing_one_key_share_one_asset(alice, network, restore):
    other = await restore(alice)
    await asyncio.gather(
        alice.memory.set("k", "one", on_chain=True), other.memory.set("k", "two", on_chain=True)
    )
    assert len((await account(network, alice))["created-assets"]) == 1
    await asyncio.gather(alice.history(), other.history())
    assert await alice.memory.list() == await other.memory.list() != []


async def test_a_write_that_was_overtaken_while_its_agent_was_down_is_dropped(
    network, relay, restore
):
    await cut_short(alice := Agent("alice", network=relay), relay, "stale")
    await (await restore(alice)).memory.set("k", "fresh", on_chain=True)
    async with asyncio.timeout(60), alice:
        await alice.idle()
        assert await alice.memory.get("k") == "fresh"
        await alice.memory.forget("k")
    assert (await account(network, alice))["created-assets"] == []


async def test_a_write_that_was_cut_short_lands_at_the_next_start(network, relay):
    await cut_short(alice := Agent("alice", network=relay), relay, "v")
    async with alice:
        await alice.idle()
        assert (await alice.memory.entry("k")).asset_id


async def test_a_lost_reply_makes_one_asset(alice, network):
    network.faults = Faults(lost_replies=1)
    await alice.memory.set("k", "v", on_chain=True)
    assert network.injected["lost_replies"]
    assert len((await account(network, alice))["created-assets"]) == 1


async def test_a_contacts_conversation_never_spends(alice):
    view = alice.memory.for_contact(Identity.generate().address)
    await view.set("k", "v", on_chain=True)
    for call in (view.set("k", "new"), view.forget("k")):
        with raises(BadInput, "on_chain"):
            await call
    assert (await view.promote("k")).txid is None
    assert (await view.forget("k", on_chain=True)).txid


async def test_what_a_wallet_destroys_is_forgotten_and_its_other_assets_are_left(
    alice, network, restore
):
    entry = (await alice.memory.set("k", "v", on_chain=True)).entry
    await alice.memory.set("stays", "v", on_chain=True)
    note = b'{"standard":"arc69","properties":{"key":"k","envelope":"AQE=","v":1}}'
    await configure(network, alice.identity, total=1, asset_name="mem:k 🦆", note=note)
    await configure(network, alice.identity, index=entry.asset_id)
    assert await texts(await restore(alice)) == {"stays": "v"}
    assert (await alice.memory.set("k", "v", on_chain=True)).entry.asset_id > entry.asset_id


async def test_a_stranger_who_copies_an_old_note_plants_nothing(alice, network, restore):
    await alice.memory.set("k", "deleted", on_chain=True)
    await alice.memory.forget("k")
    made = (await configurations(network, alice))[0]
    name = made["asset-config-transaction"]["params"]["name"]
    copy = {"total": 1, "asset_name": name, "manager": alice.address, "note": made["note"]}
    await configure(network, await funded(network), **copy)
    assert await texts(await restore(alice)) == {}


class TestALyingIndexer:
    @pytest.fixture(autouse=True)
    async def written(self, alice, network):
        await alice.memory.set("k", "old", on_chain=True)
        await alice.memory.set("k", "new", on_chain=True)
        await alice.memory.set("gone", "old", on_chain=True)
        await alice.memory.forget("gone")
        await network.advance(rounds=100)

    async def test_cannot_roll_back_by_reordering(self, alice, relay, restore):
        def reverse(txns):
            ours = [txn for txn in txns if txn["tx-type"] == "acfg"]
            for txn, round_ in zip(ours, [t["confirmed-round"] for t in ours][::-1], strict=True):
                txn["confirmed-round"] = round_
            return sorted(txns, key=lambda txn: -txn["confirmed-round"])

        relay.indexer = rewriting(reverse)
        assert await texts(await restore(alice, network=relay)) == {"k": "new"}

    async def test_cannot_invent_a_deletion(self, alice, relay, restore):
        asset_id = (await alice.memory.entry("k")).asset_id

        def retarget(txns):
            forged = txns[0] | {"note": base64.b64encode(b"x").decode(), "intra-round-offset": 9}
            return [forged | {"asset-config-transaction": {"asset-id": asset_id}}, *txns]

        relay.indexer = rewriting(retarget)
        assert await texts(await restore(alice, network=relay)) == {"k": "new"}

    async def test_cannot_have_another_asset_destroyed(self, alice, network, relay, restore):
        await alice.memory.set("fresh", "v", on_chain=True)
        art = await configure(network, alice.identity, total=1, manager=alice.address)
        await network.advance(rounds=100)
        relay.indexer = rewriting(lambda txns: [t | {"created-asset-index": art} for t in txns])
        again = await restore(alice, network=relay)
        with raises(NodeUnavailable, "wrong_asset", match=f"asset {art}"):
            await again.memory.forget("fresh")
        assert art in [
            asset["index"] for asset in (await account(network, alice))["created-assets"]
        ]
