"""Falcon accounts. The tests that take `client` pass on algod 5.0 under v42 too."""

import base64
import json
import os
from pathlib import Path

import msgpack
import pytest
from algosdk import encoding

from localnet import Faults
from tests.falcon import FalconWallet

VECTOR = json.loads((Path(__file__).parents[1] / "vectors/falcon.json").read_text())
SEED = bytes.fromhex(VECTOR["seed"])  # its salts 0 to 4 give points of the Ed25519 curve
FAILED = "pq signature validation failed: "


async def funded(client, wallet=None):
    wallet = wallet or FalconWallet()
    await client.net.fund(wallet.address, 10_000_000)
    return wallet


@pytest.fixture
async def fay(client):
    if (await client.algod("/v2/status")).body["last-version"].endswith("eeaed"):
        pytest.skip("v41 has no Falcon accounts")
    return await funded(client)


def test_the_wallet_gives_the_known_answer():
    signed = msgpack.unpackb(bytes.fromhex(VECTOR["signed_transaction"]))
    wallet = FalconWallet(SEED)
    assert (wallet.address, wallet.salt) == (VECTOR["address"], VECTOR["salt"])
    assert wallet.sign(signed["txn"]) == signed


@pytest.mark.parametrize(("size", "fee"), [(8, 3000), (1025, 3001), (2366, 3135), (4096, 3308)])
async def test_the_fee_is_triple_plus_the_surcharge(client, fay, size, fee):
    txn = await client.payment(fay, fay, note=os.urandom(size), fee=fee)
    refused = await client.send(fay.sign(txn | {"fee": fee - 1}))
    assert refused.status == 400
    assert "fees is less than 3" in refused.message
    assert await client.send(fay.sign(txn)) == (200, {"txId": client.txid(txn)})


async def test_another_member_may_pay_the_fee(client, fay, alice):
    for fee, status in ((3999, 400), (4000, 200)):
        free, paying = client.group(
            [await client.payment(fay, alice, fee=0), await client.payment(alice, fay, fee=fee)]
        )
        assert (await client.send(fay.sign(free), client.sign(paying, alice))).status == status


async def test_v41_refuses_them(start):
    client = await start(consensus="v41")
    fay = await funded(client)
    reply = await client.send(fay.sign(await client.payment(fay, fay, fee=3000)))
    assert reply.status == 400
    assert reply.message.endswith("invalid : pq signature not enabled")


async def test_a_bad_proof_is_refused(client, fay, alice):
    txn = await client.payment(fay, alice, fee=3000)
    good = fay.sign(txn)
    signature, invalid = good["pqsig"]["sig"], FAILED + "invalid falcon-1024 signature: "
    other = FalconWallet().sign(txn)
    del other["sgnr"]
    address, salt = encoding.address_from_pq_key(b"f1", bytes(1792))
    short = fay.sign(txn, pk=bytes(1792), slt=salt) | {"sgnr": encoding.decode_address(address)}
    for signed, reason in [
        (good | {"txn": txn | {"amt": 1}}, invalid + "error code -4: falcon verify failed"),
        (fay.sign(txn, sig=signature + b"\0"), invalid + "error code -3: falcon verify failed"),
        (fay.sign(txn, sig=signature[:1]), invalid + "error code -4: falcon verify failed"),
        (fay.sign(txn, sig=b""), FAILED + "pq signature is empty"),
        (other, FAILED + "pq signature authorizer mismatch: derived"),
        (FalconWallet().sign(txn), "should have been authorized by"),
        (good | client.sign(txn, alice), "should have only one type of signature"),
        (good | {"pqsig": {}}, "signedtxn has no sig"),
        (fay.sign(txn, pk=b"", sch=b"f2"), FAILED + "pq signature scheme not supported"),
        (fay.sign(txn, sig=bytes(1539)), invalid + "error code -4: falcon verify failed"),
        (short, invalid + "public key size 1792, want 1793"),
        (fay.sign(txn, slt=256), "msgpack decode error"),
        (fay.sign(txn, more=1), "msgpack decode error"),
    ]:
        reply = await client.send(signed)
        assert reply.status == 400
        assert reason in reply.message
    assert (await client.send(good)).status == 200


@pytest.mark.usefixtures("fay")
async def test_an_address_on_the_curve_needs_the_check_skipped(client):
    risky = await funded(client, FalconWallet(SEED, salt=0))
    data = msgpack.packb(risky.sign(await client.payment(risky, risky, fee=3000)))
    assert (await client.post(data)).message == (
        f"transaction 0: pq signature authorizer address {risky.address} "
        "is an Edwards25519 curve point (non PQ-compliant)"
    )
    url = client.net.algod_url + "/v2/transactions?skip-pq-address-check=true"
    headers = {"X-Algo-API-Token": client.net.token}
    assert (await client.request("POST", url, data=data, headers=headers)).status == 200


async def test_an_account_can_be_rekeyed_to_a_falcon_key(client, fay, alice):
    await client.pay(alice, alice, rekey=fay.raw)
    assert (await client.send(fay.sign(await client.payment(alice, fay, fee=3000)))).status == 200


async def test_algod_serves_the_proof(client, fay):
    txn = await client.payment(fay, fay, fee=3000)
    signed = fay.sign(txn)
    path = f"/v2/transactions/pending/{(await client.send(signed)).body['txId']}"
    pending = (await client.algod(path, {"format": "msgpack"})).body
    assert pending["txn"] == signed
    block = f"/v2/blocks/{pending['confirmed-round']}"
    [entry] = (await client.algod(block, {"format": "msgpack"})).body["block"]["txns"]
    assert (list(entry), entry["pqsig"]) == (["hgi", "pqsig", "txn"], signed["pqsig"])
    in_json = {
        key: value if key == "slt" else base64.b64encode(value).decode()
        for key, value in signed["pqsig"].items()
    }
    assert (await client.algod(path)).body["txn"]["pqsig"] == in_json
    assert (await client.algod(block)).body["block"]["txns"][0]["pqsig"] == in_json


async def test_the_indexer_serves_the_proof_unless_it_is_old(ours):
    fay = await funded(ours, FalconWallet(SEED))
    signed = fay.sign(await ours.payment(fay, fay, fee=3000))
    await ours.send(signed)

    async def signatures(kind):
        page = await ours.indexer("/v2/transactions", {"address": fay.address, "sig-type": kind})
        return [row["signature"] for row in page.body["transactions"]]

    proof = {
        "public-key": base64.b64encode(fay.key.public_key).decode(),
        "salt": 5,
        "scheme": "f1",
        "signature": base64.b64encode(signed["pqsig"]["sig"]).decode(),
    }
    assert await signatures("pqsig") == [{"pqsig": proof}]
    assert [list(signature) for signature in await signatures("sig")] == [["sig"]]
    assert await signatures("lsig") == []
    account = (await ours.indexer(f"/v2/accounts/{fay.address}")).body["account"]
    assert account["sig-type"] == "pqsig"
    ours.net.faults = Faults(indexer_omits_falcon=True)
    assert await signatures("pqsig") == [{}]
