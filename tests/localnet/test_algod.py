"""algod's routes, and the rules that the evaluator's scenarios do not reach."""

import asyncio
import base64

import msgpack
import pytest

from localnet.api import algod
from tests.given_network import skip_for
from tests.support import note_limit

MSGPACK = {"format": "msgpack"}


@pytest.mark.parametrize(
    ("lengths", "fee"), [([1024], 1000), ([1025], 1001), ([4096], 1308), ([1029, 1029, 0], 3001)]
)
async def test_v42_prices_long_notes_over_the_whole_group(client, alice, lengths, fee):
    if max(lengths) > await note_limit(client.net):
        skip_for("consensus v42")

    async def send(fee):
        txns = [
            await client.payment(alice, alice, note=b"x" * length, amt=index, fee=0)
            for index, length in enumerate(lengths)
        ]
        txns[-1]["fee"] = fee
        return await client.send(*(client.sign(txn, alice) for txn in client.group(txns)))

    assert "fees is less than" in (await send(fee - 1)).message
    assert (await send(fee)).status == 200


async def test_v41_has_no_price_for_a_long_note(start):
    client = await start(consensus="v41")
    alice = await client.wallet()
    txn = await client.payment(alice, alice, note=b"x" * 1025, fee=10_000)
    assert "note too big: 1025 > 1024" in (await client.send(client.sign(txn, alice))).message
    params = (await client.algod("/v2/transactions/params")).body
    assert params["consensus-version"].endswith("/953304de35264fc3ef91bcd05c123242015eeaed")


@pytest.mark.parametrize(("consensus", "status"), [("v41", 200), ("v42", 400)])
async def test_naming_the_sender_as_signer(start, consensus, status):
    client = await start(consensus=consensus)
    alice = await client.wallet()
    signed = client.sign(await client.payment(alice, alice), alice) | {"sgnr": alice.raw}
    assert (await client.send(signed)).status == status


async def test_batches_must_be_exactly_one_group(client, alice):
    async def submit(txns):
        return (await client.send(*(client.sign(txn, alice) for txn in txns))).message

    txns = [await client.payment(alice, alice) for _ in range(4)]
    assert "[0] had zero Group but was submitted in a group of 4" in await submit(txns)
    two_groups = client.group(txns[:2]) + client.group(txns[2:])
    assert "inconsistent group values" in await submit(two_groups)
    assert "incomplete group" in await submit(client.group(txns)[::-1])


async def test_closing_erases_a_rekey_and_an_emptied_rekeyed_account_is_refused(client, alice, bob):
    await client.pay(alice, alice, rekey=bob.raw)
    everything = (await client.account(alice))["amount"] - 1000
    drain = await client.payment(alice, bob, amt=everything)
    assert "balance 0 below min" in (await client.send(client.sign(drain, bob))).message
    await client.pay(alice, bob, close=bob.raw, signer=bob)
    await client.net.fund(alice.address, 200_000)
    await client.pay(alice, bob)
    assert "auth-addr" not in await client.account(alice)


async def test_id_and_signature_cover_the_canonical_form(client, alice, bob):
    txn = await client.payment(alice, bob)
    untidy = dict(reversed(txn.items())) | {"amt": 0, "close": bytes(32)}

    over_raw_bytes = alice.key.sign(b"TX" + msgpack.packb(untidy)).signature
    assert "signature didn't" in (await client.send({"txn": untidy, "sig": over_raw_bytes})).message
    reply = await client.send({"txn": untidy, "sig": client.sign(txn, alice)["sig"]})
    assert reply == (200, {"txId": client.txid(txn)})


@pytest.mark.quiet_chain
async def test_pending_in_both_formats(client, alice, bob):
    signed = client.sign(await client.payment(alice, bob, amt=7), alice)
    path = "/v2/transactions/pending/" + client.txid(signed["txn"])
    assert (await client.algod(path)).status == 404
    await client.send(signed)

    expected = {"confirmed-round": await client.round(), "pool-error": "", "txn": signed}
    assert await client.algod(path, MSGPACK) == (200, expected)
    spelled = (await client.algod(path)).body["txn"]
    assert base64.b64decode(spelled["sig"]) == signed["sig"]
    assert (spelled["txn"]["snd"], spelled["txn"]["rcv"]) == (alice.address, bob.address)


@pytest.mark.quiet_chain
async def test_pending_forgets_after_a_thousand_rounds_and_the_indexer_does_not(client, alice):
    txid = await client.pay(alice, alice)
    await client.net.advance(1000)
    assert (await client.algod(f"/v2/transactions/pending/{txid}")).status == 200
    await client.net.advance()
    assert (await client.algod(f"/v2/transactions/pending/{txid}")).status == 404
    assert (await client.indexer(f"/v2/transactions/{txid}")).status == 200


