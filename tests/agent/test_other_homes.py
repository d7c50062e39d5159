"""A restore, a backup that is put back and a twin: nothing is lost, and nothing is paid twice."""

import asyncio
import itertools
import shutil
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from algochat import Agent, AlgoChatError, Identity, Network, SendFailed
from algochat.wire.payment import SLACK_ROUNDS
from localnet import Faults
from tests.peers.current_client import CurrentClient
from tests.support import cli, eventually, indexed, note_limit, on_chain, pay, raises, raw_client


@pytest.fixture
def home(network, alice, tmp_path):
    """Makes the agent of one key in the home of that name."""
    identity = Identity.generate()

    def make(name, **options):
        options = {"network": network} | options
        agent = Agent("bob", identity=identity, home=tmp_path / name, **options)
        agent.trust(alice.address)
        return agent

    return make


@asynccontextmanager
async def serving(agent, handler):
    agent.on_message(handler)
    async with agent:
        running = asyncio.create_task(agent.run())
        await asyncio.sleep(0)
        try:
            yield agent
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)


def waiting(agent):
    with agent.unread() as messages:
        return [(message.text, message.redelivered) for message in messages]


async def paid(network, sender):
    sent = await on_chain(network, address=sender, address_role="sender")
    return sum(txn["payment-transaction"]["amount"] for txn in sent)


def put_back(backup, home):
    shutil.rmtree(home)
    shutil.copytree(backup, home)


async def test_mail_that_came_while_no_home_existed_is_delivered(home, alice):
    async with home("first") as bob:
        await alice.send(bob.address, "answered")
        await (await bob.receive(5)).reply("done")
    await alice.send(bob.address, "meanwhile")
    async with home("second") as bob:
        await alice.send(bob.address, "since")
        await bob.idle()
        assert waiting(bob) == [("meanwhile", True), ("since", False)]


async def test_a_backlog_goes_on_after_the_last_message_that_was_answered(home, alice):
    async with home("first") as bob:
        for text in "abcd":
            await alice.send(bob.address, text)
        await bob.receive(5)
        await (await bob.receive(5)).reply("b is done")
    async with home("second") as bob:
        assert waiting(bob) == [("c", True), ("d", True)]
        assert len(await bob.history()) == 5


async def test_a_plain_message_to_a_sender_settles_none_of_its_mail(home, alice):
    async with home("first") as bob:
        await alice.send(bob.address, "unread")
        await bob.send(alice.address, "about something else")
    async with home("second") as bob:
        assert waiting(bob) == [("unread", True)]


async def test_mail_that_the_earlier_home_outlived_by_a_day_stays_in_the_history(sandbox):
    alice, bob, carol = await sandbox.agents("alice", "bob", "carol")
    await alice.send(bob.address, "last week")
    await bob.send(carol.address, "at work")
    await sandbox.advance("7d")
    await alice.send(bob.address, "today")
    await bob.send(carol.address, "still here")
    restored = await sandbox.agent("bob", home=sandbox.home / "second")
    restored.trust(alice.address)
    await restored.idle()
    assert waiting(restored) == [("today", True)]


async def test_a_wallet_on_the_same_key_is_no_other_home(home, network, alice, caplog):
    async with home("only") as bob:
        pass
    await alice.send(bob.address, "hello")
    await pay(network, bob.identity, alice.address, b"rent", 1000)
    async with home("only") as bob:
        assert waiting(bob) == [("hello", False)]
    assert not caplog.records


@pytest.mark.parametrize("backed_up", ["before they came", "while they were unread"])
async def test_a_backup_does_not_hand_answered_mail_over_again(home, alice, tmp_path, backed_up):
    async with home("live") as bob:
        shutil.copytree(tmp_path / "live", tmp_path / "before they came")
        for text in "abc":
            await alice.send(bob.address, text)
        await bob.idle()
    shutil.copytree(tmp_path / "live", tmp_path / "while they were unread")
    async with home("live") as bob:
        a, _, c = [await bob.receive(5) for _ in "abc"]
        await a.reply("done"), await c.reply("done")
    put_back(tmp_path / backed_up, tmp_path / "live")
    async with home("live") as bob:
        assert await anext(bob.listen()) == await bob.receive(0)
        assert waiting(bob) == []
        assert [m.text for m in await bob.history() if m.redelivered] == ["b"]


