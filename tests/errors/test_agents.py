"""Each mistake or fault that a program with an agent can meet gives its code and class."""

import asyncio
import inspect
import json
import sqlite3
import sys

import pytest
from aiohttp import web
from pydantic import BaseModel

import algochat
from algochat import (
    Agent,
    AlgoChatError,
    BadData,
    BadInput,
    Identity,
    Network,
    NodeUnavailable,
    NoKey,
    Pending,
    PskLink,
    Refused,
    Rule,
    SendFailed,
    TaskFailed,
    Timeout,
)
from algochat.testing import Sandbox
from localnet import Faults, Localnet, LocalnetError
from tests.support import TESTNET, funded, pay, raises

STRANGER = Identity.from_seed(bytes(range(32)))
TXID = "A" * 52


class Nothing(BaseModel):
    pass


async def greet(args: Nothing):
    return "hello"


async def outcome(value):
    return await value if inspect.isawaitable(value) else value


async def cause_of_timeout(agent, seconds):
    with raises(Timeout, "timeout") as caught:
        await agent.receive(seconds)
    return caught.value.__cause__


async def announce(network, account, keys):
    """Publish a key as a classic client does: the key and its signature, in a payment to self."""
    note = keys.classic_key + account.sign(keys.classic_key)
    await pay(network, account, account.address, note)


@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("bad_seed", lambda: Identity.from_seed(b"short")),
        ("bad_mnemonic", lambda: Identity.from_mnemonic("too few words")),
        ("bad_duration", lambda: algochat.parse_duration("5")),
        ("bad_amount", lambda: algochat.parse_amount("5")),
        ("bad_name", lambda: Agent("two words")),
        ("bad_skill", lambda: Agent("alice", skills=["two\nlines"])),
        ("bad_network", lambda: Network.of("moonnet")),
        ("bad_link", lambda: PskLink.parse("no link")),
        ("not_our_localnet", lambda: Sandbox("http://127.0.0.1:1,http://127.0.0.1:1").localnet),
    ],
)
def test_a_bad_value(code, mistake):
    with raises(BadInput, code):
        mistake()


@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("self_send", lambda agent: agent.send(agent.address, "hello")),
        ("bad_content", lambda agent: agent.send(STRANGER.address, object())),
        ("bad_txid", lambda agent: agent.message("no id")),
        ("no_message", lambda agent: agent.message(TXID)),
        ("no_contact", lambda agent: agent.rename_contact(STRANGER.address, "pat")),
        ("no_request", lambda agent: agent.accept(STRANGER.address)),
        ("wrong_fingerprint", lambda agent: agent.accept_key(STRANGER.address, "0" * 16)),
        ("wrong_signer", lambda agent: agent.confirm_signer(agent.address, STRANGER.address)),
        ("no_room", lambda agent: agent.room("ABCD")),
        ("no_review", lambda agent: agent.review("abcd")),
        ("bad_task", lambda agent: agent.add_task("greet", Nothing, greet)),
        ("bad_timeout", lambda agent: agent.ask(STRANGER.address, "greet", timeout=0)),
        ("bad_key", lambda agent: agent.memory.set("", "text")),
        ("bad_term", lambda agent: agent.memory.set("key", "text", term="medium")),
        ("bad_query", lambda agent: agent.memory.search(5)),
        ("no_entry", lambda agent: agent.memory.share("missing")),
    ],
)
async def test_a_bad_call(alice, code, mistake):
    with raises(BadInput, code):
        await outcome(mistake(alice))


async def test_grants_and_receipts(alice):
    grant = alice.grant(STRANGER.address, ["read:*"])
    with raises(BadInput, "not_issuer"):
        algochat.draft_revocation(STRANGER.address, grant)
    with raises(BadData, "bad_record"):
        algochat.verify_receipts([])
    with raises(BadData, "bad_data"):
        algochat.Review.from_text("no review")


async def test_keys_from_the_environment(start, monkeypatch, tmp_path):
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", STRANGER.mnemonic())
    await start("first", publish=False)
    with raises(BadInput, "shared_identity"):
        await start("second")
    monkeypatch.setenv("ALGOCHAT_MNEMONIC_FILE", str(tmp_path / "phrase"))
    with raises(BadInput, "bad_settings"):
        await start("third")


async def test_a_damaged_key_file(start, tmp_path):
    await start("alice", home=tmp_path / "home", publish=False)
    [file] = (tmp_path / "home").rglob("alice.json")
    file.write_text("{")
    with raises(BadInput, "bad_keystore"):
        await start("alice", home=tmp_path / "home")


