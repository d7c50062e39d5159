"""Long messages, and staying where classic clients look for a key."""

import time

import pytest
import time_machine

from algochat import Agent, BadInput, NoKey, SendFailed
from algochat.agent.discovery.announcer import RENEW_AT, TALKING_SECONDS
from tests.peers.clients import PEERS, RECIPIENT, SENDER, Client, texts
from tests.support import eventually, note_limit, on_chain, raises, sent_by
from tests.wire.test_hybrid import ALICE, BOB, OURS


async def announcements(network, agent):
    """How many times it has announced its key."""
    sent = await sent_by(network, agent)
    return sum(len(txn["note"]) == 228 for txn in sent)


async def raw_rule(network, agent):
    """The key that py-algochat would take."""
    for txn in (await on_chain(network, address=agent.address))[:100]:
        if txn["sender"] == txn["payment-transaction"]["receiver"] and len(txn["note"]) >= 32:
            return txn["note"][:32]
    return None


@pytest.mark.localnet_only("a fresh chain")  # the vectors fix both accounts
async def test_corvids_long_messages_are_joined(network, start):
    await network.fund(SENDER.address, 10_000_000)
    corvid, agent = Client(network, SENDER), await start("bob", identity=RECIPIENT)
    agent.trust(corvid.address)
    for case in PEERS["multipart"]:
        notes = list(map(bytes.fromhex, case["notes"]))
        await corvid.post_group(agent.address, notes, case["amounts"])
        message = await agent.receive(timeout=30)
        assert message.text == case["expected_text"]
        assert message.amount_microalgos == sum(case["amounts"])


async def test_parts_that_make_no_whole_are_shown_as_they_came(peer, alice):
    alice.trust(peer.address)
    for parts in (["[GRP:2/2]b", "[GRP:1/2]a"], ["[GRP:1/3]c", "[GRP:3/3]d"], ["[GRP:0/0]e"]):
        notes = [peer.seal(alice, part) for part in parts]
        await peer.post_group(alice.address, notes, [0] * len(notes))
    assert await texts(alice) == ["ab", "[GRP:1/3]c", "[GRP:3/3]d", "[GRP:0/0]e"]


async def test_long_text_and_a_long_reply_arrive_whole(alice, bob):
    for text in ("😀" * 3000, "[GRP:1/2]not a part", "{" * 900):
        fee = await alice.price(text, to=bob.address, classic=True)
        receipt = await alice.send(bob.address, text, classic=True)
        message = await bob.receive(timeout=30)
        assert (message.text, message.txid, receipt.fee_microalgos) == (text, receipt.txid, fee)
    await bob.send(alice.address, '"' * 2000, classic=True, reply_to=message.txid)
    answer = await alice.receive(timeout=30)
    assert (answer.text, answer.reply_to) == ('"' * 2000, message.txid)


async def test_an_envelope_that_is_sent_twice_counts_once(peer, alice):
    alice.trust(peer.address)
    await peer.post(alice.address, await peer.say(alice, "once"))
    assert await texts(alice) == ["once"]


async def test_what_a_classic_peer_lacks_costs_nothing(network, peer):
    async with Agent("alice", network=network, publish=False) as alice:
        for attempt in (
            alice.send(peer.address, b"file"),
            alice.send(peer.address, {"json": 1}),
            alice.create_room([peer.address]),
            alice.ask(peer.address, "task"),
        ):
            with raises(NoKey, "classic_only"):
                await attempt
        with raises(BadInput, "too_large", match="13,648"):
            await alice.send(peer.address, "x" * 20_000)
        await alice.price("hello", to=peer.address)
        assert await sent_by(network, alice) == []


async def test_an_agent_without_a_card_announces_before_it_writes(network, peer, start):
    alice, bob = await start("alice", publish=False), await start("bob")
    await alice.send(peer.address, "hello")
    assert await raw_rule(network, alice) == alice.identity.classic_key
    assert (await bob.send(alice.address, "hello")).mode == (
        "hybrid" if await note_limit(network) > 1024 else "classic"
    )


async def test_a_strangers_flood_is_answered_only_by_our_next_send(network, peer, eve, alice):
    await alice.send(peer.address, "hello")
    await eve.flood(alice.address, 110)
    await eve.say(alice, "renew!")
    await alice.history()
    assert (await raw_rule(network, alice), await announcements(network, alice)) == (None, 1)
    await alice.send(peer.address, "again")
    await alice.send(peer.address, "and again")
    assert await raw_rule(network, alice) == alice.identity.classic_key
    assert await announcements(network, alice) == 2


async def test_announcements_are_renewed_only_while_we_talk_to_a_classic_client(
    network, peer, alice, bob
):
    alice.trust(bob.address)
    alice.trust(peer.address)

    async def traffic():
        await Client(network, bob.identity).flood(alice.address, RENEW_AT)
        await alice.history()

    await alice.send(bob.address, "he has a card", classic=True)
    await traffic()
    assert await announcements(network, alice) == 1

    before = alice.spending().transactions
    await peer.say(alice, "hello")
    await eventually(lambda: alice.spending().transactions >= before + 2)
    await alice.idle()
    assert await announcements(network, alice) == 2

    with time_machine.travel(time.time() + TALKING_SECONDS + 3600):
        await traffic()
        await alice.idle()
    assert await announcements(network, alice) == 2


async def test_a_wallets_note_to_self_is_covered_before_the_next_send(network, peer, alice):
    await Client(network, alice.identity).post(alice.address, b"x" * 40)
    await alice.history()
    await alice.send(peer.address, "hello")
    assert await raw_rule(network, alice) == alice.identity.classic_key


@pytest.mark.parametrize("parts", [2, 3])
async def test_an_announcement_never_takes_the_messages_money(network, peer, start, parts):
    alice = await start("alice", publish=False, budget="0.002 ALGO")
    if parts == 2:
        await alice.send(peer.address, "x" * 1000)
    else:
        with raises(SendFailed, "over_budget"):
            await alice.send(peer.address, "x" * 2000)
    assert len(await sent_by(network, alice)) == (2 if parts == 2 else 0)
    assert await announcements(network, alice) == 0


@pytest.mark.localnet_only("a fresh chain")  # the vectors fix both keys
async def test_a_version_02_envelope_that_fills_a_large_note_is_heard(network, start):
    [case, _] = OURS["envelopes"]
    await network.fund(ALICE.address, 10_000_000)
    bob, note = await start("bob", identity=BOB), bytes.fromhex(case["note"])
    bob.trust(ALICE.address)
    await Client(network, ALICE).post(bob.address, note)
    message = await bob.receive(timeout=30)
    assert (len(note), message.text, message.mode) == (4096, case["plaintext"], "classic")
    assert (await message.reply("found by its header")).mode == "classic"