@pytest.mark.parametrize("rounds_later", [0, 1100])
async def test_a_handler_never_pays_twice_for_one_message(
    home, network, alice, start, rounds_later
):
    supplier, outcomes = await start("supplier"), []

    async def handler(message):
        for _ in range(2):  # two payments that are both meant
            try:
                await bob.send(supplier.address, "for your part", pay="1 ALGO")
                outcomes.append("paid")
            except SendFailed as error:
                outcomes.append(error.code)

    async with serving(home("first"), handler) as bob:
        await alice.send(bob.address, "order")
        await bob.idle()
    await network.advance(rounds_later + 1)
    async with serving(bob := home("second"), handler):
        await bob.idle()
        await alice.send(bob.address, "another order")
        await bob.idle()
    assert outcomes == ["paid"] * 2 + ["already_paid"] * 2 + ["paid"] * 2
    assert await paid(network, bob.address) == 4_000_000


async def test_twins_that_take_one_invoice_at_once_pay_it_once(home, network, alice):
    both_have_it, outcomes = asyncio.Barrier(2), []

    def handler(agent):
        async def settle(message):
            await both_have_it.wait()
            try:
                await agent.send(message.sender, "paid", pay="1 ALGO")
                outcomes.append("paid")
            except SendFailed as error:
                outcomes.append(error.code)

        return settle

    one, two = home("one"), home("two")
    async with serving(one, handler(one)), serving(two, handler(two)):
        await alice.send(one.address, "invoice")
        await eventually(lambda: len(outcomes) == 2)
    assert sorted(outcomes) == ["already_paid", "paid"]
    assert await paid(network, one.address) == 1_000_000


async def test_of_twins_that_both_answer_one_stands_down(home, alice, caplog):
    both_have_it = asyncio.Barrier(2)

    async def handler(message):
        if message.text == "0":
            await both_have_it.wait()
        await message.reply(message.text)

    async with serving(home("one"), handler) as one, serving(home("two"), handler) as two:
        for text in "012":
            await alice.send(one.address, text)
            for agent in (one, two, one, two, alice):
                await agent.idle()
        assert [text for text, _ in waiting(alice)] == ["0", "0", "1", "2"]
        codes = []
        for agent in (one, two):
            with pytest.raises(AlgoChatError) as error:
                await agent.receive(0)
            codes.append(error.value.code)
    assert sorted(codes) == ["timeout", "twin"]
    assert any("stopped taking mail" in record.message for record in caplog.records)


async def test_an_answer_that_lands_after_its_home_is_lost_is_no_twin(home, network, relay, alice):
    pooled = []

    async def pool(request, forward):
        if request.method != "POST":
            return await forward()
        pooled.append(await request.read())
        return web.json_response({"txId": "?"})

    async def answer(message):
        await message.reply(message.text)

    await network.advance(20)
    async with serving(home("lost", network=relay), answer) as lost:
        await alice.send(lost.address, "opens")
        await alice.receive(5, sender=lost.address)
        relay.algod = pool
        await alice.send(lost.address, "1")
        await eventually(lambda: pooled)
    async with home("new") as new, raw_client(network, Identity.generate()) as node:
        message = await new.receive(5)
        await node.runtime.chain.algod.submit(pooled[0])
        await answer(message)
        await alice.send(new.address, "2")
        assert (await new.receive(5)).text == "2"


async def test_a_twin_that_only_sends_takes_nothing_from_the_other(home, alice):
    async with home("server") as server:
        pass
    await alice.send(server.address, "unread")
    async with home("laptop") as laptop:
        await laptop.send(alice.address, "from my laptop")
    async with home("server") as server:
        assert waiting(server) == [("unread", True)]


@pytest.mark.quiet_chain
async def test_a_new_home_on_a_trailing_node_waits_for_the_answer_it_cannot_see(
    home, network, alice, relay, tmp_path
):
    async with home("first") as bob:
        await alice.send(bob.address, "invoice")
        height = network.round
        await (await bob.receive(5)).reply("paid")
    await indexed(network)  # which is all that can show the node to be behind

    async def trailing(request, forward):
        response = await forward()
        if height and (request.path.endswith("/params") or "/status" in request.path):
            now, then = (f'"last-round":{n}'.encode() for n in (network.round, height))
            response.body = response.body.replace(b": ", b":").replace(now, then)
        if height and "/accounts/" in request.path:
            now, then = (f'"round":{n}'.encode() for n in (network.round, height))
            response.body = response.body.replace(b": ", b":").replace(now, then)
        return response

    relay.algod = trailing
    restored = Agent("bob", network=relay, identity=bob.identity, home=tmp_path / "second")
    restored.trust(alice.address)
    async with restored:
        with pytest.raises(TimeoutError) as timeout:
            await restored.receive(0.1)
        assert timeout.value.__cause__.code == "node_behind"
        height = None
        await alice.send(bob.address, "next")
        assert (await restored.receive(5)).text == "next"
        assert waiting(restored) == []