@pytest.mark.quiet_chain
async def test_ids_can_be_recomputed_from_a_block(client, counted, alice, bob):
    txns = client.group(
        [
            await client.payment(alice, bob, gen=None),
            await client.payment(alice, bob, close=bob.raw),
        ]
    )
    await client.send(*(client.sign(txn, alice) for txn in txns))
    number = await client.round()
    block = (await client.algod(f"/v2/blocks/{number}", MSGPACK)).body["block"]

    assert block.keys() >= {"rnd", "ts", "prev", "seed", "fees", "rwd", "rwcalr", "proto"}
    assert (block["rnd"], block["tc"]) == (number, counted + 4)
    assert [entry.get("hgi") for entry in block["txns"]] == [None, True]
    assert [entry.get("ca") for entry in block["txns"]] == [None, 9_998_000]
    ids = []
    for entry in block["txns"]:
        assert not entry["txn"].keys() & {"gen", "gh"}
        stripped = {"gh": block["gh"], "gen": entry.get("hgi") and block["gen"]}
        ids.append(client.txid(entry["txn"] | stripped))
    assert ids == [client.txid(txn) for txn in txns]
    assert (await client.algod(f"/v2/blocks/{number}/txids")).body == {"blockTxids": ids}
    header = await client.algod(f"/v2/blocks/{number}", MSGPACK | {"header-only": "true"})
    assert header.body["block"] | {"txns": block["txns"]} == block
    assert "txns" not in header.body["block"]


@pytest.mark.quiet_chain
async def test_the_first_block_exists_and_future_ones_do_not(client, before):
    block = (await client.algod("/v2/blocks/0", MSGPACK)).body["block"]
    assert block["gen"] == (await client.algod("/v2/transactions/params")).body["genesis-id"]
    assert not block.keys() & {"rnd", "prev", "txns"}
    coming = f"/v2/blocks/{before + 1}"
    for path in (coming, coming + "/txids", f"/v2/blocks/{2**64 - 1}"):
        reply = await client.algod(path)
        assert reply == (404, {"message": "failed to retrieve information from the ledger"})


async def test_an_unknown_account_is_an_empty_one(client, new_wallet):
    path = f"/v2/accounts/{new_wallet().address}"
    account = (await client.algod(path)).body
    assert (account["amount"], account["min-balance"], account["assets"]) == (0, 100_000, [])
    assert "assets" not in (await client.algod(path, {"exclude": "all"})).body


@pytest.mark.quiet_chain
async def test_waiting_ends_only_with_a_later_block(client, alice):
    target = await client.round() + 1
    waiting = asyncio.create_task(client.algod(f"/v2/status/wait-for-block-after/{target}"))
    await client.pay(alice, alice)
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    await client.pay(alice, alice)
    assert (await waiting).body["last-round"] == target + 1


async def test_waiting_too_long_still_succeeds(ours, monkeypatch):
    monkeypatch.setattr(algod, "WAIT_SECONDS", 0.01)
    reply = await ours.algod("/v2/status/wait-for-block-after/0")
    assert (reply.status, reply.body["last-round"]) == (200, 0)


async def test_timed_blocks_come_even_when_empty(start):
    client = await start(block_time=0.01)
    assert (await client.algod("/v2/status/wait-for-block-after/2")).body["last-round"] >= 3
    assert (await client.algod("/v2/blocks/3/txids")).body == {"blockTxids": []}


async def test_a_pooled_transaction_is_pending_and_nothing_more(start, new_wallet):
    client = await start(block_time=60)
    alice = new_wallet()
    funding = asyncio.create_task(client.net.fund(alice.address, 1_000_000))
    txid = await client.pay(alice, alice)  # on money that is itself still in the pool

    pending = (await client.algod(f"/v2/transactions/pending/{txid}", MSGPACK)).body
    assert pending.keys() == {"pool-error", "txn"}
    assert "already in ledger" in (await client.send(pending["txn"])).message
    assert (await client.account(alice))["amount"] == 0
    assert (await client.indexer(f"/v2/transactions/{txid}")).status == 404
    assert not funding.done()
    funding.cancel()


async def test_block_time_follows_the_clock_and_never_goes_back(start, time_machine):
    time_machine.move_to(1000, tick=False)
    client, stamps = await start(), []
    for now in (1010, 900, 5000, 5000):
        time_machine.move_to(now, tick=False)
        await client.wallet()
        stamps.append((await client.algod(f"/v2/blocks/{client.net.round}")).body["block"]["ts"])
    assert stamps == [1010, 1010, 5000, 5000]
