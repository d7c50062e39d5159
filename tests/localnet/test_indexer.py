"""Searching history: order, paging, filters, and what a client needs to trust a result."""

import base64
import struct
from types import SimpleNamespace

import pytest
from algosdk.encoding import decode_address

pytestmark = pytest.mark.quiet_chain


def b64(data):
    return base64.b64encode(data).decode()


@pytest.fixture
async def history(client, before, alice, bob):
    """Rounds 1 to 3 fund three wallets. Round 4 holds a, round 5 holds b and c, round 6 holds d.

    On a chain that has been used, `search` counts those rounds from the start of the test.
    """
    carol = await client.wallet()
    a = await client.pay(alice, bob, amt=10, note=b"\xfb\xff one")
    group = client.group(
        [
            await client.payment(bob, alice, amt=20, note=b"\xfb\x00 two"),
            await client.payment(alice, alice, note=None, rekey=bob.raw),
        ]
    )
    await client.send(client.sign(group[0], bob), client.sign(group[1], alice))
    d = await client.pay(carol, bob, amt=30, note=b"last", close=alice.raw)
    names = dict(zip([a, *map(client.txid, group), d], "abcd", strict=True))

    async def search(params, path="/v2/transactions"):
        """The names of what was found, with $ for a funding payment."""
        if before:
            params = params if "round" in params else {"min-round": 1} | params
            rounds = {key: n for key, n in params.items() if key.endswith("round") and 0 < n <= 6}
            params = params | {key: before + n for key, n in rounds.items()}
        reply = await client.indexer(path, params)
        assert (reply.status, reply.body["current-round"]) == (200, before + 6)
        return "".join(names.get(txn["id"], "$") for txn in reply.body["transactions"])

    return SimpleNamespace(search=search, names=names, a=a, group=group[0]["grp"], carol=carol)


async def test_oldest_first_without_an_address_and_newest_first_with_one(history, alice):
    assert await history.search({}) == "$$$abcd"
    assert await history.search({"address": alice.address}) == "dcba$"
    assert await history.search({}, f"/v2/accounts/{alice.address}/transactions") == "dcba$"


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"round": 5}, "bc"),
        ({"min-round": 5}, "bcd"),
        ({"min-round": 4, "max-round": 5}, "abc"),
        ({"min-round": 2**63 - 1}, ""),
        ({"max-round": 2**63 - 1, "limit": 2**64 - 1}, "$$$abcd"),
        ({"min-round": 5, "max-round": 0}, "bcd"),
        ({"sender": "me", "txid": "", "tx-type": "PAY", "asset-id": 0}, "$$$abcd"),
        ({"currency-less-than": 11}, "a"),
        ({"rekey-to": "1", "after-time": "2020-01-01"}, "c"),
        ({"limit": 4}, "$$$a"),
        ({"note-prefix": b64(b"\xfb")}, "ab"),
        ({"note-prefix": b64(b"\xfb\x00")}, "b"),
        ({"note-prefix": b64(b"\xfb\xff")}, "a"),
        ({"note-prefix": b64(b"last and more")}, ""),
        ({"tx-type": "pay", "sig-type": "sig"}, "$$$abcd"),
        ({"tx-type": "axfer"}, ""),
        ({"sig-type": "msig"}, ""),
        ({"currency-greater-than": 10, "currency-less-than": 30}, "b"),
        ({"rekey-to": "true"}, "c"),
        ({"after-time": "2020-01-01T00:00:00Z"}, "$$$abcd"),
        ({"after-time": "2999-01-01T00:00:00+01:00"}, ""),
        ({"before-time": "2020-01-01T00:00:00.5Z"}, ""),
    ],
)
async def test_filters(history, params, expected):
    assert await history.search(params) == expected


async def test_filters_by_id_and_role(history, alice):
    assert await history.search({"txid": history.a}) == "a"
    assert await history.search({"txid": history.a, "address": history.carol.address}) == ""
    assert await history.search({"group-id": b64(history.group)}) == "bc"
    receiver = {"address": alice.address, "address-role": "receiver"}
    assert await history.search({"address": alice.address, "exclude-close-to": "true"}) == "dcba$"
    assert await history.search(receiver) == "dcb$"
    assert await history.search(receiver | {"exclude-close-to": "true"}) == "cb$"
    assert await history.search(receiver | {"address-role": "sender"}) == "ca"


@pytest.mark.parametrize(
    ("by_address", "expected"), [(True, ["dc", "ba"]), (False, ["ab", "cd"])], ids=["new", "old"]
)
async def test_paging_splits_a_round_and_ends_on_an_empty_page(
    client, before, history, alice, by_address, expected
):
    params = {"limit": 2, "min-round": before + 4} | (
        {"address": alice.address} if by_address else {}
    )
    for names in expected:
        page = (await client.indexer("/v2/transactions", params)).body
        assert "".join(history.names[txn["id"]] for txn in page["transactions"]) == names
        last = page["transactions"][-1]
        place = struct.unpack("<QI", base64.urlsafe_b64decode(page["next-token"]))
        assert place == (last["confirmed-round"], last["intra-round-offset"])
        params["next"] = page["next-token"]
    final = await client.indexer("/v2/transactions", params)
    assert final.body == {"current-round": before + 6, "transactions": []}


