import asyncio
import random
import tracemalloc

import pytest

from algochat import Agent, AlgoChatError, BadInput, Identity, NoKey, SendFailed
from algochat.agent.peers import contacts
from algochat.wire import classic
from bench.harness import prose
from localnet import Localnet
from tests.support import (
    eventually,
    fees_paid,
    funded,
    logged_codes,
    note_limit,
    on_chain,
    pay,
    raises,
    sent_by,
)

PROSE = prose(4096, seed=0)


async def test_a_message_and_its_reply(alice, bob, network):
    before = await fees_paid(network, alice)
    receipt = await alice.send(bob.address, "Can you look at this?")
    message = await bob.receive(timeout=5)
    assert (message.text, message.sender) == ("Can you look at this?", alice.address)
    assert (message.txid, message.round, message.mode) == (receipt.txid, receipt.round, "channel")
    answer = await message.reply("On it.")
    reply = await alice.receive(timeout=5)
    assert (reply.text, reply.reply_to) == ("On it.", receipt.txid)

    [txn] = await on_chain(network, txid=receipt.txid)
    assert b"look" not in txn["note"]
    most = 1100 if await note_limit(network) > 1024 else 2000  # its key makes it a long note
    assert await fees_paid(network, alice) - before == receipt.fee_microalgos <= most
    assert answer.fee_microalgos == 1000  # the channel is already open, in both directions


@pytest.mark.parametrize("consensus", ["v41", "v42"])
@pytest.mark.parametrize("block_time", [0, 0.02])
async def test_every_size_and_kind_arrives_whole(consensus, block_time):
    contents = ["", PROSE, {"k": [1, "é"]}, random.Random(1).randbytes(70_000)]
    async with (
        Localnet(consensus=consensus, block_time=block_time) as net,
        Agent("alice", network=net) as alice,
        Agent("bob", network=net) as bob,
    ):
        bob.trust(alice.address)
        for content in contents:
            await alice.send(bob.address, content)
            assert (await bob.receive(timeout=5)).content == content


async def test_one_mebibyte_is_the_limit(alice, bob):
    data = random.Random(2).randbytes(1 << 20)
    with raises(BadInput, "too_large", match="1,048,576"):
        await alice.send(bob.address, data + b"!")
    await alice.send(bob.address, data)
    assert (await bob.receive(timeout=5)).content == data


async def test_compression_is_used_only_to_save_fees(alice, bob, network):
    await alice.send(bob.address, "open the channel")
    short = await alice.send(bob.address, "a" * 600, compress=True)
    assert len((await on_chain(network, txid=short.txid))[0]["note"]) == 768
    squeezed = await alice.send(bob.address, PROSE, compress=True)
    plain = await alice.send(bob.address, PROSE)
    most = 1250 if await note_limit(network) > 1024 else 2000
    assert squeezed.fee_microalgos <= most < plain.fee_microalgos


async def test_concurrent_sends_arrive_once_and_in_order(alice, bob):
    texts = [str(n) for n in range(130)]
    await asyncio.gather(*(alice.send(bob.address, text) for text in texts))
    assert [(await bob.receive(timeout=5)).text for _ in texts] == texts
    with raises(TimeoutError, "timeout"):
        await bob.receive(timeout=0.05)


async def test_both_sides_can_open_a_channel_at_once(alice, bob):
    await asyncio.gather(alice.send(bob.address, "a1"), bob.send(alice.address, "b1"))
    await asyncio.gather(alice.send(bob.address, "a2"), bob.send(alice.address, "b2"))
    assert [(await bob.receive(5)).text for _ in range(2)] == ["a1", "a2"]
    assert [(await alice.receive(5)).text for _ in range(2)] == ["b1", "b2"]


async def test_history_lists_both_directions_and_consumes_nothing(alice, bob):
    await alice.send(bob.address, "one")
    await bob.send(alice.address, "two")
    assert [(m.text, m.status) for m in await bob.history()] == [
        ("one", "received"),
        ("two", "sent"),
    ]
    assert (await bob.receive(timeout=0)).text == "one"


async def test_a_stranger_waits_until_trusted(start, bob):
    eve = await start("eve")
    await eve.send(bob.address, "hello?")
    assert [message.text for message in await bob.requests()] == ["hello?"]
    with raises(TimeoutError, "timeout", match="contact"):
        await bob.receive(timeout=0)
    bob.trust(eve.address, "eve")
    assert (await bob.receive(timeout=5)).text == "hello?"
    await bob.send("eve", "hello")
    assert (await eve.receive(timeout=5)).text == "hello"


