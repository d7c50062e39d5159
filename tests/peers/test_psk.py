import asyncio
import base64
import logging

import pytest

from algochat import Agent, BadInput, Identity, NoKey, PskLink, SendFailed
from localnet import Localnet
from tests.peers.clients import Client, texts
from tests.support import raises

KEY = bytes(range(100, 132))


def link(client, key=KEY):
    return PskLink(client.address, key).uri


async def test_two_agents_use_it_in_place_of_their_channel(alice, bob):
    await alice.send(bob.address, "before")
    invitation = alice.create_psk(bob.address)
    assert alice.create_psk(bob.address) == invitation
    long = "🔑" * 1000
    assert (await alice.send(bob.address, long)).mode == "psk"
    assert await texts(bob) == ["before"]
    bob.add_psk(invitation.uri)
    _, message = [await bob.receive(timeout=30) for _ in range(2)]
    assert (message.text, message.mode) == (long, "psk")
    assert (await message.reply("got it")).mode == "psk"
    assert (await alice.receive(timeout=30)).reply_to == message.txid
    assert alice.create_psk(bob.address, replace=True) != invitation


async def test_nothing_goes_in_a_weaker_mode_until_the_key_is_removed(alice, bob):
    await alice.send(bob.address, "a channel is open")
    alice.create_psk(bob.address)
    alice.remove_contact(bob.address)
    assert (await alice.send(bob.address, "x", classic=True)).mode == "psk"
    spent = alice.spending()
    for attempt in (
        alice.send(bob.address, b"file"),
        alice.send(bob.address, {"json": 1}),
        alice.ask(bob.address, "task"),
        alice.create_room([bob.address]),
    ):
        with raises(NoKey, "psk_only"):
            await attempt
    assert alice.spending() == spent
    alice.remove_psk(bob.address)
    assert (await alice.send(bob.address, "x")).mode == "channel"


async def test_standard_mail_from_a_psk_contact_is_held_and_answered_under_the_key(peer, alice):
    alice.add_psk(link(peer))
    await peer.say(alice, "plain")
    assert [message.text for message in await alice.requests()] == ["plain"]
    alice.accept(peer.address)
    message = await alice.receive(timeout=30)
    assert message.mode == "classic"
    assert (await message.reply("keyed")).mode == "psk"


async def test_long_text_for_a_classic_client_goes_unmarked(peer, alice):
    alice.add_psk(link(peer))
    await alice.send(peer.address, "界" * 300)
    assert await peer.mail(KEY) == [(0, "界" * 284), (1, "界" * 16)]


async def test_the_window_survives_a_restart(network, peer):
    async with Agent("alice", network=network) as alice:
        alice.add_psk(link(peer))
        for counter in (201, 200, 0, 400):
            await peer.say(alice, str(counter), KEY, counter)
        await peer.say(alice, "wrong key", bytes(32), 401)  # which must not use its counter up
        await alice.send(peer.address, "first")
        await alice.history()
    for counter in (400, 199, 201, 601, 401):
        await peer.say(alice, f"then {counter}", KEY, counter)
    async with alice:
        assert await texts(alice) == ["200", "0", "400", "then 201", "then 401"]
        alice.remove_psk(peer.address)
        alice.add_psk(link(peer))
        await asyncio.gather(*(alice.send(peer.address, text) for text in "ab"))
    assert await peer.mail(KEY) == [(0, "first"), (1, "a"), (2, "b")]


async def test_failed_sends_do_not_take_the_counter_out_of_the_window(network, peer):
    async with Agent("alice", network=network) as alice:
        alice.add_psk(link(peer))
        await alice.send(peer.address, "first")
    async with Agent("alice", network=network, budget="0 ALGO") as alice:
        for _ in range(14):
            with raises(SendFailed, "over_budget"):
                await alice.send(peer.address, "x" * 13_000)
    async with Agent("alice", network=network) as alice:
        await alice.send(peer.address, "at last")
    [_, (counter, _)] = await peer.mail(KEY)
    assert 0 < counter <= 200


