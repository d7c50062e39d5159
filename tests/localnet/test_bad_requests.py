"""Tokens, and requests that are malformed or too large."""

import io
import itertools
import random

import msgpack
import pytest

from localnet.api import server


@pytest.mark.parametrize(
    ("service", "path", "header", "bearer_status"),
    [
        ("algod_url", "/v2/status", "X-Algo-API-Token", 200),
        ("indexer_url", "/v2/transactions", "X-Indexer-API-Token", 200),
        ("kmd_url", "/v1/wallets", "X-KMD-API-Token", 401),
    ],
)
async def test_each_service_wants_its_token(client, ours, service, path, header, bearer_status):
    if service == "indexer_url":  # a real one has a token only if it is given one
        client = ours

    async def get(headers):
        return await client.request("GET", getattr(client.net, service) + path, headers=headers)

    assert (await get({header: "a" * 64})).status == 200
    assert (await get({"Authorization": "Bearer " + "a" * 64})).status == bearer_status
    refusal = "invalid API token" if service == "kmd_url" else "Invalid API Token"
    for headers in ({}, {header: "a" * 63}, {header: "é"}, {"X-Token": "a" * 64}):
        reply = await get(headers)
        assert (reply.status, reply.message) == (401, refusal)


async def test_health_and_genesis_need_no_token(client):
    urls = [client.net.algod_url + path for path in ("/health", "/ready", "/genesis", "/versions")]
    for url in (*urls, client.net.indexer_url + "/health"):
        assert (await client.request("GET", url)).status == 200


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "empty txgroup"),
        (b"\xc1", "msgpack decode error"),
        (b'{"txn": {}}', "msgpack decode error"),
        (b"\x81\xa3txn", "msgpack decode error"),
        (b"\x81\x01\x01", "msgpack decode error"),
        (b"\x81\xa3txn\x90", "msgpack decode error"),
        (b"\xdd\xff\xff\xff\xff", "msgpack decode error"),
        (b"\x91" * 100_000, "msgpack decode error"),
        (b"\x80", "unknown tx type"),
    ],
    ids=lambda value: repr(value[:12]),
)
async def test_junk_is_refused(client, body, reason):
    client.check_refusal(await client.post(body), reason)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"memo": "hi"}, "Unknown field: memo"),
        ({"xaid": 1}, "type pay has non-zero fields for type axfer"),
        ({"amt": -1}, "field amt"),
        ({"amt": True}, "field amt"),
        ({"amt": 1.0}, "field amt"),
        ({"note": "text"}, "field note"),
        ({"rcv": b"short"}, "field rcv"),
        ({"type": ["pay"]}, "field type"),
        ({"type": "gift"}, "unknown tx type gift"),
        ({"amt": 2**64 - 1}, "overspend"),
        ({"fee": 2**64 - 1}, "overspend"),
        ({"snd": None}, "cannot close account to its sender"),
        ({"snd": None, "close": b"k" * 32}, "zero sender"),
    ],
)
async def test_a_good_signature_does_not_excuse_a_bad_field(client, alice, fields, reason):
    reply = await client.send(client.sign(await client.payment(alice, alice, **fields), alice))
    client.check_refusal(reply, reason)


@pytest.mark.parametrize(
    ("extra", "reason"),
    [({"lsig": {}}, "does not model logic"), ({"hgi": True}, "Unknown field: hgi")],
)
async def test_nothing_rides_along_with_a_signature(ours, extra, reason):
    alice = await ours.wallet()
    signed = ours.sign(await ours.payment(alice, alice), alice)
    assert reason in (await ours.send(signed | extra)).message


async def test_no_damaged_copy_of_a_payment_is_accepted(ours):
    alice, bob = await ours.wallet(), await ours.wallet()
    good = msgpack.packb(ours.sign(await ours.payment(alice, bob, amt=1), alice))
    rng = random.Random(1)
    damaged = [good + b"\x81"]
    for index in range(len(good)):
        changed = bytes([good[index] ^ rng.randrange(1, 256)])
        damaged += [good[:index], good[:index] + changed + good[index + 1 :]]
    before = await ours.round()
    assert {(await ours.post(body)).status for body in damaged} == {400}
    assert await ours.round() == before
    assert (await ours.post(good)).status == 200


async def test_oversized_bodies_are_refused_with_or_without_a_length(ours):
    async def chunks():
        for _ in range(20):
            yield bytes(500_001)

    for body in (io.BytesIO(bytes(10_000_001)), chunks()):
        assert (await ours.post(body)).status == 413


async def test_a_stalled_body_times_out(ours, monkeypatch):
    monkeypatch.setattr(server, "BODY_SECONDS", 0.01)
    headers = {"X-Algo-API-Token": ours.net.token, "Content-Length": "100"}
    url = ours.net.algod_url + "/v2/transactions"
    assert (await ours.request("POST", url, data=b"half", headers=headers)).status == 408


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v2/accounts/alice", 400),
        ("/v2/blocks/-1", 400),
        ("/v2/blocks/٣", 400),
        ("/v2/blocks/" + "9" * 5000, 400),
        ("/v2/blocks/0?format=xml", 400),
        ("/v2/accounts/" + "A" * 52 + "Y5HFKQ?exclude=assets", 400),
        ("/v2/status/wait-for-block-after/soon", 400),
        ("/v2/transactions/pending/nope", 400),
        ("/v2/transactions", 405),
        ("/v2/applications/1", 404),
        ("/v2/assets/gold", 400),
        ("/v2/devmode/blocks/offset", 404),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_paths_get_a_json_error(client, path, status):
    reply = await client.algod(path)
    assert reply.status == status
    assert reply.message


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b"[" * 100_000], ids=lambda body: body[:2])
async def test_kmd_refuses_junk_in_its_own_style(client, ours, body):
    if body == b"[]":  # which a real one reads as a request with no fields
        client = ours
    url, headers = client.net.kmd_url + "/v1/key/list", {"X-KMD-API-Token": client.net.token}
    reply = await client.request("POST", url, data=body, headers=headers)
    assert reply == (400, {"error": True, "message": "could not decode request body"})


async def test_no_value_in_any_field_breaks_the_node_or_its_reports(client, alice):
    asset = await client.create_asset(alice, t=9, **dict.fromkeys("mfc", alice.raw))
    bodies = [
        {"type": "acfg", "apar": {"t": 1}, "caid": 0},
        {"type": "axfer", "xaid": asset, "aamt": 1, "arcv": alice.raw, "asnd": 0, "aclose": 0},
        {"type": "afrz", "faid": asset, "fadd": alice.raw, "afrz": False},
    ]
    values = [
        None,
        2**64 - 1,
        -1,
        True,
        "",
        "x",
        b"k" * 32,
        [],
        [1],
        [{}],
        {"t": 2**64 - 1},
        {b"t": 1, "t": 1},
    ]
    statuses = set()
    for body in bodies:
        for key, value in itertools.product(body, values):
            txn = await client.payment(alice, alice, rcv=None, **body | {key: value})
            statuses.add((await client.send(client.sign(txn, alice))).status)
    txn = client.canonical(await client.payment(alice, alice))
    for key, value in itertools.product(("subsig", "thr", "v"), values):
        multisig = {"subsig": [{"pk": alice.raw}], "thr": 1, "v": 1} | {key: value}
        assert (await client.send({"msig": multisig, "txn": txn})).status == 400
    assert statuses == {200, 400}
    for path in ("/v2/transactions", "/v2/assets", f"/v2/accounts/{alice.address}"):
        assert (await client.indexer(path)).status == 200
