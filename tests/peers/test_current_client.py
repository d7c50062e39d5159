"""The client of AlgoChat 1.6 that other tests rely on, against upstream's answers and itself."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from algosdk.encoding import encode_address

from tests.peers.current_client import (
    BotSettings,
    CurrentClient,
    Keys,
    Op,
    Refusal,
    discovery,
    envelope,
    frame,
    posts,
    sessions,
    text,
)
from tests.peers.current_client.chain import Txn, fee
from tests.peers.current_client.keys import txid_of
from tests.peers.current_client.record import ON_REQUEST, Record
from tests.peers.current_client.room_log import Log, State, apply, draft
from tests.support import note_limit

ROOT = Path(__file__).parents[2]
ANSWERS = ROOT.parent / "shared/outside/algochat-1.6"
raw = bytes.fromhex
ANN, BEN = Keys(b"a" * 32), Keys(b"b" * 32)


def answers(name):
    """Upstream's known answers are not ours to ship."""
    if not ANSWERS.is_dir():
        pytest.skip("no known answers from upstream")
    return json.loads((ANSWERS / f"{name}.json").read_text())


def accounts(known):
    return {name: Keys(raw(seed)) for name, seed in known["seeds"].items()}


def address(hexed):
    return encode_address(raw(hexed))


def log_of(records):
    """The log of known records and their transactions, once each has had its known verdict."""
    first = Record.decode(raw(records[0]["note"]))
    history = [
        Txn(
            address(each["sender"]),
            first.mailbox,
            raw(each["note"]),
            txid_of(raw(each["tx_id"])),
            each["round"],
            each["offset"],
        )
        for each in records
    ]
    log = Log(first.room_id, first.mailbox, history)
    assert [txn.txid in log.accepted for txn in history] == [each["accepted"] for each in records]
    return log


def texts(items):
    return [item.text for item in items]


def test_it_imports_nothing_of_the_product():
    program = "import sys, tests.peers.current_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "algosdk" in loaded
    assert not {"algochat", "council", "localnet"} & set(loaded)


def test_known_keys():
    known = answers("keys")["classic"]
    keys = Keys(raw(known["seed"]))
    assert keys.address == known["address"]
    assert keys.x_private.private_bytes_raw().hex() == known["x25519_private"]
    announcement = known["x25519_public"] + known["announcement_signature"]
    assert discovery.announcements(keys)[96].hex() == announcement


def test_known_combiner():
    known = answers("keys")["combiner"]
    fill = {name: bytes([n]) * (1088 if name == "CR" else 32) for name, n in known["fills"].items()}
    secrets, ek = (
        fill["x25519_secret"] + fill["mlkem_secret"],
        Keys(raw(known["recipient_seed"])).ek,
    )
    key = sessions.combine(secrets, fill["E"], fill["CR"], fill["S"], fill["R"], ek)
    assert key.hex() == known["key"]


def test_known_announcement():
    known = answers("announcement")
    keys, note = Keys(raw(known["seed"])), raw(known["signed_note"])
    assert discovery.ek_digest(keys.ek).hex() == known["signing_input"]
    assert discovery.announcements(keys)[1253] == note
    for name, found in {"address": (keys.ek, True), "other_address": None}.items():
        poster = address(known[name])
        assert discovery.find_ek(poster, [Txn(poster, poster, note)]) == found


def test_known_envelopes():
    known = answers("envelope-02")
    for case in known["envelopes"]:
        for keys in accounts(known).values():
            opened = envelope.unseal(keys, raw(case["note"]), raw(case.get("psk", "")))
            assert opened.decode() == case["plaintext"]


def test_known_conversation():
    known = answers("conversation")
    people, by_sender = accounts(known), {}
    for case in known["handshakes"]:
        session = sessions.recover(people[case["to"]], raw(case["note"]), sent=False)
        assert session == sessions.recover(people[case["from"]], raw(case["note"]), sent=True)
        assert (session.id.hex(), session.key.hex()) == (case["id"], case["key"])
        by_sender[case["from"]] = session
    for case in known["messages"]:
        session, note = by_sender[case["from"]], raw(case["note"])
        assert session.unseal(note).decode() == case["plaintext"]
        assert session.seal(case["plaintext"].encode(), nonce=note[66:78]) == note


