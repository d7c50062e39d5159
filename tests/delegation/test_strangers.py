"""Public tasks, and what a stranger can and cannot make an agent spend or store."""

import json
import time
from functools import partial

import pytest
from pydantic import BaseModel

from algochat import BadInput, Call, Review, SendFailed, TaskFailed
from algochat.agent.grants import approvals, store
from algochat.agent.sending.sender import Sender
from algochat.agent.tasks import billing, quota
from algochat.agent.tasks.responder import Responder
from algochat.agent.tasks.worker import Worker
from algochat.delegation.approval import Quorum
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Answer, Ask, Notice
from tests.delegation.team import code, ignored, posted, refusal, send_ask, send_notice, unanswered
from tests.support import balance, count_rows, eventually, raises, send_raw


class Text(BaseModel):
    text: str
    times: int = 1


async def shout(args):
    return args.text.upper() * args.times


@pytest.fixture
async def shop(start, skill):
    return await start("shop", skills=[skill])


async def pay_for_shout(network, caller, shop, amount, **arguments):
    """Ask with any payment, where `Agent.ask` pays exactly the price."""
    deadline_ms = int((time.time() + 60) * 1000)
    ask = Ask(task="shout", arguments=json.dumps(arguments).encode(), deadline_ms=deadline_ms)
    return await send_ask(network, caller, shop, ask, amount=amount)


async def overpay(network, caller, shop, amount):
    """Pay for a request that is refused, and return what the refusal says of the money."""
    sent = await pay_for_shout(network, caller, shop, amount)
    return (await refusal(caller.wait(sent.txid))).message


async def test_find_then_ask_works_between_strangers(network, shop, alice, skill):
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO", description="Louder.")
    await shop.idle()
    [card] = await alice.find(skill=skill)
    [offer], [task] = card.tasks, await alice.tasks(card.address)
    assert (offer.price_microalgos, offer.reply_fee_microalgos) == (100_000, 5000)
    assert (task.price_microalgos, task.arguments["required"]) == (105_000, ["text"])
    spent, before = alice.spending(), await balance(network, shop)
    for options in ({}, {"max_price": "0.1 ALGO"}):
        with raises(BadInput, "price_too_high", match=r"costs 0\.105 ALGO"):
            await alice.ask(card.address, "shout", {"text": "hi"}, **options)
    assert alice.spending() == spent
    assert await alice.ask(card.address, "shout", {"text": "hi"}, max_price="5 ALGO") == "HI"
    assert await balance(network, shop) == before + 105_000 - 1000


async def test_a_stranger_never_costs_a_priced_task_more_than_it_paid(network, shop, alice):
    shop.add_task("shout", Text, shout, public=True, price="0 ALGO", max_result_bytes=1500)
    await shop.idle()

    async def ask(amount, times=1):
        sent = await pay_for_shout(network, alice, shop, amount, text="a", times=times)
        return await alice.wait(sent.txid)

    before = await balance(network, shop)
    assert await ignored(shop, pay_for_shout(network, alice, shop, 0, text="a"))
    assert await code(ask(1999)) == "underpaid"
    assert shop.audit() == []
    assert await ask(2000, times=1498) == "A" * 1498  # 1,500 bytes of JSON
    with raises(TaskFailed, "too_large"):
        await ask(2000, times=100_000)
    assert await balance(network, shop) >= before


async def test_a_payment_for_a_task_that_never_starts_comes_back(network, shop, alice, clock):
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    ask = partial(alice.ask, shop.address, "shout", max_price="1 ALGO")
    await ask({"text": "a"})  # which opens the channel
    hers, its = await balance(network, alice), await balance(network, shop)
    assert "comes back" in (await refusal(ask({}))).message
    await shop.__aexit__()
    late = await posted(alice, ask({"text": "a"}))
    clock.shift(100)
    await shop.__aenter__()
    assert await code(late) == "too_late"
    assert (await balance(network, alice), await balance(network, shop)) == (hers - 4 * 1000, its)
    with raises(TaskFailed, "too_large"):  # what ran is paid for
        await ask({"text": "a", "times": 5000})
    assert await balance(network, shop) == its + 105_000 - 1000


async def test_a_payment_for_a_task_that_was_withdrawn_comes_back(network, shop, alice, start):
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    await shop.__aexit__()
    waiting = await posted(alice, alice.ask(shop.address, "shout", max_price="1 ALGO"))
    before, shop = await balance(network, alice), await start("shop")
    shop.add_task("yell", Text, shout, public=True, price="0.1 ALGO")
    shop.add_task("shout", Text, shout, contacts=True)
    refused = await refusal(waiting)
    assert (refused.code, "comes back" in refused.message) == ("unknown_task", True)
    assert await balance(network, alice) == before + 105_000 - 1000


