"""The keys, posts and text of AlgoChat 1.6's rooms."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algochat import BadData, BadInput
from algochat.address import base32
from algochat.wire import hybrid, room_post, room_text
from algochat.wire.room_post import Delivery, Header
from algochat.wire.room_text import FRAME, RoomText
from tests.peers.current_client import text as their_text
from tests.wire.test_hybrid import ALICE, BOB, people, raw, session_of, upstream
from tests.wire.test_room_log import address, fold

OURS = json.loads((Path(__file__).parents[1] / "vectors/mailbox_room.json").read_text())
TXID = "A" * 52


@pytest.mark.parametrize("source", ["upstream", "ours"])
def test_a_room_from_its_records_to_its_posts(source):
    vectors = OURS if source == "ours" else upstream("room")
    who, room, log = people(vectors), vectors["room"], fold(vectors["records"]).log
    handshake, case = vectors["handshake"], vectors["delivery"]
    envelope = hybrid.Envelope.decode(raw(case["note"]))
    delivery = Delivery.decode(hybrid.unseal(session_of(handshake, who), envelope))
    cited, key = base32(raw(case["record"])), raw(room["key"])
    assert delivery == Delivery(1, raw(room["id"]), address(room["mailbox"]), key, cited)
    assert log.gives_key(cited, who["owner"].address, 1, who[handshake["to"]].address)
    used = set()
    for post in vectors["posts"]:
        sender, note = who[post["from"]].address, raw(post["note"])
        header = Header.decode(note)
        assert post["shown"] == (sender in log.members and (sender, header) not in used)
        used.add((sender, header))
        if post["shown"]:
            plaintext = post["plaintext"].encode()
            assert room_post.unseal(key, sender, note) == plaintext
            assert room_post.seal(key, sender, header, plaintext, nonce=note[42:54]) == note


def test_a_post_opens_only_whole_and_for_its_sender():
    key = bytes(32)
    note = room_post.seal(key, ALICE.address, Header(b"r" * 32, 1, 0), b"hi")
    changed = (note[:n] + bytes([note[n] ^ 1]) + note[n + 1 :] for n in range(len(note)))
    for sender, bad in [(BOB.address, note), *((ALICE.address, each) for each in changed)]:
        with pytest.raises(BadData):
            room_post.unseal(key, sender, bad)


def frame(text="😀 @bo hi", spans=((3, 6),), **fields):
    mentions = [{"address": BOB.address, "start": start, "end": end} for start, end in spans]
    return FRAME + json.dumps({"text": text, "mentions": mentions} | fields).encode()


@pytest.mark.parametrize(
    ("plaintext", "said"),
    [
        (frame(), RoomText("😀 @bo hi", None, (BOB.address,))),
        (frame("@a@b", [(0, 2), (2, 4)], photo={}), RoomText("@a@b", None, (BOB.address,))),
        (frame("ok", [], replyTo=TXID), RoomText("ok", TXID)),
        (frame("ok", [], replyTo="abcdef123456"), RoomText("ok", "abcdef123456")),
        (their_text.reply("ok", TXID, "hi").encode(), RoomText("ok", TXID)),
        (b"", RoomText("")),
        (b"\x1eRAVEN:PHOTO:1\n{}", None),
        (b'{"type":"key-publish"}', None),
    ],
)
def test_what_a_post_says(plaintext, said):
    assert room_text.decode(plaintext) == said


@pytest.mark.parametrize(
    "plaintext",
    [
        frame(spans=[(2, 5)]),  # counted in code points
        frame(spans=[(3, 4)]),
        frame(spans=[(3, 10)]),
        frame(spans=[(3, 6), (3, 6)]),
        frame(spans=[(3.5, 6)]),
        frame("@a", [(-2, 2)]),
        frame("@a" * 101, [(n, n + 2) for n in range(0, 202, 2)]),
        frame(replyTo=None),
        frame(replyTo={"txid": TXID}),
        frame(replyTo="short"),
        frame(replyTo=TXID + "\n"),
        frame().replace(BOB.address.encode(), b"A" * 58),
        FRAME + b'{"text":"no mentions"}',
        FRAME + b'{"photo":' + b"[" * 4000,
    ],
)
def test_a_frame_that_breaks_a_rule_is_plain_text(plaintext):
    assert room_text.decode(plaintext) == RoomText(plaintext.decode())


def test_written_mentions():
    for text in ("@{}", "hi @{}, and you", "(@{}).", "é @{}."):
        assert room_text.names(text.format("Echo.Bot"), "echo.bot")
        assert room_text.decode(text.format(BOB.address).encode()).mentions == (BOB.address,)
    for text in ("{}", "me@{}", "é@{}", "@@{}", ".@{}", "@{}s", "@{}-2", "@{}_"):
        assert not room_text.names(text.format("echo"), "echo")
        assert room_text.decode(text.format(BOB.address).encode()).mentions == ()


PARTS = st.sampled_from(["a", "é", "😀", "\x00", "\x1e", '"', '{"text":"x"}', FRAME.decode()])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(PARTS, max_size=80).map("".join), st.sampled_from([None, TXID]))
def test_any_text_is_cut_into_posts_that_both_readings_get_back(text, reply_to):
    plaintexts = room_text.cut(text, reply_to, 300)
    assert max(map(len, plaintexts)) <= 300
    for read in (room_text.decode, lambda plaintext: their_text.read_post(plaintext.decode())):
        said = list(map(read, plaintexts))
        assert "".join(each.text for each in said) == text
        assert {each.reply_to for each in said} == {reply_to}


def test_text_past_the_limit_is_refused():
    assert room_text.cut("a" * 600, None, 300, 2) == [b"a" * 300] * 2
    with pytest.raises(BadInput):
        room_text.cut("a" * 601, None, 300, 2)