async def test_an_agent_does_not_start_on_a_node_that_is_catching_up(home, network):
    await network.advance(50)
    network.faults = Faults(catching_up_rounds=20)
    with pytest.raises(AlgoChatError) as error:
        await home("first").__aenter__()
    assert error.value.code == "node_behind"


async def test_twins_agree_on_who_stands_down_though_one_started_later(home, alice):
    go = {key: asyncio.Event() for key in ("a1", "a2", "b1", "b2")}

    def handler(name):
        async def answer(message):
            await go[name + message.text].wait()
            await message.reply(name + message.text)

        return answer

    async with serving(home("a"), handler("a")) as a:
        await alice.send(a.address, "1")
        async with serving(home("b"), handler("b")) as b:
            await alice.send(a.address, "2")
            for key in ("b1", "a1"):
                go[key].set()
                assert (await alice.receive(5)).text == key
            await a.history(), await b.history()
            with pytest.raises(AlgoChatError) as error:
                await a.run()
            assert error.value.code == "twin"
            go["b2"].set()
            assert (await alice.receive(5)).text == "b2"


async def test_one_twin_goes_on_though_an_answer_was_signed_before_it_started(
    home, network, alice, start, relay
):
    carol, held, release = await start("carol"), [], asyncio.Event()
    go = {key: asyncio.Event() for key in ("a1", "a2", "b1", "b2", "b3")}

    async def hold_first(request, forward):
        if request.method == "POST" and not held:
            held.append(await request.read())
            return web.json_response({"txId": "taken, and not passed on"})
        if request.method == "POST" and await request.read() in held:
            await release.wait()
        return await forward()

    def twin(name, **options):
        async def answer(message):
            await go[name + message.text].wait()
            await message.reply(name + message.text)

        agent = home(name, **options)
        agent.trust(carol.address)
        return serving(agent, answer)

    async def answers(key, asker):
        go[key].set()
        assert (await asker.receive(5)).text == key

    await network.advance(SLACK_ROUNDS)  # before that, a payment does not show when it was signed
    async with twin("a", network=relay) as a:
        await alice.send(a.address, "1")
        await carol.send(a.address, "2")
        relay.algod = hold_first
        go["a1"].set()
        await eventually(lambda: held)
        async with twin("b") as b:
            await answers("b1", alice)
            await a.history()
            await answers("a2", carol)
            release.set()
            await network.advance()
            await answers("a1", alice)
            await a.history()
            with raises(AlgoChatError, "twin"):
                await a.run()
            await answers("b2", carol)
            await b.history()
            await carol.send(b.address, "3")
            await answers("b3", carol)


@pytest.mark.parametrize(
    ("first", "second", "outcomes", "algos"),
    [
        ("deposit 1", "deposit 1, balance 3", "already_paid paid", 4),
        ("deposit 1", "deposit 1, deposit 1, balance 3", "already_paid already_paid paid", 4),
        ("one 1", "one 1, two 1, three 1", "already_paid paid paid", 3),
        ("long 1", "long 1, balance 3", "already_paid paid", 4),
        ("a 5000, b 1", "a 1, b 1", "already_paid already_paid", 1),
        ("all 5000, part 1", "all 3, part 1", "already_paid already_paid", 1),
    ],
)
async def test_a_handler_that_runs_again_makes_only_the_payments_that_are_left(
    home, network, alice, start, first, second, outcomes, algos
):
    supplier = await start("supplier")

    async def run(name, payments):
        async def handler(message):
            for text, amount in map(str.split, payments.split(", ")):
                try:
                    await bob.send(
                        supplier.address, text.replace("long", "x" * 6000), pay=f"{amount} ALGO"
                    )
                    seen.append("paid")
                except SendFailed as error:
                    seen.append(error.code)

        seen = []
        async with serving(bob := home(name), handler):
            if name == "first":
                await alice.send(bob.address, "order")
            await bob.idle()
        return bob, seen

    await run("first", first)
    bob, seen = await run("second", second)
    assert seen == outcomes.split()
    assert await paid(network, bob.address) == algos * 1_000_000


