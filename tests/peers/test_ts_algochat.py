"""npm's @corvidlabs/ts-algochat, in a Node process, on the same localnet."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.node import command
from tests.support import indexed


class TsPeer:
    def __init__(self, process, network):
        self._network = network
        self._process = process

    async def __call__(self, *call):
        await indexed(self._network)  # it reads nothing but the indexer
        self._process.stdin.write(json.dumps(call).encode() + b"\n")
        line = await self._process.stdout.readline()
        assert line, (await self._process.stderr.read()).decode()
        return json.loads(line)


@pytest.fixture
async def ts(network):
    program = await asyncio.to_thread(command, Path(__file__).with_name("ts_peer.mjs"))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    node = (network.algod_url, network.indexer_url, network.token)
    process = await asyncio.create_subprocess_exec(*program, *node, **pipes)
    try:
        peer = TsPeer(process, network)
        vars(peer).update(await peer("me"))
        await network.fund(peer.address, 10_000_000)
        await peer("publish")
        yield peer
    finally:
        process.stdin.close()
        await process.communicate()


async def test_each_finds_the_other_and_they_exchange_messages_and_replies(ts, alice):
    assert await ts("find", alice.address) == [alice.fingerprint] * 2
    key = await alice.peer_key(ts.address)
    assert (key.fingerprint, key.verified) == (ts.fingerprint, False)

    texts = ["Ship it 🚀 你好", '{"type":"key-publish"}', "é" * 441]
    sent = [[(await alice.send(ts.address, text)).txid, text, None] for text in texts]
    assert await ts("read", alice.address) == sent

    # It cuts this preview through an emoji, and writes the half as an escape.
    txid = await ts("reply", alice.address, "Agreed ✓", sent[0][0], "🚀" * 60)
    reply = await alice.receive(timeout=30)
    assert (reply.txid, reply.text, reply.reply_to) == (txid, "Agreed ✓", sent[0][0])

    txid = await ts("send", alice.address, "And then?")
    question = await alice.receive(timeout=30)
    assert (question.text, question.mode, question.amount_microalgos) == (
        "And then?",
        "classic",
        1000,
    )
    answer = await question.reply('Then "lunch"\n')
    assert (await ts("read", alice.address))[-1] == [answer.txid, 'Then "lunch"\n', txid]

    await alice.send(ts.address, "界" * 400)
    parts = sorted(text for _, text, _ in (await ts("read", alice.address))[-2:])
    assert parts == ["[GRP:1/2]" + "界" * 284, "[GRP:2/2]" + "界" * 116]


async def test_psk_mail_passes_both_ways_whoever_issues_the_link(ts, alice):
    link = alice.create_psk(ts.address)
    assert await ts("addLink", link.uri) == [alice.address, "alice"]
    assert (await alice.send(ts.address, "first 🔑")).mode == "psk"
    txid = await ts("sendPsk", alice.address, "second 🔑")
    message = await alice.receive(timeout=30)
    assert (message.text, message.mode) == ("second 🔑", "psk")
    await message.reply("third")
    assert await ts("readPsk", alice.address) == [[0, "first 🔑", None], [1, "third", txid]]
    assert await ts("find", alice.address) == [alice.fingerprint] * 2

    alice.add_psk(await ts("createLink", "a+b & c"))
    await ts("sendPsk", alice.address, "under its key")
    assert (await alice.receive(timeout=30)).text == "under its key"


async def test_it_still_finds_our_key_after_a_long_conversation(ts, alice):
    for _ in range(8):
        await alice.send(ts.address, "x" * 13_648)
        assert await ts("find", alice.address) == [alice.fingerprint] * 2