async def test_a_refund_is_not_paid_twice(network, shop, alice, monkeypatch):
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    before = await balance(network, shop)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "release", lambda *_, **__: None)
        await refusal(alice.ask(shop.address, "shout", {}, max_price="1 ALGO"))
        await shop.__aexit__()
    monkeypatch.setattr(Responder, "was_answered", lambda *_: False)  # as if it were not mined yet
    await shop.__aenter__()
    await shop.idle()
    assert await balance(network, shop) == before


async def test_refunds_leave_the_budget_and_other_buyers_alone(network, start, alice, bob):
    shop = await start("shop", budget="2 ALGO")
    shop.add_task("shout", Text, shout, public=True, price="5 ALGO")
    await shop.idle()
    before = await balance(network, shop)
    for caller in (alice, alice, alice, bob):
        assert await code(caller.ask(shop.address, "shout", max_price="6 ALGO")) == "bad_arguments"
    assert "0.001 ALGO was paid" in await overpay(network, alice, shop, 1000)
    assert await balance(network, shop) == before
    assert await bob.ask(shop.address, "shout", {"text": "a"}, max_price="6 ALGO") == "A"


@pytest.mark.parametrize("home", ["same", "new"])
@pytest.mark.localnet_only("a moved clock")
async def test_a_refund_over_the_ceiling_is_told_at_once_and_stays_owed(
    start, alice, bob, clock, network, tmp_path, home
):
    shop = await start("shop", budget="2 ALGO")
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    before = await balance(network, shop)
    await overpay(network, alice, shop, 900_000)
    assert "comes back later" in await overpay(network, alice, shop, 900_000)
    assert await code(bob.ask(shop.address, "shout", max_price="1 ALGO")) == "bad_arguments"
    await shop.idle()
    assert await balance(network, shop) == before + 900_000 - 1000
    await shop.__aexit__()
    clock.shift(billing.DAY + 3600)
    await network.advance(1)
    if home == "new":
        shop = await start("shop", budget="2 ALGO", identity=shop.identity, home=tmp_path / home)
        shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    else:
        await shop.__aenter__()
    await shop.idle()
    assert await balance(network, shop) == before


async def test_a_payment_at_an_earlier_higher_price_comes_back(network, start, alice):
    shop = await start("shop", budget="2 ALGO")
    shop.add_task("shout", Text, shout, public=True, price="5 ALGO")
    await shop.idle()
    await shop.__aexit__()
    waiting = await posted(alice, alice.ask(shop.address, "shout", max_price="6 ALGO"))
    before, shop = await balance(network, alice), await start("shop", budget="2 ALGO")
    shop.add_task("shout", Text, shout, public=True, price="0.5 ALGO")
    assert await code(waiting) == "bad_arguments"
    assert await balance(network, alice) == before + 5_005_000 - 1000


async def test_a_refund_that_can_never_fit_is_not_promised(
    network, start, alice, clock, caplog, tmp_path
):
    shop = await start("shop", budget="2 ALGO")
    for price in ("5 ALGO", "0.1 ALGO"):
        shop.add_task("shout", Text, shout, public=True, price=price)
        await shop.idle()
    clock.shift(32 * billing.DAY)  # so the higher price is forgotten
    before = await balance(network, shop)
    assert "ask the owner" in await overpay(network, alice, shop, 5_000_000)
    await shop.idle()
    kept = [(d.caller, d.amount_microalgos) for d in shop.audit() if d.code == "not_refunded"]
    assert kept == [(alice.address, 5_000_000)]
    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    await shop.__aexit__()
    clock.shift(billing.DAY)
    for options in ({}, {"identity": shop.identity, "home": tmp_path / "new"}):
        richer = await start("shop", budget="20 ALGO", **options)
        richer.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
        await richer.idle()
        assert await balance(network, richer) == before + 5_000_000 - 1000


@pytest.mark.parametrize("cause", ["blocked", "failing"])
async def test_a_refund_that_is_given_up_is_reported(
    shop, alice, clock, caplog, monkeypatch, cause
):
    async def fail(*_):
        raise SendFailed("rejected", "The node refuses it", "Wait")

    shop.add_task("shout", Text, public=True, price="0.1 ALGO")
    await shop.idle()
    waiting = await posted(
        alice, alice.ask(shop.address, "shout", {"text": "a"}, max_price="1 ALGO")
    )
    await shop.idle()
    await shop.__aexit__()
    if cause == "blocked":
        async with shop.offline():
            shop.block(alice.address)
    else:
        monkeypatch.setattr(Sender, "send", fail)
    for seconds in (100, 7 * billing.DAY):
        clock.shift(seconds)
        async with shop:
            await shop.idle()
            kept = [
                (d.caller, d.amount_microalgos) for d in shop.audit() if d.code == "not_refunded"
            ]
        assert kept == [(alice.address, 105_000)] * (cause == "blocked" or seconds > 100)
    assert [record.levelname for record in caplog.records].count("ERROR") == 1
    assert waiting.cancel()