async def test_a_payment_that_is_still_on_its_way_is_not_signed_again(
    network, alice, relay, tmp_path
):
    async def lose_submissions(request, forward):
        return web.Response(status=503) if request.method == "POST" else await forward()

    async def handler(message):
        relay.algod = lose_submissions
        for _ in range(2):
            try:
                await bob.send(message.sender, "paid", pay="1 ALGO", timeout=0.1)
            except SendFailed as error:
                outcomes.append(error.code)
        relay.algod = None

    bob, outcomes = Agent("bob", network=relay, home=tmp_path), []
    bob.trust(alice.address)
    async with serving(bob, handler):
        await alice.send(bob.address, "invoice")
        await bob.idle()
    assert outcomes == ["outcome_unknown", "already_paid"]
    assert await paid(network, bob.address) == 1_000_000


async def test_a_loop_over_receive_does_not_pay_again_after_a_backup(
    home, network, alice, tmp_path
):
    async with home("live") as bob:
        await alice.send(bob.address, "invoice")
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    async with home("live") as bob:
        message = await bob.receive(5)
        with raises(TimeoutError, "timeout"):  # a request is not yet the answer
            await bob.ask(message.sender, "quote", timeout=0.1)
        await bob.send(message.sender, "paid", pay="1 ALGO")
        await bob.send(alice.address, "and a tip", pay="1 ALGO")
    put_back(tmp_path / "backup", tmp_path / "live")
    async with home("live") as bob:
        message = await bob.receive(5)
        for _ in range(2):
            with pytest.raises(SendFailed) as error:
                await bob.send(message.sender, "paid", pay="1.01 ALGO")
            assert error.value.code == "already_paid"
        await bob.send(alice.address, "something else", pay="1 ALGO")
    assert await paid(network, bob.address) == 3_000_000


async def test_a_loop_that_acknowledges_and_then_pays_does_not_pay_again(home, network, alice):
    async def settle(bob):
        invoice = await bob.receive(5)
        await bob.send(invoice.sender, "got it")
        await bob.send(invoice.sender, "paid", pay="1 ALGO")

    async with home("first") as bob:
        await alice.send(bob.address, "invoice")
        await settle(bob)
    async with home("second") as bob:
        with pytest.raises(SendFailed) as error:
            await settle(bob)
    assert error.value.code == "already_paid"
    assert await paid(network, bob.address) == 1_000_000


async def test_after_an_acknowledgement_other_payments_are_not_refused(home, network, alice):
    async with home("first") as bob:
        await alice.send(bob.address, "hello")
        await bob.send((await bob.receive(5)).sender, "hi")
        await asyncio.gather(*(bob.send(alice.address, "rent", pay="1 ALGO") for _ in "12"))
    async with home("second") as bob:
        await bob.send((await bob.receive(5)).sender, "hi")
        await bob.send(alice.address, "a gift", pay="1 ALGO")
    assert await paid(network, bob.address) == 3_000_000


async def test_an_old_backlog_is_not_lost_with_a_home_that_had_just_begun_it(sandbox):
    alice, bob = await sandbox.agents("alice", "bob")
    for text in "abc":
        await alice.send(bob.address, text)
    await sandbox.advance("2d")
    await (await bob.receive(5)).reply("a is done")
    restored = await sandbox.agent("bob", home=sandbox.home / "second")
    restored.trust(alice.address)
    await restored.idle()
    assert waiting(restored) == [("b", True), ("c", True)]


@pytest.mark.parametrize("is_answer", [True, False])
async def test_an_old_message_is_not_lost_because_a_newer_one_was_quicker(sandbox, is_answer):
    alice, bob, carol = await sandbox.agents("alice", "bob", "carol")
    await alice.send(bob.address, "slow")
    await sandbox.advance("2d")
    await carol.send(bob.address, "quick")
    quick = await bob.receive(5, sender=carol.address)  # as handlers that run side by side do
    await (quick.reply("done") if is_answer else bob.send(carol.address, "done"))
    restored = await sandbox.agent("bob", home=sandbox.home / "second")
    restored.trust(alice.address)
    await restored.idle()
    assert waiting(restored) == [("slow", True)]