@pytest.mark.parametrize("name", ["bot_settings_changed", "bot_removed", "bot_should_reject"])
def test_known_logs(name):
    known = answers("room-log")["logs"][name]
    log, expected = log_of(known["records"]), known["state"]
    state = log.state
    assert (state.owner, state.head) == (address(expected["owner"]), txid_of(raw(expected["head"])))
    assert state.admins == set(map(address, expected["admins"]))
    assert state.members == set(map(address, expected["members"]))
    assert state.bots == {address(bot): tuple(rate) for bot, rate in expected["bots"].items()}
    assert all(getattr(state, field) == expected[field] for field in ("name", "policy", "epoch"))
    for txn, record, _ in log.accepted.values():
        asked = {"name": record.name, "owner": record.owner, "bot": record.bot}
        assert draft(log.before(txn), record.op, record.subject, **asked).encode() == txn.note


def test_known_channel():
    every = answers("room-log")
    known, records = every["channel_add_bot"], every["logs"]["bot_settings_changed"]["records"]
    before, owner = known["before"], address(known["sender"])
    state = State(raw(before["id"]), address(before["mailbox"]), raw(before["parent"]), epoch=1)
    state.name, state.owner, state.members = before["name"], owner, {owner}
    state.heads = (txid_of(raw(before["head"])),)
    txn = Txn(owner, state.mailbox, raw(known["note"]))
    after = apply(state, txn, Record.decode(txn.note), log_of(records[:4]).state)
    assert after.bots == {address(bot): tuple(rate) for bot, rate in known["bots"].items()}
    with pytest.raises(ValueError, match="rejected"):  # the subject is not yet the parent's bot
        apply(state, txn, Record.decode(txn.note), log_of(records[:3]).state)


def test_known_room():
    known = answers("room")
    people, log = accounts(known), log_of(known["records"])
    owner, member = people["owner"], people["member_a"]
    session = sessions.recover(member, raw(known["handshake"]["note"]), sent=False)
    note = raw(known["delivery"]["note"])
    delivery = sessions.Delivery.decode(session.unseal(note))
    assert delivery.key.hex() == known["room"]["key"]
    assert session.seal(delivery.encode(), kind=sessions.DELIVERY, nonce=note[66:78]) == note
    assert log.vouches_for(delivery, owner.address, member.address)
    assert not log.vouches_for(delivery, owner.address, people["member_b"].address)

    history = [
        Txn(people[case["from"]].address, delivery.mailbox, raw(case["note"]), round=200 + n)
        for n, case in enumerate(known["posts"])
    ]
    shown = posts.read(log, {1: delivery.key}, history)
    assert texts(shown) == [case["plaintext"] for case in known["posts"] if case["shown"]]
    for post, txn in zip(shown, history, strict=False):
        fields = {"room_id": delivery.room_id, "key": delivery.key, "nonce": txn.note[42:54]}
        fields |= {"sender": post.sender, "epoch": post.epoch, "counter": post.counter}
        assert posts.seal(post.text.encode(), **fields) == txn.note


def test_a_handshakes_fee():
    assert [fee(bytes(2366), 1000, falcon) for falcon in (False, True)] == [1135, 3135]


@pytest.mark.parametrize(
    ("posted", "expected"),
    [
        # Python, TypeScript's standalone function, Rust, Kotlin, Swift, and the older libraries.
        ([1253, 228, 96, 99], "signed signed signed signed signed signed"),
        ([228, 99], "bare signed signed signed signed signed"),
        ([96, 1253], "signed signed signed signed none wrong"),
        ([96, 164], "signed signed wrong wrong bare wrong"),
        ([1189, 164], "bare none wrong wrong bare wrong"),
        ([96, 32], "signed signed bare bare none bare"),
        ([32], "bare bare bare bare none bare"),
        ([96] + ["received"] * 99, "signed signed signed signed none signed"),
        ([96] + ["received"] * 100, "signed signed signed none none none"),
        (["handshake"], "none none none none none none"),
    ],
)
def test_what_each_library_finds(posted, expected):
    notes = discovery.announcements(ANN)
    notes[99] = notes[96] + b"\x00\xac\x01"
    txns = {size: Txn(ANN.address, ANN.address, note) for size, note in notes.items()}
    txns["received"] = Txn(BEN.address, ANN.address, envelope.seal(BEN, ANN.x, b"hi"))
    txns["handshake"] = Txn(ANN.address, BEN.address, sessions.start(ANN, BEN.x, BEN.ek).note)
    words = {(ANN.x, True): "signed", (ANN.x, False): "bare", None: "none"}
    readers = dict.fromkeys(discovery.READERS.values())
    found = [find(ANN.address, [txns[each] for each in posted]) for find in readers]
    assert [words.get(each, "wrong") for each in found] == expected.split()


@pytest.mark.parametrize(
    ("posted", "reason"),
    [([1253], "no X25519"), ([96], "no signed"), ([96, 1189], "no signed"), ([1253, 228], "unver")],
)
def test_whom_the_python_client_refuses(posted, reason):
    history = [Txn(ANN.address, ANN.address, discovery.announcements(ANN)[n]) for n in posted]
    with pytest.raises(Refusal, match=reason):
        discovery.keys_to_write_to(ANN.address, history, allow_unverified_keys=False)


