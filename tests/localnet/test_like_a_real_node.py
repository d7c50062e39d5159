"""Small things that Algorand's own node does. Each test passes on it too."""

import os

import pytest

ZERO_ADDRESS = "A" * 52 + "Y5HFKQ"
ROLES = ("manager", "reserve", "freeze", "clawback")


@pytest.mark.parametrize(
    ("microalgos", "words"),
    [(2_000_000, "2A"), (2_000_050, "2.000050A"), (200_000, "200mA"), (200_100, "200.100mA")],
)
async def test_an_overspend_is_told_in_units(client, microalgos, words):
    poor = await client.wallet(101_000)
    reply = await client.send(client.sign(await client.payment(poor, poor, amt=microalgos), poor))
    assert "MicroAlgos:100mA" in reply.message
    assert reply.message.endswith(f"tried to spend {words})")


async def test_an_assets_name_is_searched_as_a_pattern(client, alice):
    names = ["Gold_1%", "Goldx1\\y", "[G]*?", ""]
    for name in names:
        await client.create_asset(alice, t=1, an=name)
    for pattern, expected in {
        "": names,
        "%": names[:3],
        "d_1": names[:2],
        "g%1": names[:2],
        "d\\_1": names[:1],
        "\\\\": names[1:2],
        "1\\": names[:1],  # the backslash makes a literal of the % that the indexer adds
        "[g]*?": names[2:3],
        "%_" * 40: [],
    }.items():
        page = await client.indexer("/v2/assets", {"creator": alice.address, "name": pattern})
        assert [asset["params"].get("name", "") for asset in page.body["assets"]] == expected


async def test_only_the_indexers_asset_routes_give_the_zero_address_for_an_unset_role(
    client, alice
):
    def roles(asset):
        return [asset["params"].get(role) for role in ROLES]

    id_ = await client.create_asset(alice, t=1, m=alice.raw)
    account = f"/v2/accounts/{alice.address}"
    for asset in (
        (await client.indexer(f"/v2/assets/{id_}")).body["asset"],
        *(await client.indexer("/v2/assets", {"asset-id": id_})).body["assets"],
        *(await client.indexer(account + "/created-assets")).body["assets"],
    ):
        assert roles(asset) == [alice.address, *[ZERO_ADDRESS] * 3]
    [made] = (await client.indexer(f"/v2/assets/{id_}/transactions")).body["transactions"]
    for asset in (
        made["asset-config-transaction"],
        (await client.algod(f"/v2/assets/{id_}")).body,
        *(await client.indexer(account)).body["account"]["created-assets"],
    ):
        assert roles(asset) == [alice.address, None, None, None]


async def test_an_amount_is_of_assets_when_the_type_says_so_and_zero_never_matches(client, alice):
    id_ = await client.create_asset(alice, t=9)
    await client.act(alice, type="axfer", xaid=id_, arcv=alice.raw)
    txid = await client.act(alice, type="axfer", xaid=id_, arcv=alice.raw, aamt=2)
    params = {"address": alice.address, "tx-type": "axfer", "currency-less-than": 5}
    page = (await client.indexer("/v2/transactions", params)).body
    assert [txn["id"] for txn in page["transactions"]] == [txid]


async def test_the_indexer_tells_an_accounts_lifetime_and_kind_of_signature(client, alice, bob):
    async def described():
        reply = await client.indexer(f"/v2/accounts/{alice.address}", {"include-all": "true"})
        return [reply.body["account"].get(key) for key in ("sig-type", "closed-at-round")]

    assert await described() == [None, None]
    await client.pay(alice, alice)
    assert await described() == ["sig", None]
    await client.pay(alice, alice, rekey=bob.raw)
    assert await described() == [None, None]
    await client.pay(alice, bob, close=bob.raw, signer=bob)
    await client.net.fund(alice.address, 10**6)
    path = f"/v2/accounts/{alice.address}"
    _, closed, *_, funded = (await client.indexer(path + "/transactions")).body["transactions"]
    assert await described() == ["sig", closed["confirmed-round"]]
    account = (await client.indexer(path)).body["account"]
    assert account["created-at-round"] == funded["confirmed-round"]


async def test_algod_has_its_own_words_for_what_to_leave_out_of_an_account(client, alice):
    id_ = await client.create_asset(alice, t=1)
    path = f"/v2/accounts/{alice.address}"
    account = (await client.algod(path, {"exclude": "created-assets-params"})).body
    assert account["created-assets"] == [{"index": id_}]
    assert account["apps-total-schema"] == {"num-byte-slice": 0, "num-uint": 0}
    for words in ("assets", "all,created-assets-params"):
        assert (await client.algod(path, {"exclude": words})).status == 400


@pytest.mark.parametrize(
    ("service", "path", "status"),
    [
        ("algod", "/v2/status/?verbose=1", 200),
        ("algod", "/v2/transactions/pending?format=MSGP", 200),
        ("algod", "/v2/transactions/pending?max=few", 400),
        ("algod", f"/v2/blocks/{2**62}/hash", 404),
        ("indexer", "/v2/assets/", 404),
        ("indexer", "/v2/transactions?next=page-2", 500),
        ("indexer", f"/v2/transactions?asset-id={2**63}", 404),
        ("indexer", "/v2/block-headers?next=page-2", 400),
        ("indexer", "/v2/block-headers?min-round=2&max-round=1", 400),
        ("indexer", f"/v2/block-headers?expired={ZERO_ADDRESS}&absent={ZERO_ADDRESS}", 400),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_statuses(client, service, path, status):
    assert (await getattr(client, service)(path)).status == status


async def test_a_path_of_another_service_is_not_found_even_without_a_token(client):
    net, missing = client.net, (404, {"message": "Not Found"})
    assert await client.request("GET", net.algod_url + "/v2/block-headers") == missing
    assert await client.request("GET", net.indexer_url + "/v2/status") == missing
    assert await client.request("GET", net.kmd_url + "/v2/status") == (405, "")
    assert await client.request("GET", net.kmd_url + "/v1/status") == (404, "404 page not found\n")


async def test_kmds_statuses(client):
    async def post(path, **body):
        url, headers = f"{client.net.kmd_url}/v1/{path}", {"X-KMD-API-Token": client.net.token}
        return await client.request("POST", url, json=body, headers=headers)

    name = os.urandom(8).hex()
    assert (await post("wallet", wallet_name=name)).status == 400
    assert (await post("wallet", wallet_name="é" * 33, wallet_driver_name="sqlite")).status == 400
    wallet = (await post("wallet", wallet_name=name, wallet_driver_name="sqlite")).body["wallet"]
    assert (await post("wallet/init", wallet_id="0")).status == 400
    assert (await post("wallet/init", wallet_id=wallet["id"], wallet_password="x")).status == 401
    handle = (await post("wallet/init", wallet_id=wallet["id"])).body
    key = (await post("key", **handle)).body
    assert (await post("key/export", **handle, **key, wallet_password="x")).status == 400
    assert (await post("key/export", **handle, address=ZERO_ADDRESS)).status == 400
    assert (await post("key/list", wallet_handle_token="x")).status == 401