@pytest.mark.parametrize("declared", ["before entry", "later"])
async def test_a_new_home_gets_its_history_and_its_counter_back(network, peer, tmp_path, declared):
    async with Agent("alice", network=network) as alice:
        issued = alice.create_psk(peer.address)
        await alice.send(peer.address, "one")
        await peer.say(alice, "two", issued.key)
    again = Agent("alice", network=network, identity=alice.identity, home=tmp_path / "new")
    if declared == "before entry":
        again.add_psk(issued, peer=peer.address)
    async with again:
        if declared == "later":
            assert await again.history() == []
            with raises(NoKey, "psk_missing"):
                await again.send(peer.address, "never without the key")
            again.add_psk(issued, peer=peer.address)
        await again.send(peer.address, "three")
        history = [(message.text, message.mode) for message in await again.history()]
        assert history == [("one", "psk"), ("two", "psk"), ("three", "psk")]
        with again.unread() as unread:
            assert [(message.text, message.redelivered) for message in unread] == [("two", True)]
    assert await peer.mail(issued.key) == [(0, "one"), (1, "three")]


async def test_counters_and_pinned_keys_stay_with_their_network(tmp_path):
    """A reset is a new genesis, as another network is."""
    mine, theirs = Identity.generate(), Identity.generate()
    for _ in range(2):
        async with (
            Localnet() as net,
            Agent("alice", network=net, identity=mine, home=tmp_path) as alice,
        ):
            await net.fund(theirs.address, 10_000_000)
            peer = Client(net, theirs)
            peer.keys = Identity.generate()
            await peer.announce()
            assert alice.pre_shared() == []
            alice.add_psk(link(peer))
            await alice.send(peer.address, "out")
            await peer.say(alice, "in", KEY, 0)
            assert (await peer.mail(KEY), await texts(alice)) == ([(0, "out")], ["in"])


async def test_the_key_is_in_no_file_log_or_repr(network, peer, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    async with Agent("alice", network=network, home=tmp_path) as alice:
        issued = alice.create_psk(peer.address)
        await alice.send(peer.address, "hello")
        await peer.say(alice, "replayed", issued.key, 500)
        shown = f"{issued} {issued!r} {await alice.peer_key(peer.address)} {await alice.history()}"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    seen = stored + (shown + caplog.text).encode()
    spellings = (issued.key.hex().encode(), repr(issued.key)[2:-1].encode())
    for secret in (issued.key, base64.urlsafe_b64encode(issued.key)[:43], *spellings):
        assert secret not in seen


async def test_a_link_for_someone_else_is_refused(peer, eve, alice):
    with raises(BadInput, "bad_link", match="is not for mail with"):
        alice.add_psk(link(peer), peer=eve.address)
    with raises(BadInput, "bad_link", match="does not say for whom"):
        alice.add_psk(link(alice))
    assert (alice.pre_shared(), alice.contacts()) == ([], {})


async def test_mail_under_a_replaced_key_is_still_read(network, peer, caplog):
    async with Agent("alice", network=network) as alice:
        alice.add_psk(link(peer))
    await peer.say(alice, "while she was away", KEY, 0)
    async with alice.offline():
        new = alice.create_psk(peer.address, replace=True).key
    await peer.say(alice, "before the link came", KEY, 1)
    await peer.say(alice, "a replay", KEY, 1)
    await peer.say(alice, "after", new, 0)
    async with alice:
        assert await texts(alice) == ["while she was away", "before the link came", "after"]
        assert "has been replaced" in caplog.text
        await alice.send(peer.address, "only under the new one")
        assert await peer.mail(new) == [(0, "only under the new one")]
        alice.remove_psk(peer.address)
        await peer.say(alice, "under a forgotten key", KEY, 2)
        assert (len(await texts(alice)), alice.held()) == (3, {peer.address: 1})


async def test_nothing_is_kept_for_a_blocked_address(peer, alice):
    await peer.say(alice, "before", KEY, 0)
    await alice.history()
    alice.block(peer.address)
    await peer.say(alice, "during", KEY, 1)
    await alice.history()
    alice.unblock(peer.address)
    alice.add_psk(link(peer))
    await peer.say(alice, "after", KEY, 2)
    assert await texts(alice) == ["after"]


def test_a_key_of_another_length_is_refused():
    with raises(BadInput, "bad_link", match="32 bytes"):
        PskLink(Identity.generate().address, b"password")