async def test_a_result_has_all_it_takes_to_check_its_id_and_signature(client, alice, bob):
    await client.pay(alice, alice, rekey=bob.raw)
    full = await client.payment(alice, bob, amt=5, lx=b"L" * 32, rekey=alice.raw, close=bob.raw)
    reply = await client.send(client.sign(client.group([full])[0], bob))
    found = (await client.indexer("/v2/transactions/" + reply.body["txId"])).body["transaction"]

    payment = found["payment-transaction"]
    rebuilt = {
        "type": found["tx-type"],
        "fee": found["fee"],
        "fv": found["first-valid"],
        "lv": found["last-valid"],
        "gen": found["genesis-id"],
        "gh": base64.b64decode(found["genesis-hash"]),
        "grp": base64.b64decode(found["group"]),
        "lx": base64.b64decode(found["lease"]),
        "note": base64.b64decode(found["note"]),
        "snd": decode_address(found["sender"]),
        "rekey": decode_address(found["rekey-to"]),
        "amt": payment["amount"],
        "rcv": decode_address(payment["receiver"]),
        "close": decode_address(payment["close-remainder-to"]),
    }
    assert client.txid(rebuilt) == found["id"]
    assert found["auth-addr"] == bob.address
    bob.key.verify_key.verify(client.message(rebuilt), base64.b64decode(found["signature"]["sig"]))
    assert payment["close-amount"] == found["closing-amount"] == 9_997_995


async def test_a_note_of_zero_bytes_is_lost_as_on_a_real_indexer(client, alice):
    txid = await client.pay(alice, alice, note=bytes(4))
    assert "note" not in (await client.indexer(f"/v2/transactions/{txid}")).body["transaction"]


async def test_an_address_paid_only_zero_has_history_but_no_account(client, alice, new_wallet):
    bulletin = new_wallet()
    txid = await client.pay(alice, bulletin)
    path = f"/v2/accounts/{bulletin.address}"
    [found] = (await client.indexer(path + "/transactions")).body["transactions"]
    assert found["id"] == txid
    assert (await client.indexer(path, {"include-all": "true"})).status == 404


async def test_a_closed_account_is_found_only_when_asked_for(client, history):
    path = f"/v2/accounts/{history.carol.address}"
    assert (await client.indexer(path)).status == 404
    account = (await client.indexer(path, {"include-all": "true"})).body["account"]
    assert (account["amount"], account["deleted"]) == (0, True)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"note-prefix": "-_8="}, "base64"),
        ({"note-prefix": " /8="}, "base64"),
        ({"note-prefix": "YQ"}, "base64"),
        ({"group-id": "YQ=="}, "not 32"),
        ({"max-round": 2**63}, "greater than 9223372036854775807"),
        ({"currency-less-than": 2**63}, "greater than 9223372036854775807"),
        ({"limit": -1}, "'limit'"),
        ({"min-round": 2**64}, "'min-round'"),
        ({"min-round": 2, "max-round": 1}, "min-round must be less than max-round"),
        ({"round": 1, "min-round": 1}, "cannot specify round and min-round"),
        ({"address": "A" * 58}, "checksum"),
        ({"address-role": "sender"}, "zero address"),
        ({"txid": "nope"}, "'txid'"),
        ({"tx-type": "gift"}, "'tx-type'"),
        ({"rekey-to": "maybe"}, "'rekey-to'"),
        ({"after-time": "2020-01-01T00:00"}, "RFC 3339"),
        ({"after-time": "2020-13-01T00:00:00Z"}, "'after-time'"),
        ([("limit", 1), ("limit", 2)], "multiple values"),
    ],
)
async def test_bad_filters_are_refused(client, params, reason):
    client.check_refusal(await client.indexer("/v2/transactions", params), reason)


@pytest.mark.parametrize(
    ("params", "reason"),
    [({"txid": "A" * 51 + "B"}, "'txid'"), ({"application-id": 1}, "does not model applications")],
)
async def test_filters_that_only_a_real_indexer_takes(ours, params, reason):
    ours.check_refusal(await ours.indexer("/v2/transactions", params), reason)


async def test_the_account_route_ignores_a_role(history, alice):
    path = f"/v2/accounts/{alice.address}/transactions"
    assert await history.search({"address-role": "sender"}, path) == "dcba$"


async def test_applications_are_refused_by_name(start):
    client = await start()
    for path in ("applications", "applications/1/logs", "accounts/A/created-applications"):
        reply = await client.indexer(f"/v2/{path}")
        assert (reply.status, reply.body["message"]) == (
            404,
            "localnet does not model applications",
        )
