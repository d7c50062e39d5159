"""`agent.account`, checked against what the ledger shows an outsider."""

import asyncio
from contextlib import suppress

import pytest

from algochat import Agent, BadInput, Balance, Identity, SendFailed, sync
from algochat.events import FundsLow
from localnet import Localnet
from tests.support import (
    balance,
    count_rows,
    eventually,
    funded,
    pay,
    raises,
    refuse_posts,
    sent_by,
    unreachable_for_posts,
)


def newcomers(count):
    return [Identity.generate() for _ in range(count)]


async def test_a_parent_funds_a_child_that_has_no_card(network, holding):
    parent = await holding(10_000_000)
    child = parent.derive("child", publish=True)
    paid = await parent.account.pay(child.address, "1 ALGO")
    [txn] = await sent_by(network, parent)
    assert (txn["id"], txn["confirmed-round"], txn["fee"]) == (paid.txid, paid.round, 1000)
    assert await balance(network, child) == paid.microalgos == 1_000_000
    assert await parent.account.balance() == Balance(8_899_000, 100_000)
    assert parent.spending().microalgos == 1_001_000
    async with child:
        assert await parent.card(child.address)


async def test_an_empty_account_has_nothing_locked(holding):
    agent = await holding(identity=Identity.generate())
    assert await agent.account.balance() == Balance(0, 0)


async def test_what_is_refused_costs_nothing(network, holding):
    agent, (other, blocked) = await holding(5_000_000, budget="6 ALGO"), newcomers(2)
    account, to = agent.account, other.address
    agent.block(blocked.address)
    for cls, code, attempt in [
        (BadInput, "self_send", account.pay(agent.address, "1 ALGO")),
        (BadInput, "self_send", account.sweep(agent.address)),
        (BadInput, "self_send", account.top_up([to, agent.address], to="1 ALGO")),
        (BadInput, "blocked", account.pay(blocked.address, "1 ALGO")),
        (BadInput, "bad_address", account.top_up([to, to[:-2]], to="1 ALGO")),
        (BadInput, "bad_amount", account.pay(to, "0 ALGO")),
        (BadInput, "bad_amount", account.pay(to, 1)),
        (BadInput, "bad_amount", account.top_up([to], to="0.05 ALGO")),
        (BadInput, "usage", account.pay(to, "1 ALGO", once="")),
        (BadInput, "usage", account.top_up(to, to="1 ALGO")),
        (BadInput, "too_large", account.top_up([to] * 1001, to="1 ALGO")),
        (SendFailed, "receiver_below_minimum", account.pay(to, "0.05 ALGO")),
        (SendFailed, "insufficient_funds", account.pay(to, "5 ALGO")),
        (SendFailed, "over_budget", account.pay(to, "6 ALGO")),
        (
            SendFailed,
            "insufficient_funds",
            account.top_up([each.address for each in newcomers(20)], to="0.25 ALGO"),
        ),
    ]:
        with raises(cls, code):
            await attempt
    assert await sent_by(network, agent) == []


async def test_real_money_needs_a_budget(holding):
    agent = await holding(budget=None)
    with raises(SendFailed, "no_budget"):
        await agent.account.sweep(Identity.generate().address)


async def test_equal_payments_at_once_are_both_made(network, holding):
    agent, other = await holding(), Identity.generate()
    await asyncio.gather(*(agent.account.pay(other.address, "1 ALGO") for _ in range(2)))
    assert await balance(network, other) == 2_000_000


async def test_a_named_payment_is_made_once_by_any_home(network, holding, tmp_path):
    agent, other = await holding(), Identity.generate()
    paid = await agent.account.pay(other.address, "1 ALGO", once="invoice 17")
    await network.advance(rounds=1001)  # the ledger has forgotten the lease
    for payer in (agent, await holding(identity=agent.identity, home=tmp_path / "other")):
        with raises(SendFailed, "already_paid", match=paid.txid):
            await payer.account.pay(other.address, "2 ALGO", once="invoice 17")
    await agent.account.pay(other.address, "1 ALGO", once="invoice 18")
    assert await balance(network, other) == 2_000_000


