"""Our responses beside real ones, which are not ours to ship, so this skips without them."""

import json
from pathlib import Path

import pytest

RECORDED = Path(__file__).parents[3] / "shared/outside/recorded"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="no recorded responses")


def shape(value, path=""):
    """The path and type of every leaf."""
    if isinstance(value, dict):
        return set().union(*(shape(item, f"{path}/{key}") for key, item in value.items()))
    if isinstance(value, list):
        return set().union(*(shape(item, path) for item in value))
    return {(path, type(value))}


async def test_we_give_each_field_that_a_real_node_gave(client, alice):
    texts = {"an": "Gold", "un": "AU", "au": "https://example.org", "am": b"h" * 32}
    asset = await client.create_asset(alice, t=1, **texts, **dict.fromkeys("mrfc", alice.raw))
    [made] = (await client.indexer(f"/v2/assets/{asset}/transactions")).body["transactions"]
    rekeyed = await client.pay(alice, alice, rekey=alice.raw)
    headers = {"X-KMD-API-Token": client.net.token}
    ours = {
        "algod-asset": (await client.algod(f"/v2/assets/{asset}")).body,
        "algod-account-asset": (
            await client.algod(f"/v2/accounts/{alice.address}/assets/{asset}")
        ).body,
        "algod-params": (await client.algod("/v2/transactions/params")).body,
        "algod-versions": (await client.algod("/versions")).body,
        "indexer-asset": (await client.indexer(f"/v2/assets/{asset}")).body,
        "indexer-txn-asset-config": made,
        "indexer-txn-rekey": (await client.indexer(f"/v2/transactions/{rekeyed}")).body[
            "transaction"
        ],
        "kmd-wallets": (
            await client.request("GET", f"{client.net.kmd_url}/v1/wallets", headers=headers)
        ).body,
    }
    lacking = {
        name: shape(json.loads((RECORDED / f"{name}.json").read_text())) - shape(body)
        for name, body in ours.items()
    }
    assert lacking == {name: set() for name in ours}