async def test_an_old_sqlite(start, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with raises(BadInput, "old_sqlite"):
        await start("alice")


async def test_a_classic_peers_keys(network, alice):
    peer, copier = await funded(network), await funded(network)
    await announce(network, peer, peer)
    await alice.send(peer.address, "hello")
    with raises(NoKey, "classic_only"):
        await alice.create_room([peer.address])

    await announce(network, copier, peer)
    await alice.idle()
    with raises(NoKey, "key_copied"):
        await alice.send(copier.address, "hello")

    await announce(network, peer, STRANGER)
    await alice.idle()
    with raises(NoKey, "key_changed"):
        await alice.send(peer.address, "hello")


async def test_a_node_that_hides_a_card(network, relay, start, bob):
    async def hide(request, forward):
        page = json.loads((await forward()).body)
        if request.query.get("address") not in (None, bob.address):
            page["transactions"] = []
        return web.json_response(page)

    await network.advance(10)  # so that the card is looked for in the indexer
    relay.indexer = hide
    carol = await start("carol", network=relay)
    with raises(NodeUnavailable, "card_hidden"):
        await carol.send(bob.address, "secret")


async def test_a_new_home_without_the_pre_shared_key(start, alice, bob, tmp_path):
    alice.create_psk(bob.address)
    await alice.send(bob.address, "private")
    restored = await start("alice", identity=alice.identity, home=tmp_path / "new")
    with raises(NoKey, "psk_missing"):
        await restored.send(bob.address, "private")


async def test_a_payment_too_small_to_open_an_account(network, alice):
    peer = await funded(network)
    await announce(network, peer, peer)
    await pay(network, peer, alice.address, close_remainder_to=alice.address)
    with raises(SendFailed, "receiver_below_minimum"):
        await alice.send(peer.address, "hello", pay="1 microALGO")


async def test_too_many_replies(start, alice):
    terse = await start("terse", max_replies=1)
    terse.trust(alice.address)
    await alice.send(terse.address, "hello")
    message = await terse.receive(10)
    await message.reply("one")
    with raises(SendFailed, "reply_limit"):
        await message.reply("two")


async def test_a_room_and_its_library(alice, bob):
    room = await alice.create_room([bob.address])
    await alice.memory.library(room).set("key", "text")
    [joined] = await bob.rooms()
    with raises(BadInput, "not_owner"):
        await joined.remove([alice.address])
    with raises(BadInput, "not_author"):
        await bob.memory.library(joined).forget("key")
    await room.remove([bob.address])
    with raises(BadInput, "not_member"):
        await joined.post("hello")


async def test_a_contacts_memory(alice):
    theirs = alice.memory.for_contact(STRANGER.address)
    await alice.memory.set("0", "ours")
    for number in range(1000):
        await theirs.set(str(number), "theirs")
    with raises(BadInput, "memory_full"):
        await theirs.set("one-more", "theirs")
    with raises(BadInput, "key_taken"):
        await alice.memory.share("0", contact=STRANGER.address)


async def test_a_node_that_does_not_know_an_entrys_asset(relay, start):
    async def forget(request, forward):
        if request.path.startswith("/v2/assets/"):
            return web.json_response({"message": "asset does not exist"}, status=404)
        return await forward()

    carol = await start("carol", network=relay)
    await carol.memory.set("key", "one", on_chain=True)
    relay.algod = forget
    with raises(NodeUnavailable, "wrong_asset"):
        await carol.memory.set("key", "two", on_chain=True)


async def test_an_entry_that_another_home_always_writes_first(relay, start, tmp_path):
    async def overtake(request, forward):
        if request.method == "POST":
            await rival.memory.set("key", f"theirs {len(relay.paths)}", on_chain=True)
        return await forward()

    carol = await start("carol", network=relay)
    await carol.idle()
    rival = await start("carol", identity=carol.identity, home=tmp_path / "rival")
    relay.algod = overtake
    with raises(SendFailed, "memory_busy"):
        await carol.memory.set("key", "ours", on_chain=True)


async def test_tasks_that_end_badly(start, alice):
    worker = await start("worker", contact_budget="20000 microALGO")
    worker.trust(alice.address)
    worker.add_task("greet", Nothing, greet, contacts=True)

    @worker.task(contacts=True, timeout=0.01)
    async def hang(args: Nothing):
        await asyncio.Event().wait()

    @worker.task(contacts=True)
    async def dump(args: Nothing):
        return "x" * 200_000

    with raises(BadData, "bad_result"):
        await alice.ask(worker.address, "greet", returns=int)
    with raises(TaskFailed, "task_timeout"):
        await alice.ask(worker.address, "hang")
    with raises(TaskFailed, "undelivered"):
        await alice.ask(worker.address, "dump")


async def test_spending_before_any_scope_is_required(alice, bob):
    @bob.task(contacts=True)
    async def buy(args: Nothing, call: algochat.Call):
        await call.spend("1 ALGO")

    with raises(Refused, "no_scope"):
        await alice.ask(bob.address, "buy")


async def test_a_task_that_is_pulled(alice, bob):
    bob.add_task("greet", Nothing, contacts=True)
    with raises(Refused, "ask_directly"):
        await bob.perform("greet", caller=alice.address)
    asking = asyncio.create_task(alice.ask(bob.address, "greet"))
    call = await bob.next_task(10)
    await call.finish()
    await asking
    with raises(BadInput, "finished"):
        await call.finish()


async def test_public_tasks(start, alice):
    shop = await start("shop")
    shop.trust(alice.address)  # a stranger's refusal is not worth a fee
    shop.add_task("dear", Nothing, greet, public=True, price="1 ALGO")
    shop.add_task("free", Nothing, greet, public=True, free_per_day=1)
    await shop.idle()
    with raises(BadInput, "price_too_high"):
        await alice.ask(shop.address, "dear", max_price="0.5 ALGO")
    await alice.ask(shop.address, "free")
    with raises(Refused, "allowance_used"):
        await alice.ask(shop.address, "free", timeout=5)


async def test_a_request_that_waits_for_approval(alice, bob):
    bob.trust_root(alice.address)
    bob.add_task("greet", Nothing, greet, scope="greet")
    bob.set_policy([Rule(scope="greet", action="review", approvers=[alice.address])])
    with raises(Pending, "approval_pending"):
        await alice.ask(bob.address, "greet", wait_for_approval=False)


@pytest.mark.parametrize(
    ("cls", "code", "faults"),
    [
        (NodeUnavailable, "rate_limited", Faults(over_quota=1)),
        (SendFailed, "fee_too_high", Faults(fee_per_byte=1000)),
    ],
)
async def test_a_node_in_trouble(network, start, cls, code, faults):
    network.faults = faults
    with raises(cls, code):
        await (await start("alice")).price("hello")


async def test_a_pool_that_stays_full(network, alice, bob):
    network.faults = Faults(pool_full=1)
    with raises(SendFailed, "outcome_unknown"):
        await alice.send(bob.address, "hello", timeout=0.2)
    with raises(NodeUnavailable, "pool_full"):
        raise await cause_of_timeout(alice, 0.2)


async def test_a_node_that_is_gone():
    async with Localnet() as network:
        gone = Network.of(network)
    with raises(NodeUnavailable, "node_unreachable"):
        await Agent("alice", network=gone).__aenter__()


async def test_a_node_that_turns_to_another_network(relay, start):
    async def change(request, forward):
        answer = await forward()
        if request.path.endswith("/params"):
            return web.json_response(json.loads(answer.body) | {"genesis-id": "another-v1"})
        return answer

    carol = await start("carol", network=relay)
    relay.algod = change
    with raises(AlgoChatError, "network_changed"):
        await carol.history()


async def test_a_fee_that_is_never_enough(relay, start):
    async def refuse(request, forward):
        if request.method == "POST":
            return web.json_response({"message": "fee 1000 below threshold 2000"}, status=400)
        return await forward()

    carol = await start("carol", network=relay)
    await carol.idle()
    relay.algod = refuse
    with raises(SendFailed, "congested"):
        await carol.memory.set("key", "text", on_chain=True)


async def test_an_indexer_that_is_far_behind(network, start, bob):
    await network.advance(10)
    carol = await start("carol")
    network.faults = Faults(indexer_lag_seconds=float("inf"))
    await network.advance(1100)
    with raises(NodeUnavailable, "indexer_behind"):
        await carol.card(bob.address)


async def test_a_peer_whose_history_is_slow_to_come(network, relay, start, alice):
    async def stall(request, forward):
        if request.query.get("address") == alice.address:
            await released.wait()
        return await forward()

    await network.advance(10)  # so that alice's history is looked for in the indexer
    carol = await start("carol", network=relay)
    relay.indexer, released = stall, asyncio.Event()
    carol.trust(alice.address)
    await alice.send(carol.address, "hello")
    try:
        with raises(NodeUnavailable, "check_slow"):
            raise await cause_of_timeout(carol, 6.5)  # a check counts as slow after 5 seconds
    finally:
        released.set()


async def test_a_sandbox_on_a_network_with_no_dispenser():
    async with Localnet(genesis=TESTNET) as network, Sandbox(network) as sandbox:
        with raises(BadInput, "no_dispenser"):
            await sandbox.fund(STRANGER.address)


async def test_a_sandbox_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "time_machine", None)
    async with Sandbox() as sandbox:
        with raises(BadInput, "not_installed"):
            await sandbox.advance("1h")


async def test_a_localnet_that_cannot_listen():
    with raises(LocalnetError, "cannot_listen"):
        await Localnet(host="no\0host").__aenter__()