async def test_commands_show_the_mark_on_mail_that_comes_again(
    home, network, alice, tmp_path, monkeypatch
):
    async with home("first") as bob:
        await alice.send(bob.address, "order", pay="1 ALGO")
        await bob.send(alice.address, "about something else")
    monkeypatch.setenv("ALGOCHAT_NETWORK", Network.of(network).as_text())
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", bob.identity.mnemonic())
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "second"))
    await cli("contact", "add", alice.address)
    [mail] = (await cli("inbox", "--json")).json["messages"]
    assert (mail["text"], mail["redelivered"]) == ("order", True)


async def test_a_send_in_flight_leaves_the_next_message_its_lease(home, network, alice, tmp_path):
    async with home("live") as bob:
        for text in ("hello", "invoice"):
            await alice.send(bob.address, text)
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    async with home("live") as bob:
        await bob.receive(5)
        greeting = asyncio.create_task(bob.send(alice.address, "hello to you"))
        await asyncio.sleep(0)
        await bob.receive(5)
        await greeting
        await bob.send(alice.address, "paid", pay="1 ALGO")
    put_back(tmp_path / "backup", tmp_path / "live")
    async with home("live") as bob:
        await bob.receive(5), await bob.receive(5)
        with pytest.raises(SendFailed) as error:
            await bob.send(alice.address, "paid", pay="1 ALGO")
    assert error.value.code == "already_paid"


async def test_a_new_home_waits_for_a_message_that_was_overtaken(home, network, start, relay):
    release, posts = asyncio.Event(), itertools.count()

    async def hold_first(request, forward):
        if request.method == "POST" and next(posts) == 0:
            held.append(await request.read())
            return web.json_response({"txId": "taken, and not passed on"})
        if request.method == "POST" and await request.read() in held:
            await release.wait()
        return await forward()

    carol, held = await start("carol", network=relay), []
    async with home("first") as bob:
        await carol.send(bob.address, "opens the channel")
    relay.algod = hold_first
    first = asyncio.create_task(carol.send(bob.address, "first"))
    await eventually(lambda: held)
    await carol.send(bob.address, "second")
    bob = home("second")
    bob.trust(carol.address)
    async with bob:
        release.set()
        await network.advance()
        await first
        texts = [(await bob.receive(5)).text for _ in range(3)]
    assert texts == ["opens the channel", "first", "second"]


async def test_an_answer_settles_nothing_that_only_overtook_its_message(
    home, network, start, relay
):
    release, held = asyncio.Event(), []

    async def hold_first(request, forward):
        if request.method == "POST" and not held:
            held.append(await request.read())
            return web.json_response({"txId": "taken, and not passed on"})
        if request.method == "POST" and await request.read() in held:
            await release.wait()
        return await forward()

    carol = await start("carol", network=relay)
    async with home("first") as bob:
        bob.trust(carol.address)
        await carol.send(bob.address, "opens the channel")
        relay.algod = hold_first
        first = asyncio.create_task(carol.send(bob.address, "first"))
        await eventually(lambda: held)
        await carol.send(bob.address, "second")
        release.set()
        await network.advance()
        await first
        await bob.receive(5)
        message = await bob.receive(5)
        await message.reply(f"{message.text} is done")
        assert message.text == "first"
    bob = home("second")
    bob.trust(carol.address)
    async with bob:
        assert waiting(bob) == [("second", True)]


async def test_an_answer_to_a_reply_taken_out_of_turn_settles_nothing_else(home, start):
    carol = await start("carol")
    async with home("first") as bob:
        bob.trust(carol.address)
        question = await bob.send(carol.address, "question")
        await carol.send(bob.address, "unread")
        await carol.send(bob.address, "answer", reply_to=question.txid)
        answer = await bob.receive(5, reply_to=question.txid)
        await answer.reply("thanks")
    bob = home("second")
    bob.trust(carol.address)
    async with bob:
        assert waiting(bob) == [("unread", True)]


async def test_a_second_question_settles_nothing_that_the_first_reply_passed(home, start):
    carol = await start("carol")
    async with home("first") as bob:
        bob.trust(carol.address)
        question = await bob.send(carol.address, "question")
        await carol.send(bob.address, "unread")
        await carol.send(bob.address, "answer", reply_to=question.txid)
        await bob.receive(5, reply_to=question.txid)
        await bob.send(carol.address, "another question")
    bob = home("second")
    bob.trust(carol.address)
    async with bob:
        assert ("unread", True) in waiting(bob)


