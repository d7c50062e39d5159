"""Hybrid mail: sessions, authorship, strangers, limits and history."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from algochat import Agent, BadInput, Identity, SendFailed
from algochat.agent.classic import hybrid_sealing
from algochat.agent.messages import pruning
from algochat.agent.receiving import quota
from algochat.wire import classic, hybrid
from tests.agent.test_other_homes import serving
from tests.peers.clients import HybridClient, texts
from tests.support import (
    count_rows,
    eventually,
    fees_paid,
    funded,
    on_chain,
    raises,
    refuse_posts,
    sent_by,
    store_of,
)

ROOM_KEY = b"\x05" + bytes(range(132))


async def handshakes(network, agent):
    return sum(txn["note"].startswith(hybrid.HANDSHAKE) for txn in await sent_by(network, agent))


async def read(client):
    return [classic.decode_text(text.encode()).text for _, text in await client.mail()]


async def test_a_conversation_costs_one_handshake_and_what_was_quoted(network, raven, alice):
    before, prices = await fees_paid(network, alice), [await alice.price("hi", raven.address)]
    first = await alice.send(raven.address, "hi")
    prices.append(await alice.price("again", raven.address))
    second = await alice.send(raven.address, "again", pay="0.5 ALGO")
    assert [(r.mode, r.transactions, r.fee_microalgos) for r in (first, second)] == [
        ("hybrid", 2, 2135),
        ("hybrid", 1, 1000),
    ]
    assert (prices, await fees_paid(network, alice) - before) == ([2135, 1000], 3135)
    assert await raven.mail() == [(first.txid, "hi"), (second.txid, "again")]

    await raven.say(alice, json.dumps({"text": "ho", "replyTo": {"txid": first.txid}}))
    message = await alice.receive(30, reply_to=first.txid)
    assert (message.text, message.mode, message.sender) == ("ho", "hybrid", raven.address)
    await message.reply("{ok}")
    expected = {"text": "{ok}", "replyTo": {"txid": message.txid, "preview": ""}}
    assert json.loads((await raven.mail())[-1][1]) == expected
    assert (await alice.peer_key(raven.address)).hybrid


async def test_sends_that_start_together_share_a_handshake_and_keep_their_order(
    network, raven, alice
):
    await asyncio.gather(*(alice.send(raven.address, str(n)) for n in range(5)))
    assert (await read(raven), await handshakes(network, alice)) == (list("01234"), 1)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("x" * 4002, 1),
        ("x" * 4003, 2),
        ("😀" * 3000, 3),
        ('{"' * 3000, 2),
        ("[GRP:1/2]not a part", 1),
        ("x" * 4002 + "\x1e\x1eshown", 2),
        ("x" * 64_032, 16),
    ],
    ids=lambda value: len(value) if isinstance(value, str) else None,
)
async def test_long_text_goes_as_several_messages_in_order(raven, alice, text, count):
    price = await alice.price(text, raven.address)
    assert (await alice.send(raven.address, text)).fee_microalgos == price
    pieces = await read(raven)
    assert ("".join(pieces), len(pieces)) == (text, count)
    assert await texts(alice, "sent") == pieces


async def test_what_cannot_be_sent_costs_nothing(network, raven, start):
    alice = await start("alice", publish=False, budget="2000 microALGO")
    with raises(BadInput, "too_large", match="64,032"):
        await alice.send(raven.address, "x" * 64_033)
    with raises(BadInput, "bad_content"):
        await alice.send(raven.address, "\x1eRAVEN:PHOTO")
    with raises(SendFailed, "over_budget"):  # though the handshake alone would fit
        await alice.send(raven.address, "hello")
    assert await sent_by(network, alice) == []


async def test_no_message_follows_a_handshake_that_failed(raven, relay, start):
    alice = await start("alice", network=relay)
    relay.algod = refuse_posts(lambda number: number == 0)
    with raises(SendFailed, "node_refused"):
        await alice.send(raven.address, "lost")
    await alice.send(raven.address, "found")
    assert await read(raven) == ["found"]


async def test_a_session_is_renewed_before_a_client_would_lose_it(
    network, raven, alice, monkeypatch
):
    monkeypatch.setattr(hybrid_sealing, "SESSION_MESSAGES", 4)
    for n in range(3):
        await alice.send(raven.address, str(n))
        await raven.say(alice, "and?")
        await alice.idle()
    assert await handshakes(network, alice) == 2
    monkeypatch.setattr(hybrid_sealing, "SESSION_ROUNDS", 20)
    await network.advance(20)
    await alice.send(raven.address, "3")
    assert (await read(raven), await handshakes(network, alice)) == (list("0123"), 3)


async def test_repeats_control_data_and_bad_notes_are_skipped(raven, alice):
    alice.trust(raven.address)
    once = await raven.say(alice, "once")
    handshake = raven.offer(alice)
    early = hybrid.seal(raven.session, b"before its handshake")
    await raven.post_group(alice.address, [early, once[:-1]], [0, 0])
    for note in (
        handshake[:-1],
        handshake,
        handshake,
        once,
        once[:60],
        hybrid.seal(raven.session, classic.KEY_PUBLISH),
        hybrid.seal(raven.session, b"\x1eRAVEN:PHOTO"),
        hybrid.seal(raven.session, b"\x02" * 101, kind=hybrid.DELIVERY),
        hybrid.seal(raven.session, b"not UTF-8: \xff"),
    ):
        await raven.post(alice.address, note)
    await raven.say(alice, "é" * 2001)
    assert await texts(alice) == ["once", "not UTF-8: �", "é" * 2001]


@pytest.mark.parametrize("copied", [1, 2], ids=["the message", "the handshake too"])
async def test_nobody_is_credited_with_notes_that_they_copied(network, raven, alice, copied):
    eve = await HybridClient.new(network)
    await eve.announce()
    alice.trust(raven.address)
    alice.trust(eve.address)
    notes = [await raven.shake(alice), await raven.say(alice, "a secret")]
    await alice.idle()
    for note in notes[-copied:]:
        await eve.post(alice.address, note)
    await eve.say(alice, "her own")
    heard = [(message.sender, message.text) for message in await alice.history()]
    assert heard == [(raven.address, "a secret"), (eve.address, "her own")]


async def test_our_own_notes_sent_back_are_not_the_peers(network, raven, alice):
    await alice.send(raven.address, "mine")
    for txn in reversed((await sent_by(network, alice))[:2]):
        await raven.post(alice.address, txn["note"])
    assert await texts(alice) == []


async def test_a_stranger_waits_and_a_blocked_one_is_dropped(network, raven, alice):
    await raven.say(alice, "may I?")
    assert [(m.text, m.mode) for m in await alice.requests()] == [("may I?", "hybrid")]
    alice.block(raven.address)
    await raven.shake(alice)
    await raven.say(alice, "while blocked")
    assert await alice.requests() == []
    alice.unblock(raven.address)
    await raven.say(alice, "and now?")
    await alice.requests()
    alice.accept(raven.address)
    assert (await alice.receive(30)).text == "and now?"
    assert await texts(alice) == ["and now?"]


async def test_a_contact_with_a_pre_shared_key_cannot_go_round_it(raven, alice):
    alice.create_psk(raven.address)
    await raven.say(alice, "without the key")
    await raven.post(alice.address, hybrid.seal(raven.session, ROOM_KEY, kind=hybrid.DELIVERY))
    assert (await texts(alice), alice.held()) == ([], {raven.address: 2})
    assert (await alice.send(raven.address, "with it")).mode == "psk"
    alice.accept(raven.address)
    assert (await alice.receive(30)).text == "without the key"


async def test_a_rooms_key_is_kept_once_and_never_shown(network, raven, alice):
    await raven.shake(alice)
    note = hybrid.seal(raven.session, ROOM_KEY, kind=hybrid.DELIVERY)
    for _ in range(2):
        await raven.post(alice.address, note)
    assert await alice.requests() == await alice.history() == []
    assert count_rows(network, alice, "messages", "kind = 'invite' AND mode = 'hybrid'") == 1


async def test_strangers_handshakes_are_bounded_and_no_mail_is_lost(
    network, raven, alice, monkeypatch
):
    monkeypatch.setattr(quota, "MAX_CHANNELS", 6)
    monkeypatch.setattr(quota, "MAX_CHANNELS_FROM_ONE", 4)
    await raven.shake(alice)
    for junk in [await HybridClient.new(network) for _ in range(2)]:
        for _ in range(5):
            await junk.shake(alice)
        await alice.idle()
        assert count_rows(network, alice, "sessions", f"peer = '{junk.address}'") == 4
    assert count_rows(network, alice, "sessions") <= 6
    assert count_rows(network, alice, "sessions", f"peer = '{raven.address}'") == 0
    await raven.say(alice, "under the first handshake")
    await eventually(lambda: count_rows(network, alice, "messages"))
    assert [m.text for m in await alice.requests()] == ["under the first handshake"]


async def test_a_strangers_mail_past_its_quota_comes_with_trust(raven, alice, monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ONE", quota.Load(2, 1 << 20))
    for n in range(4):
        await raven.shake(alice)
        await raven.say(alice, str(n))
    assert [message.text for message in await alice.requests()] == ["0", "1"]
    alice.trust(raven.address)
    assert [(await alice.receive(30)).text for _ in range(4)] == list("0123")


async def test_a_handshake_that_an_earlier_release_read_past_is_fetched(network, raven):
    async with Agent("alice", network=network) as alice:
        alice.trust(raven.address)
        await raven.shake(alice)
        await alice.idle()
    with closing(sqlite3.connect(store_of(network, alice))) as db, db:
        db.execute("DELETE FROM sessions")
    await raven.say(alice, "still in that session")
    async with alice:
        assert (await alice.receive(30)).text == "still in that session"


async def test_history_and_the_session_come_back_from_the_phrase(
    network, raven, alice, start, tmp_path
):
    await alice.send(raven.address, "question")
    await raven.say(alice, "answer")
    await (await alice.receive(30)).reply("thanks")
    before = [(m.txid, m.sender, m.text, m.reply_to, m.mode) for m in await alice.history()]
    spent = await fees_paid(network, alice)

    again = await start("alice", identity=alice.identity, home=tmp_path)
    assert [(m.txid, m.sender, m.text, m.reply_to, m.mode) for m in await again.history()] == before
    assert len(before) == 3
    await again.send(raven.address, "restored")
    assert await fees_paid(network, alice) - spent == 1000
    assert await read(raven) == ["question", "thanks", "restored"]


@pytest.mark.parametrize("answer", ["short", "x" * 9000], ids=["short", "in three"])
@pytest.mark.parametrize("style", ["plain", "reply", "reply to nothing"])
async def test_we_end_the_loop_with_a_bot_that_answers_everything(raven, start, style, answer):
    alice = await start("alice", max_replies=3)
    alice.trust(raven.address)
    alice.on_message(lambda message: message.reply(answer))
    running, answered = asyncio.create_task(alice.run()), 0
    await alice.send(raven.address, answer)
    while new := (await raven.mail())[answered:]:
        assert answered < 20
        for txid, _ in new:
            parent = {"txid": txid if style == "reply" else "A" * 52}
            echo = "echo" if style == "plain" else json.dumps({"text": "echo", "replyTo": parent})
            await raven.say(alice, echo)
        answered += len(new)
        await alice.idle()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running
    assert answered == (1 + 3) * (1 if answer == "short" else 3)


async def test_a_handshake_for_an_answer_counts_against_its_senders_share(raven, start):
    alice = await start("alice", contact_budget="3000 microALGO")
    alice.trust(raven.address)
    await raven.say(alice, "hello")
    message = await alice.receive(30)
    await message.reply("one")
    with raises(SendFailed, "sponsor_limit"):
        await message.reply("two")


@pytest.mark.parametrize("budget", ["0.5 ALGO", None], ids=["the budget", "the balance"])
async def test_a_payment_that_cannot_follow_buys_no_handshake(network, raven, start, budget):
    alice = await start("alice", publish=False, budget=budget)
    with raises(SendFailed, "over_budget" if budget else "insufficient_funds"):
        await alice.send(raven.address, "hello", pay="1 ALGO" if budget else "9000000 ALGO")
    assert await sent_by(network, alice) == []


@pytest.mark.parametrize("classic", [False, True])
async def test_an_announcement_leaves_room_for_a_payment(raven, start, classic):
    alice = await start("alice", publish=False, budget="1.003 ALGO")
    receipt = await alice.send(raven.address, "hello", pay="1 ALGO", classic=classic)
    assert alice.spending().microalgos == 1_000_000 + receipt.fee_microalgos


@pytest.mark.parametrize("by", ["the budget", "the node"])
async def test_a_first_message_that_is_refused_is_kept_in_the_history(raven, relay, start, by):
    budget = "6000 microALGO" if by == "the budget" else None
    alice = await start("alice", network=relay, budget=budget)
    relay.algod = refuse_posts(lambda _: True)
    with pytest.raises(SendFailed) as error:
        await alice.send(raven.address, "hello")
    [kept] = await alice.history()
    assert (kept.text, kept.mode, kept.status) == ("hello", "hybrid", "refused")
    assert kept.reason == error.value.message


async def test_a_send_that_is_given_up_during_the_search_costs_nothing(
    network, raven, relay, start
):
    await network.advance(20)
    alice = await start("alice", network=relay)
    before = await fees_paid(network, alice)

    async def give_up(request, forward):
        if request.query.get("address") == raven.address and "rekey-to" not in request.query:
            sending.cancel()
        return await forward()

    relay.indexer = give_up
    await asyncio.wait([sending := asyncio.create_task(alice.send(raven.address, "hello"))])
    await alice.idle()
    assert (sending.cancelled(), await fees_paid(network, alice)) == (True, before)


async def test_held_mail_outlasts_the_session_that_it_came_in(raven, alice, monkeypatch):
    monkeypatch.setattr(quota, "MAX_CHANNELS_FROM_ONE", 2)
    await alice.send(raven.address, "which pins its key")
    raven.keys = Identity.generate()
    for n in range(4):
        await raven.shake(alice)
        await raven.say(alice, str(n))
    await alice.idle()
    assert alice.held() == {raven.address: 4}
    alice.accept_key(raven.address, raven.fingerprint)
    assert [(await alice.receive(10)).text for _ in range(4)] == list("0123")


@pytest.fixture
async def pay_for_order(network, raven, alice, tmp_path):
    """Runs a handler, in a new home of one key, that pays with each text. Gives the outcomes."""
    identity = await funded(network)

    async def run(home, *contents, **options):
        seen = []

        async def handler(message):
            for content in contents:
                try:
                    await bob.send(raven.address, content, pay="1 ALGO")
                    seen.append("paid")
                except SendFailed as error:
                    seen.append(error.code)

        bob = Agent("bob", network=network, identity=identity, home=tmp_path / home, **options)
        async with serving(bob, handler):
            bob.trust(alice.address)
            if home == "first":
                await alice.send(bob.address, "order")
            await bob.idle()
        return seen

    return run


async def test_a_long_text_that_paid_is_known_when_its_handler_runs_again(pay_for_order):
    assert await pay_for_order("first", "x" * 9000) == ["paid"]
    assert await pay_for_order("second", "x" * 9000, "balance") == ["already_paid", "paid"]


@pytest.mark.parametrize("budget", [None, "1.5 ALGO"])
async def test_a_repeated_payment_is_named_as_one_and_buys_no_handshake(
    network, raven, pay_for_order, monkeypatch, budget
):
    monkeypatch.setattr(hybrid_sealing, "SESSION_MESSAGES", 1)
    assert await pay_for_order("first", "deposit") == ["paid"]
    before = await on_chain(network, address=raven.address)
    assert await pay_for_order("second", "deposit", budget=budget) == ["already_paid"]
    assert len(await on_chain(network, address=raven.address)) == len(before)


async def test_questions_that_share_a_round_are_threads_of_their_own(start):
    alice, bob = await start("alice", max_replies=1), await start("bob")
    bob.trust(alice.address)
    sent = await asyncio.gather(*(alice.send(bob.address, "?", classic=True) for _ in range(3)))
    assert len({receipt.round for receipt in sent}) < 3
    for _ in sent:
        await (await bob.receive(30)).reply("!")
        await (await alice.receive(30)).reply("thanks")


async def test_two_homes_that_write_at_once_share_no_nonce(network, raven, alice, start, tmp_path):
    homes = [alice, await start("alice", identity=alice.identity, home=tmp_path)]
    for _ in range(2):  # with a handshake each, and then in the newest session
        await asyncio.gather(*(home.send(raven.address, "same") for home in homes * 2))
    notes = [txn["note"] for txn in await sent_by(network, alice)]
    envelopes = [hybrid.Envelope.decode(n) for n in notes if n.startswith(hybrid.MESSAGE)]
    assert len({envelope.nonce for envelope in envelopes}) == 8
    assert await read(raven) == await texts(homes[1], "sent") == ["same"] * 8


async def test_a_handshake_and_its_message_count_once_after_a_restore(
    raven, alice, start, tmp_path
):
    notes = [raven.offer(alice), hybrid.seal(raven.session, b"once")]
    await raven.post_group(alice.address, notes, [0, 0])
    again = await start("alice", identity=alice.identity, home=tmp_path)
    await raven.post_group(alice.address, notes, [0, 5000])
    for home in (alice, again):
        assert [message.text for message in await home.requests()] == ["once"]


async def test_a_message_with_no_handshake_holds_up_no_other(raven, alice):
    alice.trust(raven.address)
    for text in "012":
        raven.offer(alice)  # which is never posted
        await raven.say(alice, "unreadable")
        await raven.shake(alice)
        await raven.say(alice, text)
    assert [(await alice.receive(30)).text for _ in range(3)] == list("012")


async def test_pruning_keeps_all_of_a_long_text_that_paid(raven, alice, bob, monkeypatch):
    monkeypatch.setattr(pruning, "time", SimpleNamespace(time=lambda: 2**33))
    await alice.send(bob.address, "order")
    outcomes = asyncio.Queue()

    @bob.on_message
    async def pay(_):
        sending = bob.send(raven.address, "x" * 9000, pay="1 ALGO")
        outcomes.put_nowait(*await asyncio.gather(sending, return_exceptions=True))
        await asyncio.Event().wait()

    for expected in (None, "already_paid"):
        running = asyncio.create_task(bob.run())
        outcome = await outcomes.get()
        running.cancel()
        await asyncio.wait([running])
        assert getattr(outcome, "code", None) == expected
        await bob.history()
        await bob.prune("1d")
