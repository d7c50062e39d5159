"""How algod and the indexer report assets. The rules are in the evaluator's scenarios."""

import base64
from types import SimpleNamespace

import msgpack
import pytest

from localnet import Faults

EVERYTHING = {"include-all": "true"}

pytestmark = pytest.mark.quiet_chain


@pytest.fixture
async def world(client, alice, bob):
    """Alice has made gold, of which Bob holds 3, and lead, which she has since destroyed.

    `rounds` has the round of each of those five steps, and then the next.
    """
    first = await client.round() + 1
    roles = dict.fromkeys("mfc", alice.raw)
    gold = await client.create_asset(alice, t=2**64 - 1, an="Gold", un="AU", am=b"h" * 32, **roles)
    lead = await client.create_asset(alice, t=1, an="Lead", m=alice.raw)
    await client.act(bob, type="axfer", xaid=gold, arcv=bob.raw)
    await client.act(alice, type="axfer", xaid=gold, arcv=bob.raw, aamt=3)
    await client.act(alice, type="acfg", caid=lead)
    return SimpleNamespace(gold=gold, lead=lead, rounds=range(first, first + 6))


async def test_algod_describes_assets_and_holdings(client, world, alice, bob):
    asset = (await client.algod(f"/v2/assets/{world.gold}")).body
    assert asset["params"] == {
        "creator": alice.address,
        "decimals": 0,
        "default-frozen": False,
        "total": 2**64 - 1,
        "metadata-hash": base64.b64encode(b"h" * 32).decode(),
        "name": "Gold",
        "name-b64": "R29sZA==",
        "unit-name": "AU",
        "unit-name-b64": "QVU=",
        **dict.fromkeys(("manager", "freeze", "clawback"), alice.address),
    }
    account = await client.account(alice)
    assert (account["created-assets"], account["total-created-assets"]) == ([asset], 1)
    held = (await client.algod(f"/v2/accounts/{bob.address}/assets/{world.gold}")).body
    assert held == {
        "asset-holding": {"amount": 3, "asset-id": world.gold, "is-frozen": False},
        "round": world.rounds[4],
    }
    own = (await client.algod(f"/v2/accounts/{alice.address}/assets/{world.gold}")).body
    assert own["created-asset"] == asset["params"]
    packed = (await client.algod(f"/v2/accounts/{bob.address}", {"format": "msgpack"})).body
    assert packed == {"algo": 9_999_000, "asset": {world.gold: {"a": 3}}}
    for asset_id in (world.lead, 2**63 - 1):
        gone = await client.algod(f"/v2/accounts/{alice.address}/assets/{asset_id}")
        assert gone == (404, {"message": "account asset info not found"})
        assert (await client.indexer(f"/v2/assets/{asset_id}")).status == 404


async def test_the_largest_id_is_only_missing(ours, new_wallet):
    path = f"/assets/{2**64 - 1}"
    gone = await ours.algod(f"/v2/accounts/{new_wallet().address}{path}")
    assert gone == (404, {"message": "account asset info not found"})
    assert (await ours.indexer(f"/v2{path}")).status == 404


async def test_a_name_that_is_not_utf8_comes_only_as_base64(client, alice):
    txn = await client.payment(alice, alice, type="acfg", rcv=None, apar={"an": "\udcff", "t": 1})
    message = b"TX" + msgpack.packb(client.canonical(txn), unicode_errors="surrogateescape")
    signed = {"sig": alice.key.sign(message).signature, "txn": client.canonical(txn)}
    txid = (await client.post(msgpack.packb(signed, unicode_errors="surrogateescape"))).body["txId"]
    asset_id = (await client.algod(f"/v2/transactions/pending/{txid}")).body["asset-index"]
    params = (await client.indexer(f"/v2/assets/{asset_id}")).body["asset"]["params"]
    assert (params.get("name"), params["name-b64"]) == (None, "/w==")