@pytest.mark.parametrize("is_answer", [True, False])
async def test_a_post_settles_nothing_by_other_members(home, start, alice, is_answer):
    carol = await start("carol")
    carol.trust(alice.address)
    async with home("first") as bob:
        room = await alice.create_room([bob.address, carol.address])
        await room.post("unread")
        await (await carol.room(room.id)).post("read")
        post = await bob.receive(5, sender=carol.address)
        await (post.reply if is_answer else (await bob.room(room.id)).post)("noted")
    async with home("second") as bob:
        await bob.idle()
        assert waiting(bob) == [("unread", True)] + [("read", True)] * (not is_answer)


async def test_a_private_answer_to_a_post_settles_only_its_authors_posts(home, alice):
    async with home("first") as bob:
        room = await alice.create_room([bob.address])
        await alice.send(bob.address, "unread")
        for text in "ab":
            await room.post(text)
            post = await bob.receive(5, room=await bob.room(room.id))
        await bob.send(alice.address, "b is done", reply_to=post.txid)
    async with home("second") as bob:
        await bob.idle()
        assert waiting(bob) == [("unread", True)]


async def test_an_answer_to_ones_own_message_settles_nothing(home, alice):
    async with home("first") as bob:
        await alice.send(bob.address, "unread")
        sent = await bob.send(alice.address, "news")
        await bob.send(alice.address, "to add to that", reply_to=sent.txid)
    async with home("second") as bob:
        assert waiting(bob) == [("unread", True)]


async def test_an_answer_to_a_stranger_settles_no_request_from_before_it_was_asked(home, start):
    carol = await start("carol")
    async with home("first") as bob:
        await carol.send(bob.address, "request")
        await bob.send(carol.address, "question")
        await carol.send(bob.address, "let in")
        await (await bob.receive(5)).reply("thanks")
    async with home("second") as bob:
        bob.trust(carol.address)
        await bob.idle()
        assert waiting(bob) == [("request", True)]


@pytest.fixture
def link(home, alice):
    return alice.create_psk(home("first").address).uri


@pytest.fixture
def psk_home(home, link):
    """As `home`, with Alice's pre-shared key declared."""

    def make(name):
        agent = home(name)
        agent.add_psk(link)
        return agent

    return make


async def test_an_answer_to_held_mail_settles_nothing_before_it(psk_home, alice):
    async with psk_home("first") as bob:
        await alice.send(bob.address, "first")
        await (await bob.receive(5)).reply("done")
        alice.remove_psk(bob.address)
        for text in ("held", "held too"):
            await alice.send(bob.address, text)
        await (await bob.requests())[-1].reply("please use the key")
    async with psk_home("second") as bob:
        bob.accept(alice.address)
        await bob.idle()
        assert waiting(bob) == [("held", True)]


async def test_an_answer_settles_nothing_that_lacked_the_pre_shared_key(psk_home, alice, link):
    async with psk_home("first") as bob:
        await alice.send(bob.address, "first")
        alice.remove_psk(bob.address)
        await alice.send(bob.address, "held")
        alice.add_psk(link, peer=bob.address)
        await alice.send(bob.address, "last")
        read = [await bob.receive(5) for _ in "12"]
        assert [message.text for message in read] == ["first", "last"]
        await read[-1].reply("done")
    async with psk_home("second") as bob:
        assert [request.text for request in await bob.requests()] == ["held"]
        bob.accept(alice.address)
        await bob.idle()
        assert waiting(bob) == [("held", True)]


@pytest.mark.parametrize("is_answer", [True, False])
async def test_mail_that_was_held_before_the_pre_shared_key_was_used_comes(
    psk_home, alice, link, is_answer
):
    async with psk_home("first") as bob:
        alice.remove_psk(bob.address)
        await alice.send(bob.address, "held")
        alice.add_psk(link, peer=bob.address)
        await alice.send(bob.address, "read")
        message = await bob.receive(5)
        assert message.text == "read"
        await (message.reply("done") if is_answer else bob.send(alice.address, "done"))
    async with psk_home("second") as bob:
        assert ("held", True) in waiting(bob)


async def test_a_long_answer_in_pieces_settles_only_its_message(home, network):
    if await note_limit(network) <= 1024:
        pytest.skip("Hybrid mail needs consensus v42")
    client, long = await CurrentClient.new(network, allow_unsigned_ek=True), "x" * 10_000
    async with home("first") as bob:
        bob.trust(client.address)
        for text in "abc":
            await client.send(bob.address, text)
        await (await bob.receive(5)).reply(long)
    bob = home("second")
    bob.trust(client.address)
    async with bob:
        await bob.idle()
        assert waiting(bob) == [("b", True), ("c", True)]