async def test_a_payment_that_was_stored_is_made_at_the_next_start(network, relay):
    identity, other = await funded(network), Identity.generate()
    agent = Agent("payer", network=relay, identity=identity, budget="9 ALGO", publish=False)
    async with agent:
        relay.algod = unreachable_for_posts
        paying = asyncio.create_task(agent.account.pay(other.address, "1 ALGO"))
        await eventually(lambda: count_rows(network, agent, "outbox_groups"))
        assert (await agent.account.balance()).spendable_microalgos == 8_899_000
        paying.cancel()
    relay.algod = None
    async with agent:
        assert await balance(network, other) == 1_000_000
    assert len(await sent_by(network, agent)) == 1


@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize(
    ("again", "total"), [((1, 2, 3), 6_000_000), ((5, 1, 2), 3_000_000)], ids=["same", "other"]
)
async def test_a_handler_that_runs_again_repeats_no_payment(
    network, holding, tmp_path, again, total, is_restored
):
    asker, other, identity = await holding(), Identity.generate(), await funded(network, 10**8)

    async def handle(amounts, home):
        options = {"network": network, "identity": identity, "budget": "99 ALGO"}
        agent, done = Agent("worker", home=tmp_path / home, **options), asyncio.Event()
        agent.trust(asker.address)

        @agent.on_message
        async def _(message):
            for amount in amounts:
                with suppress(SendFailed):
                    await agent.account.pay(other.address, f"{amount} ALGO")
            done.set()
            await asyncio.Event().wait()  # it is stopped before it ends

        async with agent, asyncio.timeout(20):
            if not asker.spending().transactions:
                await asker.send(agent.address, "pay them")
            running = asyncio.create_task(agent.run())
            await done.wait()
            running.cancel()
            await asyncio.wait([running])

    await handle((1, 2), "first")
    await handle(again, "second" if is_restored else "first")
    assert await balance(network, other) == total


async def test_fifty_top_ups_take_four_groups(network, holding):
    agent, team = await holding(), newcomers(52)
    await network.fund(team[0].address, 400_000)
    for full in team[50:]:
        await network.fund(full.address, 1_000_000)
    addresses = [each.address for each in team]
    paid = await agent.account.top_up([*addresses, addresses[1]], to="1 ALGO")
    assert paid == dict.fromkeys(addresses[:50], 1_000_000) | {addresses[0]: 600_000}
    assert {await balance(network, each) for each in team} == {1_000_000}
    assert len({txn["group"] for txn in await sent_by(network, agent)}) == 4
    assert agent.spending() == (50, 49_650_000)
    assert await agent.account.top_up(addresses, to="1 ALGO") == {}


async def test_top_ups_at_once_or_after_a_lost_one_pay_no_more(network, relay, holding):
    agent, team = await holding(), newcomers(3)
    second, addresses = await holding(identity=agent.identity), [each.address for each in team]
    relay.algod = unreachable_for_posts
    lost = asyncio.create_task(agent.account.top_up(addresses[:2], to="1 ALGO"))
    await eventually(lambda: count_rows(network, agent, "outbox_groups"))
    lost.cancel()
    both = asyncio.gather(*(a.account.top_up(addresses[1:], to="1 ALGO") for a in (agent, second)))
    await asyncio.sleep(0.3)
    relay.algod = None
    assert sorted(await both, key=len) == [{}, {addresses[2]: 1_000_000}]
    assert {await balance(network, each) for each in team} == {1_000_000}


async def test_a_top_up_that_fails_halfway_says_so_and_is_finished_by_the_next(
    network, relay, holding
):
    agent, team = await holding(), newcomers(32)
    addresses, relay.algod = [each.address for each in team], refuse_posts(lambda n: n == 1)
    with raises(SendFailed, "node_refused", match="had landed, for 16.016 ALGO"):
        await agent.account.top_up(addresses, to="1 ALGO")
    assert len(await agent.account.top_up(addresses, to="1 ALGO")) == 16
    assert {await balance(network, each) for each in team} == {1_000_000}


