"""Payments, prices, and what an agent spends by itself."""

import asyncio
import random

import pytest
from aiohttp import web
from algosdk import transaction
from algosdk.v2client.algod import AlgodClient

from algochat import Network, SendFailed
from algochat.wire import classic
from bench.harness import prose
from tests.support import (
    eventually,
    funded,
    logged_codes,
    note_limit,
    pay,
    raises,
    sdk_sign,
    sent_by,
)


def without_dispenser(net):
    return Network(net.algod_url, net.indexer_url, net.token)


async def submit(net, identity, kind, **fields):
    def send():
        algod = AlgodClient(net.token, net.algod_url)
        txn = kind(identity.address, algod.suggested_params(), **fields)
        algod.send_transaction(sdk_sign(txn, identity))

    await asyncio.to_thread(send)


@pytest.mark.parametrize("options", [{}, {"classic": True}])
async def test_a_message_can_pay(alice, bob, options):
    before = alice.spending().microalgos
    receipt = await alice.send(bob.address, "x" * 2000, pay="1.5 ALGO", **options)
    assert (await bob.receive(timeout=5)).amount_microalgos == 1_500_000
    assert alice.spending().microalgos - before == 1_500_000 + receipt.fee_microalgos


async def test_too_small_a_payment_to_an_empty_account_names_it(network, alice, bob):
    await pay(network, bob.identity, alice.address, close_remainder_to=alice.address)
    with raises(
        SendFailed,
        "receiver_below_minimum",
        match=rf"{bob.address} holds 0 ALGO.*at least 0\.1 ALGO",
    ):
        await alice.send(bob.address, "tip", pay="1 microALGO")
    await alice.send(bob.address, "tip", pay="0.1 ALGO")


async def test_held_assets_raise_the_minimum_and_nothing_is_signed_past_it(
    network, start, relay, bob
):
    funds, short = (206_523, "000597") if await note_limit(network) > 1024 else (206_500, "0005")
    identity = await funded(network, funds)
    await submit(
        network, identity, transaction.AssetCreateTxn, total=1, decimals=0, default_frozen=False
    )
    carol = await start("carol", network=without_dispenser(relay), identity=identity)

    async def no_posts(request, forward):
        return web.Response(status=400) if request.method == "POST" else await forward()

    relay.algod = no_posts
    with raises(
        SendFailed, "insufficient_funds", match=rf"must keep 0\.2 ALGO.*at least 0\.{short} ALGO"
    ):
        await carol.send(bob.address, "hello")
    assert (await carol.history())[0].txid.startswith("unsigned")


@pytest.mark.parametrize("home", ["running", "empty"])
async def test_the_budget_counts_assets_and_a_wallets_close(network, start, bob, tmp_path, home):
    identity = await funded(network, 1_000_000)
    options = {"network": without_dispenser(network), "identity": identity, "budget": "1 ALGO"}
    carol = await start("carol", **options)
    await pay(network, identity, bob.address, close_remainder_to=bob.address)
    await network.fund(identity.address, 1_000_000)
    await submit(
        network, identity, transaction.AssetCreateTxn, total=1, decimals=0, default_frozen=False
    )
    await network.advance(rounds=100)
    if home == "empty":
        carol = await start("carol", home=tmp_path, **options)
    await carol.history()
    card = 5 if await note_limit(network) > 1024 else 4  # transactions
    assert carol.spending() == (card + 2, 1_101_000)
    with raises(SendFailed, "over_budget", match="daily 1 ALGO"):
        await carol.send(bob.address, "over")


async def test_concurrent_sends_and_two_processes_stay_within_one_budget(network, start, bob):
    twins = [await start("carol", budget="20000 microALGO") for _ in "12"]
    sends = [twin.send(bob.address, "hello") for twin in twins * 20]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert {getattr(outcome, "code", "sent") for outcome in outcomes} == {"sent", "over_budget"}
    assert 19_000 < sum(txn["fee"] for txn in await sent_by(network, twins[0])) <= 20_000


async def test_a_price_is_what_is_then_paid(start, alice, bob):
    for content, options in [
        ("first contact", {}),
        (prose(20_000, 1), {}),
        (prose(20_000, 2), {"compress": False}),
        (random.Random(0).randbytes(100_000), {}),
        (prose(3000, 3), {"classic": True}),
    ]:
        spent, price = alice.spending(), await alice.price(content, bob.address, **options)
        assert alice.spending() == spent
        assert (await alice.send(bob.address, content, **options)).fee_microalgos == price


async def test_handlers_that_answer_with_send_stop_too(start, caplog):
    ping, pong = await start("ping", max_replies=3), await start("pong", max_replies=3)
    pong.trust(ping.address)
    for agent in (ping, pong):
        agent.on_message(lambda message, agent=agent: agent.send(message.sender, "again"))
    runs = [asyncio.create_task(agent.run()) for agent in (ping, pong)]
    await ping.send(pong.address, "go")
    await eventually(lambda: "reply_limit" in logged_codes(caplog))
    assert "3 times" in caplog.text
    assert len(await ping.history()) == 7
    for run in runs:
        run.cancel()


async def test_a_ring_of_handlers_stops_at_a_contacts_share(start, caplog):
    ring = [await start(name, contact_budget="5000 microALGO") for name in "abc"]
    for agent, following in zip(ring, ring[1:] + ring[:1], strict=True):
        following.trust(agent.address)
        agent.on_message(lambda _, a=agent, f=following: a.send(f.address, "pass it on"))
    runs = [asyncio.create_task(agent.run()) for agent in ring]
    await ring[0].send(ring[1].address, "go")
    await eventually(lambda: "sponsor_limit" in logged_codes(caplog))
    assert "0.005 ALGO" in caplog.text
    await ring[1].send(ring[0].address, "what the owner asks for still goes")
    for run in runs:
        run.cancel()


async def test_a_receive_loop_stops_at_half_the_budget(start, alice):
    carol = await start("carol", budget="20000 microALGO")
    carol.trust(alice.address)
    await asyncio.gather(*(alice.send(carol.address, "more") for _ in range(12)))

    async def answer_everything():
        async for message in carol.messages():
            await carol.send(message.sender, "yes")

    with pytest.raises(SendFailed) as caught:
        await answer_everything()
    assert caught.value.code == "sponsor_limit"
    assert sum(message.status == "sent" for message in await carol.history()) == 10


async def test_no_mail_from_a_stranger_or_itself_makes_an_agent_spend(network, start, bob):
    eve = await start("eve")
    bob.on_message(lambda message: message.reply("yes?"))
    run, spent = asyncio.create_task(bob.run()), bob.spending()
    await eve.send(bob.address, "hello", pay="1 ALGO")
    await eve.send(bob.address, "hello", classic=True)
    await (await eve.create_room([bob.address])).post("hello")
    with raises(TimeoutError, "timeout"):
        await eve.ask(bob.address, "anything", timeout=0.2)
    own = classic.seal(b"to myself", bob.identity, bob.identity.classic_key).encode()
    await pay(network, bob.identity, bob.address, own)
    await bob.idle()
    assert bob.spending() == (spent.transactions + 1, spent.microalgos + 1000)
    run.cancel()