async def test_writing_admits_only_so_many_answers(alice, bob, monkeypatch):
    monkeypatch.setattr(contacts, "EXPECTED_MESSAGES", 2)
    await alice.send(bob.address, "question")
    for text in "abc":
        await bob.send(alice.address, text)
    assert [message.text for message in await alice.requests()] == ["c"]
    assert alice.contacts() == {}


async def test_two_agents_that_answer_everything_stop(start, caplog):
    ping, pong = await start("ping", max_replies=3), await start("pong", max_replies=3)
    pong.trust(ping.address)
    runs = []
    for agent in (ping, pong):
        agent.on_message(lambda message: message.reply("again"))
        runs.append(asyncio.create_task(agent.run()))
    await ping.send(pong.address, "go")
    await eventually(lambda: "reply_limit" in logged_codes(caplog))
    assert "3 times" in caplog.text
    assert len(await ping.history()) == 7
    for run in runs:
        run.cancel()


async def test_a_handler_that_fails_does_not_end_the_stream(alice, bob):
    seen = []

    @bob.on_message
    async def handle(message):
        seen.append(message.text)
        raise RuntimeError

    run = asyncio.create_task(bob.run())
    for text in "ab":
        await alice.send(bob.address, text)
    await eventually(lambda: seen == ["a", "b"])
    assert not run.done()
    run.cancel()


async def test_junk_is_reported_and_later_mail_flows(network, alice, bob, caplog):
    await alice.send(bob.address, "hello")  # it opens the channel, which may take two notes
    good = await alice.send(bob.address, "before")
    [original] = await on_chain(network, txid=good.txid)
    eve = await funded(network)
    bob.trust(eve.address)
    junk = [
        b"\x01\x01junk",
        b"\x01\x01" + bytes(200),
        b"\xac\x01junk",
        b"\xac\x09" + bytes(99),
        original["note"],
    ]
    for note in [*junk, b"an ordinary memo", b""]:
        await pay(network, eve, bob.address, note)
    await alice.send(bob.address, "after")
    assert [message.text for message in await bob.history()] == ["hello", "before", "after"]
    assert [record.getMessage()[:7] for record in caplog.records] == ["Skipped"] * len(junk)


async def test_the_same_note_twice_is_one_message(network, alice, bob, caplog):
    receipt = await alice.send(bob.address, "once")
    [original] = await on_chain(network, txid=receipt.txid)
    await pay(network, alice.identity, bob.address, original["note"])
    assert [message.text for message in await bob.history()] == ["once"]
    assert not [record for record in caplog.records if "Skipped" in record.message]


async def test_a_classic_peer_is_found_read_and_answered(network, alice):
    peer = await funded(network)
    announcement = classic.seal(classic.KEY_PUBLISH, peer, peer.classic_key).encode()
    await pay(network, peer, peer.address, announcement)
    await pay(network, peer, peer.address, b"a profile of more than thirty-two bytes, not a key")

    receipt = await alice.send(peer.address, "hello")
    [txn] = await on_chain(network, txid=receipt.txid)
    assert receipt.mode == "classic"
    assert classic.unseal(classic.Envelope.decode(txn["note"]), peer) == b"hello"

    # The peers' raw rule: the first 32 bytes of the newest payment to self.
    mine = [
        t
        for t in await sent_by(network, alice)
        if t["payment-transaction"]["receiver"] == alice.address
    ]
    await pay(
        network, peer, alice.address, classic.seal(b"hi", peer, mine[0]["note"][:32]).encode(), 1000
    )
    message = await alice.receive(timeout=5)
    assert (message.text, message.mode, message.amount_microalgos) == ("hi", "classic", 1000)
    assert (await message.reply("bye")).mode == "classic"

    spent = alice.spending()
    for attempt in (
        alice.send(peer.address, b"file"),
        alice.create_room([peer.address]),
        alice.ask(peer.address, "t"),
    ):
        with raises(NoKey, "classic_only"):
            await attempt
    assert alice.spending() == spent


async def test_classic_can_be_forced(alice, bob):
    assert (await alice.send(bob.address, "{plain}", classic=True)).mode == "classic"
    assert (await bob.receive(timeout=5)).text == "{plain}"
    with raises(BadInput, "too_large", match="13,648"):
        await alice.send(bob.address, "x" * 13_649, classic=True)