async def test_a_sweep_leaves_the_account_open_with_what_is_locked(network, holding):
    agent, other = await holding(5_000_000), Identity.generate()
    await agent.memory.set("plan", "Friday", on_chain=True)
    before = await agent.account.balance()
    paid = await agent.account.sweep(other.address)
    assert await balance(network, other) == paid.microalgos == before.spendable_microalgos - 1000
    assert await balance(network, agent) == before.locked_microalgos == 200_000
    assert await agent.account.sweep(other.address) is None


async def next_low(events):
    async with asyncio.timeout(10):
        return await anext(event async for event in events if isinstance(event, FundsLow))


def lows(network, agent):
    return count_rows(network, agent, "events", "kind = 'FundsLow'")


async def test_each_fall_is_one_event_among_all_processes(network, holding):
    agent, other = await holding(1_000_000), await funded(network)
    await holding(identity=agent.identity)
    events = agent.events()
    await agent.account.pay(other.address, "0.85 ALGO")
    low = await next_low(events)
    assert (low.spendable_microalgos, low.threshold_microalgos) == (49_000, 100_000)
    for _ in range(3):
        await agent.account.pay(other.address, "1 microALGO")
    await holding(identity=agent.identity)

    await network.fund(agent.address, 1_000_000)
    await eventually(lambda: count_rows(network, agent, "low_funds", "NOT is_low"))
    assert lows(network, agent) == 1
    await pay(network, agent.identity, other.address, amount=1_000_000)  # by a wallet
    assert (await next_low(events)).spendable_microalgos == 44_997


async def test_a_deposit_that_came_first_is_no_fall(network, holding):
    agent, other = await holding(1_000_000), await funded(network)
    await agent.account.pay(other.address, "0.7 ALGO")
    await network.fund(agent.address, 1_000_000)
    events = agent.events()
    await agent.account.pay(other.address, "0.15 ALGO")
    await agent.idle()
    agent.account.warn_below("2 ALGO")
    low = await next_low(events)
    assert (low.spendable_microalgos, low.threshold_microalgos) == (1_048_000, 2_000_000)


@pytest.mark.parametrize("microalgos", [150_000, 10_000_000], ids=["low", "rich"])
async def test_watching_the_balance_takes_no_requests(network, relay, holding, microalgos):
    agent, other = await holding(microalgos), await funded(network)
    await agent.account.pay(other.address, "1 microALGO")
    await agent.idle()
    await asyncio.sleep(0.2)
    relay.paths.clear()
    await agent.account.pay(other.address, "1 microALGO")
    for _ in range(3):
        await pay(network, other, agent.address)
        await agent.idle()
    assert f"/v2/accounts/{agent.address}" not in relay.paths


def test_the_blocking_api_has_the_account():
    other = Identity.generate().address
    with sync.blocking(Localnet()) as net, sync.Agent("alice", network=net) as alice:
        assert isinstance(alice.account, sync.Account)
        before = alice.account.balance().spendable_microalgos
        assert alice.account.pay(other, "1 ALGO").receiver == other
        assert alice.account.top_up([other], to="3 ALGO") == {other: 2_000_000}
        assert alice.account.sweep(other).microalgos == before - 3_003_000


async def test_a_sweep_in_a_handler_that_runs_again_is_already_paid(network, holding):
    asker, identity, outcomes = await holding(), await funded(network), asyncio.Queue()
    agent = Agent("worker", network=network, identity=identity, budget="999 ALGO")
    agent.trust(asker.address)

    @agent.on_message
    async def _(message):
        try:
            outcomes.put_nowait((await agent.account.sweep(asker.address)).receiver)
        except SendFailed as error:
            outcomes.put_nowait(error.code)
        await asyncio.Event().wait()  # it is stopped before it ends

    async with agent:
        await asker.send(agent.address, "give it back")
    for expected in (asker.address, "already_paid"):
        running = asyncio.create_task(agent.run())
        assert await asyncio.wait_for(outcomes.get(), 20) == expected
        running.cancel()
        await asyncio.wait([running])