async def test_a_task_that_ran_is_never_refunded(network, shop, alice):
    @shop.task(public=True, price="0.1 ALGO")
    async def read(args: Text, call: Call):
        raise call.failure("no_file", "A name that is not UTF-8: \udcff", "Rename it")

    await shop.idle()
    before = await balance(network, shop)
    with raises(TaskFailed, "no_file"):
        await alice.ask(shop.address, "read", {"text": "a"}, max_price="1 ALGO")
    assert await balance(network, shop) == before + 105_000 - 1000
    assert [decision.outcome for decision in shop.audit()] == ["allowed", "failed"]


async def test_a_spent_budget_does_not_hold_up_a_refund(network, start, alice):
    shop = await start("shop", budget="1 ALGO")
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    left = 1_000_000 - shop.spending().microalgos - await shop.price("a", to=alice.address)
    await shop.send(alice.address, "a", pay=f"{left / 1e6} ALGO")
    ask = alice.ask(shop.address, "shout", {"text": "a"}, max_price="1 ALGO")
    before = await balance(network, shop)
    assert (await code(ask), await balance(network, shop)) == ("over_budget", before)


async def test_a_free_task_stops_at_its_allowance_until_the_next_day(shop, alice, start, clock):
    clock.shift(billing.DAY - int(time.time()) % billing.DAY)
    shop.add_task("shout", Text, shout, public=True, free_per_day=2)
    await shop.idle()
    assert await alice.ask(shop.address, "shout", {"text": "a"}) == "A"
    assert await unanswered(alice, shop, alice.ask(shop.address, "shout", {"text": "a"}))
    second = await start("second")  # whose share alice could not take
    assert await code(second.ask(shop.address, "shout", {})) == "bad_arguments"
    await shop.__aexit__()
    await shop.__aenter__()
    other = await start("other")
    assert await unanswered(other, shop, other.ask(shop.address, "shout", {"text": "a"}))
    clock.shift(billing.DAY)
    with raises(TaskFailed, "too_large", match="is over 4,096"):
        await other.ask(shop.address, "shout", {"text": "a", "times": 5000})


async def test_a_public_task_admits_only_itself(shop, alice):
    shop.add_task("shout", Text, shout, public=True)
    shop.add_task("private", Text, shout, scope="shout")
    await shop.idle()
    assert [task.name for task in await alice.tasks(shop.address)] == ["shout"]
    for task in ("private", "missing"):
        assert await unanswered(alice, shop, alice.ask(shop.address, task, {"text": "a"}))


@pytest.mark.parametrize("serving", [True, False])
async def test_what_strangers_leave_in_the_store_is_bounded(
    network, shop, alice, monkeypatch, serving
):
    monkeypatch.setattr(quota, "FOR_DISPOSABLE", quota.Space(3, 1 << 20))
    monkeypatch.setattr(quota, "FOR_WAITING", quota.Space(99, 700 + 2 * 1024))
    monkeypatch.setattr(quota, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(store, "MAX_KEPT_OF_STRANGERS", 2)
    monkeypatch.setattr(approvals, "MAX_KEPT_OF_STRANGERS", 2)
    if serving:
        shop.add_task("shout", Text, shout, scope="shout")
    spent, rows = shop.spending(), partial(count_rows, network, shop)
    for number in range(5):
        review = Review(
            version=1,
            genesis_hash=alice.genesis_hash,
            receiver=alice.address,
            request=str(number),
            caller=alice.address,
            via=(),
            task="junk",
            arguments="{}",
            scopes=(),
            quorums=(Quorum(needed=1, approvers=(shop.address,)),),
            deadline=2**32 - 1,
            nonce="0" * 64,
        )
        await alice.send_grant(alice.grant(shop.address, "junk"))
        await send_notice(network, alice, shop, Notice(review=review.encode()))
        await send_raw(network, alice, shop, Payload(Kind.ANSWER, Answer().encode(), "A" * 52))
        (await posted(alice, alice.ask(shop.address, "shout", {"text": "a" * 200}))).cancel()
    await shop.idle()
    await eventually(lambda: rows("messages") == (3 if serving else 3 + 2))
    assert [rows(table) for table in ("grants", "reviews", "receipts")] == [2, 2, 0]
    assert rows("jobs") == rows("messages", "kind = 'ask'")
    assert rows("jobs", "is_taken") == 0
    assert (shop.spending(), shop.grants()) == (spent, [])


async def _down():
    return False


async def _broken():
    raise ConnectionError("http://secret")


@pytest.mark.parametrize("ready", [_down, _broken])
async def test_a_task_that_is_not_ready_gives_the_payment_back(shop, alice, ready):
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO", ready=ready)
    await shop.idle()
    job = await alice.start(shop.address, "shout", {"text": "hi"}, max_price="1 ALGO")
    with raises(TaskFailed, "not_ready", match="is down or too slow.*payment comes back"):
        await job.result()
    assert (job.state, job.refunded_microalgos > 100_000) == ("failed", True)