async def test_the_indexer_lists_assets_by_rising_id_and_the_destroyed_on_request(
    client, world, alice
):
    async def listed(params, path="/v2/assets"):
        return [asset["index"] for asset in (await client.indexer(path, params)).body["assets"]]

    mine = {"creator": alice.address}
    assert await listed(mine) == await listed(mine | {"name": "OL"}) == [world.gold]
    assert await listed({"unit": "pb"}) == []
    both = [world.gold, world.lead]
    assert await listed(EVERYTHING, f"/v2/accounts/{alice.address}/created-assets") == both
    first = (await client.indexer("/v2/assets", mine | EVERYTHING | {"limit": 1})).body
    assert await listed(mine | EVERYTHING | {"next": first["next-token"]}) == [world.lead]
    lead = (await client.indexer(f"/v2/assets/{world.lead}", EVERYTHING)).body["asset"]
    assert lead["deleted"] is True
    assert (lead["created-at-round"], lead["destroyed-at-round"]) == (
        world.rounds[1],
        world.rounds[4],
    )


async def test_the_indexer_lists_holdings(client, world, alice, bob):
    path = f"/v2/assets/{world.gold}/balances"
    [small] = (await client.indexer(path, {"currency-less-than": 4})).body["balances"]
    assert (small["address"], small["amount"]) == (bob.address, 3)
    assert small["opted-in-at-round"] == world.rounds[2]
    account = (await client.indexer(f"/v2/accounts/{bob.address}")).body["account"]
    assert [held["amount"] for held in account["assets"]] == [3]
    await client.act(bob, type="axfer", xaid=world.gold, arcv=alice.raw, aclose=alice.raw)
    path = f"/v2/accounts/{bob.address}/assets"
    assert (await client.indexer(path)).body["assets"] == []
    [given_up] = (await client.indexer(path, EVERYTHING)).body["assets"]
    assert given_up["opted-out-at-round"] == world.rounds[5]


async def test_an_assets_history_runs_from_its_creation_to_its_end(client, world, alice):
    made, ended = (await client.indexer(f"/v2/assets/{world.lead}/transactions")).body[
        "transactions"
    ]
    assert made["created-asset-index"] == world.lead
    assert made["asset-config-transaction"]["asset-id"] == 0
    assert made["asset-config-transaction"]["params"]["manager"] == alice.address
    assert ended["asset-config-transaction"] == {"asset-id": world.lead}


async def test_transfers_and_freezes_are_found_by_their_parties(client, world, alice, bob):
    async def found(**params):
        query = {name.replace("_", "-"): value for name, value in params.items()}
        return (await client.indexer("/v2/transactions", query)).body["transactions"]

    await client.act(alice, type="afrz", faid=world.gold, fadd=bob.raw, afrz=True)
    await client.act(alice, type="axfer", xaid=world.gold, asnd=alice.raw, arcv=bob.raw, aamt=2**63)
    [frozen] = await found(address=bob.address, address_role="freeze-target")
    assert frozen["asset-freeze-transaction"]["new-freeze-status"] is True
    [large] = await found(asset_id=world.gold, currency_greater_than=2**63 - 1)
    assert large["asset-transfer-transaction"] == {
        "amount": 2**63,
        "asset-id": world.gold,
        "close-amount": 0,
        "receiver": bob.address,
        "sender": alice.address,
    }


@pytest.mark.localnet_only("an injected fault")
async def test_a_lagging_indexer_shows_the_state_of_its_own_round(client, world, alice, bob):
    client.net.faults = Faults(indexer_lag_rounds=100)
    await client.act(bob, type="axfer", xaid=world.gold, arcv=alice.raw, aclose=alice.raw)
    await client.act(alice, type="acfg", caid=world.gold)
    await client.create_asset(alice, t=1)
    [asset] = (await client.indexer("/v2/assets")).body["assets"]
    assert (asset["index"], asset["deleted"]) == (world.gold, False)
    account = (await client.indexer(f"/v2/accounts/{bob.address}")).body["account"]
    assert (account["round"], account["amount"], account["assets"][0]["amount"]) == (
        7,
        9_999_000,
        3,
    )