async def test_bad_recipients_cost_nothing(alice):
    spent = alice.spending()
    for to, code in [
        ("nobody", "bad_address"),
        (alice.address[:-2], "bad_address"),
        (alice.address, "self_send"),
        (Identity.generate().address, "no_key"),
    ]:
        with pytest.raises(AlgoChatError) as caught:
            await alice.send(to, "hello")
        assert caught.value.code == code
    assert alice.spending() == spent


async def test_a_rekeyed_account_is_neither_heard_nor_written_to(network, start, alice, bob):
    carol = await start("carol")
    thief = Identity.generate()
    await pay(network, alice.identity, alice.address, rekey_to=thief.address)
    note = classic.seal(b"trust me", alice.identity, bob.identity.classic_key).encode()
    await pay(network, alice.identity, bob.address, note, signer=thief)
    assert await bob.history() == []
    with raises(NoKey, "rekeyed"):
        await carol.send(alice.address, "secret")


async def test_a_stopped_agent_says_so(network):
    agent = Agent("alice", network=network)
    async with agent:
        waiting = asyncio.create_task(agent.receive())
        await asyncio.sleep(0)
    for attempt in (waiting, agent.history()):
        with raises(AlgoChatError, "not_running"):
            await attempt


async def test_an_open_channel_does_not_outlast_a_rekeying(network, alice, bob):
    await alice.send(bob.address, "open")
    await bob.receive(timeout=5)
    other = Identity.generate()
    await pay(network, alice.identity, alice.address, rekey_to=other.address)
    with raises(NoKey, "rekeyed"):
        await bob.send(alice.address, "secret")
    await pay(network, alice.identity, alice.address, rekey_to=alice.address, signer=other)
    await alice.send(bob.address, "it is me again")
    assert [message.text for message in await bob.requests()] == ["it is me again"]
    bob.reinstate(alice.address)
    await bob.send(alice.address, "welcome back")


async def test_a_classic_bot_that_answers_everything_is_stopped_too(network, start):
    bob, bot = await start("bob", max_replies=2), await funded(network)
    bob.trust(bot.address)

    async def exchange():
        await pay(
            network, bot, bob.address, classic.seal(b"hi", bot, bob.identity.classic_key).encode()
        )
        await (await bob.receive(timeout=5)).reply("hi")

    await exchange()
    await exchange()
    with raises(SendFailed, "reply_limit", match="2 times"):
        await exchange()


async def test_listing_strangers_requests_does_not_unpack_them(start, bob):
    eve = await start("eve")
    for _ in range(8):
        await eve.send(bob.address, bytes(1 << 20), compress=True)
    await bob.history()
    tracemalloc.start()
    requests = await bob.requests()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(requests) == 8
    assert held < 1 << 20


async def test_listening_consumes_nothing_and_hears_no_stranger(start, alice, bob):
    eve = await start("eve")
    await alice.send(bob.address, "waiting")
    await bob.history()
    stream = bob.listen()
    assert (await anext(stream)).text == "waiting"
    await eve.send(bob.address, "spam")
    await bob.send(alice.address, "mine")
    await alice.send(bob.address, "live")
    assert (await anext(stream)).text == "live"
    bob.trust(eve.address)
    assert (await anext(stream)).text == "spam"
    assert [(await bob.receive(timeout=0)).text for _ in "123"] == ["waiting", "spam", "live"]


async def test_a_listener_misses_nothing_after_requests_are_deleted(start, alice, bob):
    eve = await start("eve")
    await alice.send(bob.address, "first")
    await asyncio.gather(*(eve.send(bob.address, "spam") for _ in range(3)))
    await bob.history()
    stream = bob.listen()
    assert (await anext(stream)).text == "first"
    bob.block(eve.address)
    following = asyncio.ensure_future(anext(stream))
    for text in "abcd":
        await alice.send(bob.address, text)
    assert (await following).text == "a"


async def test_one_answer_can_be_picked_out(start, alice, bob):
    carol = await start("carol")
    alice.trust(carol.address)
    question = await alice.send(bob.address, "question")
    await carol.send(alice.address, "from carol")
    await bob.send(alice.address, "aside")
    await bob.send(alice.address, "answer", reply_to=question.txid)
    assert (await alice.receive(5, reply_to=question.txid)).text == "answer"
    assert (await alice.receive(5, sender=bob.address)).text == "aside"
    assert [m.text for m in await alice.history(bob.address, limit=2)] == ["aside", "answer"]
    assert alice.message(question.txid).text == "question"
