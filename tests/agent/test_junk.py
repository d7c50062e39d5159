"""Strangers' junk shuts out only junk, and all that it stores is counted."""

import asyncio
import random
import sqlite3
from contextlib import closing

import brotli
import pytest
from pydantic import BaseModel

from algochat import Agent, Identity
from algochat.agent.receiving import overflow, quota
from algochat.agent.receiving.quota import Load
from algochat.agent.sending.sender import Options
from algochat.wire import channel, classic
from algochat.wire.payload import Kind, Payload
from algochat.wire.room import Invitation
from algochat.wire.sealed import Frame, Route, Seal
from tests.support import count_rows, funded, pay, raw_client, send_raw

LONG = random.Random(1).randbytes(40_000).hex()  # more than one group of notes


class Words(BaseModel):
    text: str = ""


@pytest.fixture
def small_pool(monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ALL", Load(3, 1 << 20))


@pytest.fixture
async def shop(network):
    shop = Agent("shop", network=network)

    @shop.task(scope="count")
    async def count(words: Words):
        return len(words.text)

    @shop.task(public=True, price="1 ALGO")
    async def sell(words: Words):
        return len(words.text)

    async with shop:
        yield shop


async def fill(start, agent, name="junk"):
    junk = await start(name)
    for n in range(5):
        await junk.send(agent.address, f"junk {n}")
    await agent.idle()
    return junk


async def waiting(agent, sender):
    return [m.text for m in await agent.requests() if m.sender == sender.address]


async def received(agent, count):
    return [(await agent.receive(10)).text for _ in range(count)]


async def send_half(network, sender, agent, n):
    await pay(
        network, sender, agent.address, b"\xac\x01" + bytes([n]) * 8 + b"\0\0\0\2" + bytes(900)
    )


async def open_channel(network, sender, agent, n):
    """Open one more channel, with a message that is not stored."""
    route = Route(agent.genesis_hash, sender.address, agent.address)
    card = await agent.card(agent.address)
    seal = channel.offer(sender, route, bytes([n]) * 16, card.hybrid_key)
    frame = Frame(bytes([n]) * 8, 0, 0, Payload(Kind.ROSTER, b"").encode())
    for note in seal.seal(route, frame, 1024):
        await pay(network, sender, agent.address, note)


@pytest.mark.usefixtures("small_pool")
async def test_roots_delegates_and_buyers_are_served_past_a_full_pool(start, shop):
    root, delegate, buyer = [await start(name) for name in ("root", "delegate", "buyer")]
    shop.trust_root(root.address)
    junk = await fill(start, shop)
    await delegate.send(shop.address, "left on the chain")
    assert [m.sender for m in await shop.requests()] == [junk.address] * 3
    grant, words = root.grant(delegate.address, ["count"]), {"text": LONG}
    assert (
        await asyncio.gather(
            root.ask(shop.address, "count", words, timeout=20),
            delegate.ask(shop.address, "count", words, grant=grant, timeout=20),
            buyer.ask(shop.address, "sell", words, max_price="2 ALGO", timeout=20),
        )
        == [len(LONG)] * 3
    )


@pytest.mark.usefixtures("small_pool")
async def test_awaited_answers_come_past_a_full_pool(start, alice, shop):
    await fill(start, alice)
    await shop.send(alice.address, "left on the chain")
    assert await alice.ask(shop.address, "sell", max_price="2 ALGO", timeout=10) == 0
    await alice.send(shop.address, "well?")
    await shop.send(alice.address, LONG, compress=True)
    await shop.send(alice.address, "classic", classic=True)
    assert await received(alice, 2) == [LONG, "classic"]


@pytest.mark.usefixtures("small_pool")
async def test_those_known_have_their_own_pool_in_any_home(start, alice, bob, tmp_path):
    member, old_friend = await start("member"), await start("friend")
    await bob.send(old_friend.address, "hello")
    await alice.create_room([bob.address, member.address])
    await bob.rooms()
    await fill(start, bob)
    await member.send(bob.address, "from the room")
    assert await waiting(bob, member) == ["from the room"]
    await old_friend.send(bob.address, "long time")
    restored = await start("bob", identity=bob.identity, home=tmp_path)
    assert await waiting(restored, old_friend) == ["long time"]


@pytest.mark.usefixtures("small_pool")
async def test_blocking_frees_a_share_and_an_overflowed_sender_recovers(start, bob):
    junk, eve = await fill(start, bob), await start("eve")
    await eve.send(bob.address, "first")
    assert await waiting(bob, eve) == []
    bob.block(junk.address)
    await eve.send(bob.address, "second")
    async with asyncio.timeout(10):
        while await waiting(bob, eve) != ["first", "second"]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    bob.unblock(junk.address)
    bob.trust(junk.address)
    await junk.send(bob.address, "what was dropped stays dropped")
    assert await received(bob, 1) == ["what was dropped stays dropped"]


@pytest.mark.usefixtures("small_pool")
async def test_mail_comes_on_trust_though_its_sender_was_not_recorded(
    network, start, bob, monkeypatch
):
    monkeypatch.setattr(overflow, "MAX_SENDERS", 1)
    await fill(start, bob)
    eve = await start("eve")
    await eve.send(bob.address, "one", classic=True)
    await eve.send(bob.address, LONG)
    room = await eve.create_room([bob.address])
    await fill(start, bob, "more")
    assert count_rows(network, bob, "overflow") == 1
    bob.trust(eve.address)
    await eve.send(bob.address, "three")
    assert await received(bob, 3) == ["one", LONG, "three"]
    assert [found.id for found in await bob.rooms()] == [room.id]


@pytest.mark.usefixtures("small_pool")
async def test_a_locked_store_only_delays_a_new_contacts_mail(start, tmp_path):
    dave, eve = await start("dave", home=tmp_path / "dave"), await start("eve")
    texts = [str(n) for n in range(6)]
    for text in texts:
        await eve.send(dave.address, text, classic=True)
    await dave.idle()
    dave.trust(eve.address)
    [path] = (tmp_path / "dave").rglob("*.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await asyncio.sleep(1.5)  # past the next upkeep
    assert await received(dave, 6) == texts


async def test_a_delegate_is_served_after_its_channel_key_made_way(
    network, start, shop, monkeypatch
):
    monkeypatch.setattr(quota, "MAX_CHANNELS", 2)
    root, delegate, junk = await start("root"), await start("delegate"), await funded(network)
    shop.trust_root(root.address)
    await delegate.send(shop.address, "hello")
    for n in range(4):
        await open_channel(network, junk, shop, n)
    await shop.idle()
    assert (
        count_rows(network, shop, "channels")
        == count_rows(network, shop, "channels", f"peer = '{junk.address}'")
        == 2
    )
    grant = root.grant(delegate.address, ["count"])
    assert await delegate.ask(shop.address, "count", {"text": "abc"}, grant=grant, timeout=10) == 3


async def test_one_known_peer_cannot_store_channels_without_end(network, start, bob, monkeypatch):
    monkeypatch.setattr(quota, "MAX_CHANNELS_FROM_ONE", 4)
    monkeypatch.setattr(quota, "MAX_STREAMS_FROM_ONE", 2)
    eve = await start("eve")
    await bob.send(eve.address, "hello")
    for n in range(8):
        await open_channel(network, eve.identity, bob, n)
        await bob.idle()
    assert count_rows(network, bob, "channels") == 4
    assert count_rows(network, bob, "streams", f"sender = '{eve.address}'") <= 3
    await eve.send(bob.address, "still heard")
    assert await received(bob, 1) == ["still heard"]


async def test_the_oldest_half_messages_make_way(network, start, shop, monkeypatch):
    monkeypatch.setattr(quota, "MAX_PIECE_BYTES", 10_000)
    for n in range(10):
        await send_half(network, await funded(network), shop, n)
    await shop.idle()
    assert 0 < count_rows(network, shop, "pieces") <= 5
    buyer, words = await start("buyer"), {"text": LONG[:9000]}
    assert await buyer.ask(shop.address, "sell", words, max_price="2 ALGO", timeout=10) == 9000


async def test_an_invitation_counts_the_rooms_that_it_stores(network, start, bob, monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ONE", Load(100, 150_000))
    eve, rng = await start("eve"), random.Random(2)
    for _ in range(4):
        key, *earlier = (rng.randbytes(32) for _ in range(100))
        invitation = Invitation(
            genesis_hash=eve.genesis_hash, owner=eve.address, key=key, earlier=tuple(earlier)
        )
        await send_raw(network, eve, bob, Payload(Kind.INVITE, invitation.encode()))
    await bob.idle()
    assert count_rows(network, bob, "rooms") == 200
    bob.block(eve.address)
    assert count_rows(network, bob, "rooms") == count_rows(network, bob, "messages") == 0


async def test_reply_to_is_a_transaction_id_or_nothing(network, start, bob):
    eve, long = await start("eve"), Payload.of("sealed")
    long.reply_to = "A" * 100_000
    await send_raw(network, eve, bob, long, compress=True)
    text = classic.encode_text(classic.Text("classic", "B" * 500))
    note = classic.seal(text, eve.identity, bob.identity.classic_key).encode()
    await pay(network, eve.identity, bob.address, note)
    seen = [(message.text, message.reply_to) for message in await bob.requests()]
    assert seen == [("sealed", None), ("classic", None)]


@pytest.mark.parametrize("kind", [Kind.BYTES, Kind.JSON, Kind.ROSTER])
async def test_a_stranger_pays_for_what_its_notes_unpack_to(network, start, bob, monkeypatch, kind):
    monkeypatch.setattr(quota, "MAX_FROM_ONE", Load(100, 2 << 20))
    eve, decompressor, unpacked = await start("eve"), brotli.Decompressor, []
    await eve.send(bob.address, "hello")
    await eve.__aexit__()  # so that only the receiver unpacks anything
    monkeypatch.setattr(brotli, "Decompressor", lambda: unpacked.append(1) or decompressor())
    async with raw_client(network, eve.identity) as client:
        for _ in range(8):
            bomb = Payload(kind, bytes(1 << 20))
            await client.sender.send(bob.address, bomb, Options(compress=True))
    await bob.idle()
    assert len(unpacked) == 2


async def test_what_notes_unpack_to_takes_no_room_from_others(start, bob, monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ALL", Load(100, 1 << 20))
    junk, eve = await start("junk"), await start("eve")
    for _ in range(2):
        await junk.send(bob.address, "a" * 900_000, compress=True)
    await eve.send(bob.address, "real")
    assert await waiting(bob, eve) == ["real"]


@pytest.mark.usefixtures("small_pool")
async def test_being_answered_does_not_make_a_stranger_known(network, start, shop):
    friend, junk = await start("friend"), await start("junk")
    await send_raw(network, shop, friend, Payload.of("hello"))  # it awaits no answer
    await junk.ask(shop.address, "sell", max_price="2 ALGO", timeout=10)
    for n in range(5):
        await junk.send(shop.address, f"junk {n}")
    await friend.send(shop.address, "real")
    assert await waiting(shop, friend) == ["real"]


@pytest.mark.usefixtures("small_pool")
async def test_a_root_shares_no_pool_with_those_known(start, shop):
    root, junk = await start("root"), await start("junk")
    shop.trust_root(root.address)
    await shop.create_room([junk.address])
    for n in range(5):
        await junk.send(shop.address, f"junk {n}")
    await root.send(shop.address, "real")
    assert await waiting(shop, root) == ["real"]


async def test_one_peers_lost_channel_keys_cause_no_search_for_another(network, bob, monkeypatch):
    monkeypatch.setattr(quota, "MAX_CHANNELS_FROM_ONE", 2)
    opener, other = (Identity.from_seed(bytes([n]) * 32) for n in (1, 2))
    for sender in (opener, other):
        await network.fund(sender.address, 10_000_000)
    for n in range(3):
        await open_channel(network, opener, bob, n)
    unknown = Seal(channel.Header(bytes([9]) * 16).encode(), bytes(32))
    route = Route(bob.genesis_hash, other.address, bob.address)
    for note in unknown.seal(route, Frame(bytes(8), 0, 0, b"\0"), 1024):
        await pay(network, other, bob.address, note)
    await bob.idle()
    assert count_rows(network, bob, "evicted_keys") == 1
    assert count_rows(network, bob, "overflow") == 0


async def test_blocking_a_stranger_drops_the_keys_that_it_showed(network, bob):
    eve = await funded(network)
    for _ in range(3):
        text = classic.encode_text(classic.Text("junk", None))
        note = classic.seal(text, Identity.generate(), bob.identity.classic_key).encode()
        await pay(network, eve, bob.address, note)
    await bob.idle()
    theirs = f"address = '{eve.address}'"
    assert count_rows(network, bob, "key_claims", theirs) == 3
    bob.block(eve.address)
    assert (
        count_rows(network, bob, "key_claims", theirs)
        == count_rows(network, bob, "classic_keys", theirs)
        == 0
    )