def test_a_frame_counts_utf16_units():
    framed = frame("👋 @ann hi", {"@ann": ANN.address}, "abcdefghijkl")
    assert '"start":3,"end":7' in framed
    assert text.read_post(framed) == ("👋 @ann hi", "abcdefghijkl", None, (ANN.address,))
    for right, wrong in [
        ('"start":3', '"start":2'),
        ('"end":7', '"end":4'),
        ('"end":7', '"end":11'),
        ('"end":7', '"end":7.5'),
        ('"abcdefghijkl"', "null"),
        ('"abcdefghijkl"', '"short"'),
        ('"mentions"', '"others"'),
        (ANN.address, ANN.address[:-2]),
    ]:
        broken = framed.replace(right, wrong)
        assert text.read_post(broken) == text.Content(broken)


def test_the_json_forms():
    assert text.read_direct(text.reply("yes", "T", "x" * 81))[:3] == ("yes", "T", "x" * 77 + "...")
    assert text.read_direct('{"text":"hi"}').text == "hi"
    assert text.read_direct('{"text":1}').text == '{"text":1}'
    assert text.read_direct('{"type":"key-publish"}') is None
    assert text.read_direct('{"text":"hi","replyTo":null}') is None


@pytest.fixture
async def ann(network):
    if await note_limit(network) <= 1024:
        pytest.skip("Hybrid mail needs consensus v42")
    return await CurrentClient.new(network)


@pytest.fixture
async def ben(network):
    return await CurrentClient.new(network)


@pytest.fixture
async def cat(network):
    return await CurrentClient.new(network)


@pytest.fixture
async def room(ann, ben):
    room = await ann.create_room()
    await room.add(ben.address)
    return room


async def test_a_conversation_and_a_restart(network, ann, ben):
    first = await ann.send(ben.address, "héllo")
    await ben.reply((await ben.inbox())[0], "hi")
    ann = CurrentClient(network, ann.keys.seed)
    await ann.send(ben.address, "x" * 4002)
    assert texts(await ben.inbox()) == texts(await ann.sent()) == ["héllo", "x" * 4002]
    [answer] = await ann.inbox()
    assert (answer.text, answer.reply_to, answer.preview) == ("hi", first, "héllo")
    sizes = [len(txn.note) for txn in await ann.history() if txn.sender == ann.address]
    assert sizes == [1253, 96, 2366, 100, 4096]


async def test_a_message_needs_an_earlier_handshake_from_its_payer(ann, ben, cat):
    session = await ann.session(ben.address, pay=False)
    early = await ann.send(ben.address, "early", session=session)
    await ann.pay(ben.address, session.note)
    await cat.send(ben.address, "another payer", session=session)
    assert await ben.inbox() == []
    again = await ann.repeat(early)
    assert [(message.txid, message.text) for message in await ben.inbox()] == [(again, "early")]


async def test_classic_envelopes(ann, ben):
    for psk in (None, b"p" * 32):
        ann.psks[ben.address] = ben.psks[ann.address] = psk
        for version in (1, 2):
            await ann.send_classic(ben.address, "hi", version=version, counter=141)
    assert await ben.inbox() == await ann.sent()
    assert [message.form for message in await ben.inbox()] == ["0101", "0201", "0102", "0202"]


async def test_two_echo_bots_loop(ann, ben):
    await ann.send_classic(ben.address, "classic")
    await ann.send(ben.address, "")
    await ann.send(ben.address, "ping")
    for bot in (ben, ann, ben):
        assert texts(await bot.echo()) == ["ping"]
        assert await bot.echo() == []


async def test_the_echo_bot_does_not_answer_a_rooms_bot(room, ann, ben, cat):
    await room.add_bot(cat.address)
    await cat.send(ben.address, "from a bot")
    await ann.send(ben.address, "from a person")
    assert texts(await ben.echo()) == ["from a person"]


async def test_a_room_through_two_epochs(network, room, ann, ben, cat):
    hello = await room.post("hello")
    await room.add(cat.address)
    [bens], [cats] = await ben.rooms(), await cat.rooms()
    await bens.post(frame("@cat @x", {"@cat": cat.address, "@x": ANN.address}, hello))
    await room.remove(cat.address)
    await cats.post("removed", epoch=1)
    await room.post("without cat")
    seen = await bens.posts()
    assert texts(seen) == ["hello", "@cat @x", "without cat"]
    assert (seen[1].reply_to, seen[1].mentions) == (hello, (cat.address,))
    assert await cats.posts() == seen[:2]
    [restarted] = await CurrentClient(network, ann.keys.seed).rooms()
    assert await restarted.posts() == seen


