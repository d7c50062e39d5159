"""The pool of a real node: late inclusion, groups that are stuck, and fees that follow the load."""

import pytest

from localnet import Faults

NEVER = 3600  # a block time so long that only `advance` makes blocks


@pytest.fixture
async def client(start, tmp_path):
    """A client of a network with timed blocks, on which `alice` and `bob` hold 10 ALGO each."""
    funder = await start(directory=tmp_path)
    wallets = await funder.wallet(), await funder.wallet()
    await funder.net.__aexit__()
    client = await start(directory=tmp_path, block_time=NEVER)
    client.wallets = wallets
    return client


@pytest.fixture
def alice(client):
    return client.wallets[0]


@pytest.fixture
def bob(client):
    return client.wallets[1]


async def pending(client, txid):
    reply = await client.algod(f"/v2/transactions/pending/{txid}")
    assert reply.status == 200
    return reply.body.get("confirmed-round"), reply.body["pool-error"]


async def refusal(client, sender, receiver, **fields):
    reply = await client.send(client.sign(await client.payment(sender, receiver, **fields), sender))
    assert reply.status == 400
    return reply.message


async def suggested(client):
    return (await client.algod("/v2/transactions/params")).body["fee"]


async def test_a_group_misses_the_block_that_is_already_assembled(client, alice):
    client.net.faults, start = Faults(late_inclusion=True), client.net.round
    sent = []
    for _ in range(3):
        sent += [await client.pay(alice, alice), await client.pay(alice, alice)]
        await client.net.advance()
    await client.net.advance()
    rounds = [(await pending(client, txid))[0] - start for txid in sent]
    assert rounds == [2, 2, 3, 3, 4, 4]
    assert Faults.parse("mainnet-like").late_inclusion


async def test_a_group_that_only_the_assembled_block_could_take_is_evicted(client, alice):
    client.net.faults = Faults(late_inclusion=True)
    txid = await client.pay(alice, alice, fv=2, lv=3)
    assert await pending(client, txid) == (None, "")
    await client.net.advance()
    assert await pending(client, txid) == (None, "txn dead: round 4 outside of 2--3")


async def test_on_demand_a_late_group_makes_an_empty_block_and_then_its_own(start):
    client = await start(faults="late-inclusion")
    alice = await client.wallet()
    assert await pending(client, await client.pay(alice, alice)) == (4, "")
    assert client.net.round == 4


async def test_an_ungossiped_group_counts_in_the_pool_until_it_expires(client, alice, bob):
    client.net.faults = Faults(ungossiped=1)
    lease = b"L" * 32
    txn = await client.payment(alice, bob, amt=6_000_000, lx=lease, fv=2, lv=6)
    assert (await client.send(client.sign(txn, alice))).status == 200
    assert "already in ledger" in (await client.send(client.sign(txn, alice))).message
    assert client.net.injected == {"ungossiped": 1}
    client.net.faults = None
    for round_ in range(3, 7):
        assert await pending(client, client.txid(txn)) == (None, "")
        assert "overlapping lease" in await refusal(client, alice, bob, lx=lease)
        assert "overspend" in await refusal(client, alice, bob, amt=6_000_000)
        later = await client.pay(alice, bob, amt=1)
        await client.net.advance()
        assert await pending(client, later) == (round_, "")
    assert await pending(client, client.txid(txn)) == (None, "txn dead: round 7 outside of 2--6")
    assert (await client.account(bob))["amount"] == 10_000_004
    await client.pay(alice, bob, amt=6_000_000, lx=lease)


async def test_sending_an_ungossiped_group_again_does_not_free_it(client, alice):
    client.net.faults = Faults(ungossiped=1)
    txn = await client.payment(alice, alice)
    await client.send(client.sign(txn, alice))
    client.net.faults = None
    assert "already in ledger" in (await client.send(client.sign(txn, alice))).message
    await client.net.advance(3)
    assert await pending(client, client.txid(txn)) == (None, "")


async def test_what_relies_on_a_stuck_group_is_stuck_and_evicted_with_it(client, alice, bob):
    client.net.faults = Faults(ungossiped=1)
    await client.pay(alice, bob, amt=5_000_000, lv=4)
    client.net.faults = None
    txid = await client.pay(bob, alice, amt=12_000_000)
    await client.net.advance()
    assert await pending(client, txid) == (None, "")
    await client.net.advance()
    assert "overspend" in (await pending(client, txid))[1]


async def test_a_stuck_group_is_evicted_when_a_later_one_makes_it_invalid(client, alice, bob):
    client.net.faults = Faults(ungossiped=1)
    txid = await client.pay(alice, bob)
    client.net.faults = None
    await client.pay(alice, alice, rekey=bob.raw)
    await client.net.advance()
    assert "should have been authorized" in (await pending(client, txid))[1]


async def test_the_pool_is_listed_oldest_first_whole_or_by_address(client, alice, bob):
    async def listed(path, **params):
        body = (await client.algod(path, {"format": "msgpack"} | params)).body
        ids = [client.txid(signed["txn"]) for signed in body["top-transactions"]]
        return ids, body["total-transactions"]

    client.net.faults = Faults(ungossiped=1)
    stuck = await client.pay(alice, bob)
    client.net.faults = None
    sent = [stuck, await client.pay(alice, alice), await client.pay(bob, bob)]
    everything, bobs = (
        "/v2/transactions/pending",
        f"/v2/accounts/{bob.address}/transactions/pending",
    )
    assert await listed(everything) == await listed(everything, max=0) == (sent, 3)
    assert await listed(everything, max=2**64 - 1) == (sent, 3)
    assert await listed(everything, max=2) == (sent[:2], 3)
    assert await listed(bobs) == (sent[::2], 3)
    await client.net.advance()
    assert await listed(everything) == await listed(bobs) == ([stuck], 1)


async def test_a_backlog_of_many_blocks_is_confirmed_in_order(client, alice, bob):
    client.net.faults = Faults(block_bytes=600, late_inclusion=True)
    sent = []
    for amount in range(1, 17):
        sent.append(await client.pay(alice, bob, amt=amount, fee=300_000))
        if amount % 4 == 0:
            await client.net.advance()
    await client.net.advance(7)
    assert [(await pending(client, txid))[0] for txid in sent] == [4 + n // 2 for n in range(16)]
    assert (await client.account(bob))["amount"] == 10_000_136


async def test_the_fee_doubles_with_each_full_block_and_is_quoted_only_on_a_submission(
    client, alice
):
    client.net.faults = Faults(block_bytes=1)  # one group to a block
    quotes = []
    for _ in range(6):
        await client.pay(alice, alice, fee=10_000)
        quotes.append(await suggested(client))
    assert quotes == [0, 0, 0, 2, 4, 8]
    assert "(16 per byte" in await refusal(client, alice, alice)
    await client.net.advance()  # the base becomes 1, with four full blocks left
    assert "(8 per byte" in await refusal(client, alice, alice)
    await client.net.advance()  # 2, with three
    assert "(8 per byte" in await refusal(client, alice, alice)
    await client.net.advance(20)
    assert await suggested(client) == 8
    await client.pay(alice, alice)
    assert await suggested(client) == 0
