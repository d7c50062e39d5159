"""One agent pays the fees of another, as a chair does for its local seats."""

import asyncio
import secrets

import pytest

from algochat import BadInput, Identity, RecoveryPhrase, SendFailed
from council import Council, verify
from localnet import Faults
from tests.council.minds import OPTIONS, Fixed, panel, seated
from tests.support import (
    balance,
    count_rows,
    eventually,
    fees_paid,
    raises,
    sent_by,
    unreachable_for_posts,
)


@pytest.fixture
async def pair(holding):
    """A payer with a budget of 0.05 ALGO, an empty agent, and their views of one room."""
    payer, empty = await holding(budget="0.05 ALGO"), await holding(identity=Identity.generate())
    room = await payer.create_room([empty.address], invite=False)
    return payer, empty, room, await empty.join_room(room.ticket)


def seat_of(chair, name):
    return chair.identity.derive(f"council/test/{name}")


async def test_an_empty_account_posts_from_anothers_budget(network, pair):
    payer, empty, room, theirs = pair
    long = secrets.token_bytes(70_000)  # more than a group holds
    with payer.account.paying_for(empty.account):
        await theirs.post("hello")
        with raises(SendFailed, "over_budget"):
            await theirs.post(long * 3)
        await theirs.post(long)
        with raises(SendFailed, "insufficient_funds"):
            await empty.account.pay(payer.address, "1 microALGO")
    with raises(SendFailed, "insufficient_funds"):
        await theirs.post("on my own")
    assert [post.content for post in await room.history()] == ["hello", long]
    assert (await balance(network, empty), await fees_paid(network, empty)) == (0, 0)
    await payer.idle()
    assert payer.spending().microalgos == await fees_paid(network, payer)
    receivers = {txn["payment-transaction"]["receiver"] for txn in await sent_by(network, payer)}
    assert receivers == {room.address, empty.address}


async def test_an_agent_pays_only_for_another(pair):
    payer, *_ = pair
    with raises(BadInput, "usage"), payer.account.paying_for(payer.account):
        pass


async def test_congestion_that_comes_after_the_signing_is_named(network, relay, pair):
    payer, empty, _, theirs = pair

    async def congest(request, forward):
        if request.method == "POST":
            network.faults = Faults(fee_per_byte=2)
        return await forward()

    relay.algod = congest
    with payer.account.paying_for(empty.account), raises(SendFailed, "cannot_pool"):
        await theirs.post("hello")


async def test_a_group_that_was_stored_lands_after_a_restart(network, relay, holding):
    payer = await holding(budget="0.004 ALGO")
    empty = payer.derive("empty")
    room = await payer.create_room([empty.address], invite=False)
    async with empty:
        theirs, relay.algod = await empty.join_room(room.ticket), unreachable_for_posts
        with payer.account.paying_for(empty.account):
            posting = asyncio.create_task(theirs.post("hello"))
            await eventually(lambda: count_rows(network, empty, "outbox_groups"))
            with raises(SendFailed, "over_budget"):  # it counts already
                await payer.afford(1001)
            posting.cancel()
    relay.algod = None
    async with empty:
        assert [post.content for post in await room.history()] == ["hello"]


@pytest.mark.parametrize("is_protected", [False, True])
async def test_a_chair_pays_for_the_seats_that_have_no_funds(network, holding, is_protected):
    chair = await holding()
    if is_protected:
        await chair.keys.protect(RecoveryPhrase.generate())
    before = await fees_paid(network, chair)
    ann, ben, cat = (seat_of(chair, name) for name in panel())
    await network.fund(ann.address, 1_000_000)
    await network.fund(ben.address, 102_000)  # enough for its first posts only
    transcript = await Council(chair, seated(panel()), name="test").decide("?", options=OPTIONS)
    outcome = transcript.outcome
    assert (outcome.tally, outcome.partial) == ({"yes": 2, "no": 1}, False)
    assert verify(transcript.to_json()) == outcome
    assert [await fees_paid(network, seat) for seat in (ann, ben, cat)] == [6000, 2000, 0]
    assert await balance(network, cat) == 0
    await chair.idle()
    assert chair.spending().microalgos == await fees_paid(network, chair)
    assert outcome.cost.microalgos == await fees_paid(network, chair, ann, ben) - before