@pytest.mark.parametrize("older_form", [False, True])
async def test_every_operation(ann, ben, cat, older_form):
    anns = await ann.create_room(older_form=older_form)
    bens, cats = anns.seen_by(ben), anns.seen_by(cat)
    steps = [
        (anns, Op.ADD, {"subject": ben.address}),
        (anns, Op.APPOINT, {"subject": ben.address}),
        (bens, Op.RENAME, {"name": "équipe"}),
        (bens, Op.POLICY, {"policy": ON_REQUEST}),
        (cats, Op.REQUEST, {"subject": cat.address}),
        (bens, Op.DECLINE, {"subject": cat.address}),
        (cats, Op.REQUEST, {"subject": cat.address, "previous": (await anns.state()).head}),
        (bens, Op.ACCEPT, {"subject": cat.address}),
        (bens, Op.REMOVE, {"subject": cat.address}),
        (anns, Op.DISMISS, {"subject": ben.address}),
        (anns, Op.TRANSFER, {"subject": ben.address}),
        (bens, Op.REKEY, {}),
    ]
    for handle, op, fields in steps:
        await handle.do(op, older_form=older_form, **fields)
    await bens.add_bot(cat.address)
    await bens.do(Op.SET_BOT, cat.address, bot=BotSettings(3, 2, 300))
    log = await cats.log()
    assert len(log.accepted) == len(steps) + 3
    assert {entry.record.op for entry in log.accepted.values()} == set(Op)
    assert (log.state.name, log.state.owner, log.state.admins) == ("équipe", ben.address, set())
    assert log.state.bots == {cat.address: (3, 2, 300)}
    keys = await anns.keys()
    assert len(set(keys.values())) == 4
    assert await bens.keys() == keys
    assert await cats.keys() == {1: keys[1], 4: keys[4]}


async def test_records_that_break_a_rule_change_nothing(room, ann, ben, cat):
    before = await room.log()
    await room.seen_by(ben).add(cat.address)
    await room.seen_by(cat).do(Op.REQUEST, cat.address)
    await room.add(cat.address, epoch=2)
    await room.add(cat.address, previous=before.state.heads[0])
    await room.add(cat.address, members=(ann.address,))
    await room.add(cat.address, name="another")
    await room.add(room.mailbox)
    await room.add_bot(cat.address, older_form=True)
    await room.add_bot(cat.address, replies=0)
    await room.remove(ann.address)
    await room.do(Op.RENAME, name="n" * 65)
    await room.do(Op.CREATE)
    await ann.repeat(before.state.head)
    assert (await room.log()).accepted == before.accepted


async def test_posts_that_break_a_rule_are_not_shown(room, ann, cat):
    await room.rekey()
    await ann.repeat(await room.post("shown"))
    await room.post("old epoch", epoch=1)
    await room.post("used counter", counter=0)
    await room.post("other room", room_id=bytes(32))
    await room.post("wrong key", key=b"k" * 32, counter=7)
    await room.seen_by(cat).post("outsider", key=room.made_keys[2])
    await room.post("after a gap", counter=7)
    assert texts(await room.posts()) == ["shown", "after a gap"]


async def test_posts_wait_for_a_valid_delivery(room, ann, ben, cat):
    bens_record = (await room.state()).head
    added = await room.add(cat.address, deliver=False)
    await room.post("held")
    await room.deliver(cat.address, bens_record)
    await room.deliver(cat.address, added, epoch=2)
    await room.seen_by(ben).deliver(cat.address, added)
    await room.deliver(cat.address, added, legacy_action=2)
    assert len((await cat.history())[-1].note) == 195
    assert await cat.rooms() == []
    await room.deliver(cat.address, added)
    await room.deliver(cat.address, added, key=b"k" * 32)
    [cats] = await cat.rooms()
    assert texts(await cats.posts()) == ["held"]


async def test_a_channel_is_judged_by_its_parent(room, ann, ben, cat):
    channel = await ann.create_room("ops", parent=room)
    await channel.add(ben.address)
    await channel.add(cat.address)
    await room.add(cat.address)  # too late for the record before
    await channel.add_bot(cat.address)
    await channel.do(Op.TRANSFER, ben.address)
    state = await channel.state()
    assert (state.owner, state.members) == (ann.address, {ann.address, ben.address})
    await channel.post("in the channel")
    assert [texts(await each.posts()) for each in await ben.rooms()] == [[], ["in the channel"]]
    assert (await (await ben.create_room(parent=room)).state()).epoch == 0
