"""Direct mail with a client of AlgoChat 1.6 that shares no code with ours."""

import asyncio

import pytest

from tests.peers.clients import texts
from tests.peers.current_client import READERS, CurrentClient
from tests.support import note_limit


@pytest.fixture(params=[False, True], ids=["ed25519", "falcon"])
async def client(network, request):
    if await note_limit(network) <= 1024:
        pytest.skip("Hybrid mail needs consensus v42")
    return await CurrentClient.new(network, falcon=request.param)


@pytest.mark.parametrize("has_card", [True, False])
async def test_every_librarys_rule_finds_our_key_after_we_write(client, start, has_card):
    alice = await start("alice", publish=has_card)
    await alice.send(client.address, "hello")
    found = await client.discover(alice.address)
    assert {name: each.key for name, each in found.items()} == dict.fromkeys(
        READERS, alice.identity.classic_key
    )
    await client.send(alice.address, "found")
    assert (await alice.receive(30)).text == "found"


async def test_a_conversation_and_its_history(client, alice, start, tmp_path):
    asked = await client.send(alice.address, "Grüße 🚀")
    await client.repeat(asked)
    assert [(m.txid, m.text) for m in await alice.requests()] == [(asked, "Grüße 🚀")]
    alice.accept(client.address)
    receipt = await (await alice.receive(30)).reply("界" * 2000)
    first, second = await client.inbox()
    assert (first.txid, first.reply_to, first.form) == (receipt.txid, asked, "0205")
    assert first.text + second.text == "界" * 2000

    await client.reply(first, "Long, that")
    assert (await alice.receive(30, reply_to=receipt.txid)).text == "Long, that"
    await client.send(alice.address, "\x1eRAVEN:PHOTO")
    await client.send(
        alice.address, "anew", session=await client.session(alice.address, fresh=True)
    )
    await client.send_classic(alice.address, "x" * 3954)

    restored = await start("alice", identity=alice.identity, home=tmp_path)
    restored.trust(client.address)
    for home in (alice, restored):
        await home.idle()
        assert await texts(home) == ["Grüße 🚀", "Long, that", "anew", "x" * 3954]
        assert await texts(home, "sent") == [first.text, second.text]


async def test_version_02_under_a_pre_shared_key(client, alice):
    client.psks[alice.address] = alice.create_psk(client.address).key
    await client.send_classic(alice.address, "x" * 3950)
    message = await alice.receive(30)
    assert (message.text, message.mode) == ("x" * 3950, "psk")
    await message.reply("read")
    assert [m.text for m in await client.inbox()] == ["read"]


async def test_a_handler_stops_answering_their_bot(client, start):
    alice = await start("alice", max_replies=4)
    alice.trust(client.address)
    alice.on_message(lambda message: message.reply("and you?"))
    running = asyncio.create_task(alice.run())
    await alice.send(client.address, "hello")
    for _ in range(10):
        await client.echo()
        await alice.idle()
    running.cancel()
    assert [m.text for m in await client.inbox()] == ["hello", *["and you?"] * 4]