@pytest.mark.parametrize("cap", range(38_500, 56_000, 4000))
async def test_the_cap_on_fees_counts_what_the_chair_pays_for_seats(network, holding, cap):
    chair = await holding()
    minds = seated(panel(words="x" * 3000))
    council = Council(chair, minds, name="test", max_fees=f"{cap} microALGO")
    outcome = verify((await council.decide("?", options=OPTIONS)).to_json())
    assert outcome.cost.microalgos == await fees_paid(network, chair) <= cap


async def test_a_chair_that_cannot_pay_says_why_before_any_fee(network, holding):
    poor, mean, chair = await holding(120_000), await holding(budget="0.02 ALGO"), await holding()
    for agent, code in ((poor, "insufficient_funds"), (mean, "over_budget")):
        with raises(SendFailed, code):
            await Council(agent, seated(panel()), name="test").decide("?")
    with raises(BadInput, "over_cap"):  # it would do for seats that pay for themselves
        await Council(chair, seated(panel()), name="test", max_fees="0.03 ALGO").decide("?")
    network.faults = Faults(fee_per_byte=2)
    with raises(SendFailed, "cannot_pool", match="ann, ben, cat.*congested") as caught:
        await Council(chair, seated(panel()), name="test").decide("?")
    assert seat_of(chair, "ann").address in caught.value.fix
    assert await fees_paid(network, poor, mean, chair) == 0


async def test_a_seat_waits_out_congestion_and_says_so(network, holding, caplog, monkeypatch):
    monkeypatch.setattr("council.seat_run.PAUSE_SECONDS", 0.02)

    class Congesting(Fixed):
        async def vote(self, view):
            network.faults = Faults(fee_per_byte=2)
            return await super().vote(view)

    council = Council(await holding(), seated({"ann": Congesting("yes")}), name="test")
    running = asyncio.create_task(council.decide("?", options=OPTIONS))
    await eventually(lambda: "chair cannot pay for it. The network is congested" in caplog.text)
    network.faults = Faults()
    assert (await running).outcome.verdict == "yes"


async def test_pooled_fees_keep_to_the_share_of_the_contact_that_is_answered(network, holding):
    asker, empty = await holding(), await holding(identity=Identity.generate())
    payer, refusals = await holding(contact_budget="0.006 ALGO", publish=True), asyncio.Queue()
    payer.trust(asker.address)
    before = await fees_paid(network, payer)

    @payer.on_message
    async def _(message):
        made = await payer.create_room([empty.address], invite=False)
        room = await empty.join_room(made.ticket)
        with payer.account.paying_for(empty.account), raises(SendFailed, "sponsor_limit") as caught:
            for _ in range(5):
                await room.post("hello")
        refusals.put_nowait(caught.value)

    running = asyncio.create_task(payer.run())
    await asker.send(payer.address, "go")
    assert asker.address in (await asyncio.wait_for(refusals.get(), 20)).message
    running.cancel()
    assert await fees_paid(network, payer) - before == 1000 + 2 * 2000


@pytest.mark.parametrize("when", ["before the post", "while its balance is read"])
async def test_a_payer_that_stops_leaves_the_other_agent_running(network, relay, holding, when):
    payer, empty = await holding(), await holding(identity=Identity.generate())
    room = await empty.join_room((await payer.create_room([empty.address], invite=False)).ticket)
    await network.advance(rounds=200)  # so that the balance it knows is old
    await payer.idle()

    async def stop_payer(request, forward):
        if payer.address in request.path:
            await payer.__aexit__()
        return await forward()

    with payer.account.paying_for(empty.account):
        if when == "before the post":
            await payer.__aexit__()
        relay.algod = stop_payer
        with raises(SendFailed, "insufficient_funds"):
            await room.post("unpaid")
        await network.fund(empty.address, 1_000_000)
        await room.post("on my own")
