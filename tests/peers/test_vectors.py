"""Notes that were made by running other clients, and known answers for our own formats."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algochat import BadData, BadInput, Identity
from algochat.address import decode_address
from algochat.wire import classic, multipart, pieces, psk
from algochat.wire.announcement import ANNOUNCED, announcements, fingerprint, key_shown_by
from algochat.wire.card import CARD_PREFIX, Card, Offer, make_card
from algochat.wire.payment import Payment
from algochat.wire.psk import PskLink
from tests.peers.clients import PEERS, RECIPIENT, SENDER
from tests.support import raises

OURS = json.loads((Path(__file__).parents[1] / "vectors/publishing.json").read_text())
raw = bytes.fromhex
PSK = raw(PEERS["psk"])
TXID = "A" * 52


def cases(*sections):
    every = [case for section in sections for case in PEERS[section]]
    return pytest.mark.parametrize("case", every, ids=lambda case: case["id"])


def opened(note, reader):
    envelope = classic.Envelope.decode(raw(note))
    position = None if envelope.counter is None else psk.ratchet(PSK, envelope.counter)
    return classic.unseal(envelope, reader, position)


def test_accounts():
    for name, identity in {"sender": SENDER, "recipient": RECIPIENT}.items():
        account = PEERS["accounts"][name]
        assert identity.address == account["address"]
        assert identity.classic_key.hex() == account["x25519_public"]


@cases("envelopes", "psk_envelopes")
def test_envelopes(case):
    plaintext, expected = case["plaintext"].encode(), case["expected"]
    assert opened(case["note"], SENDER) == opened(case["note"], RECIPIENT) == plaintext
    assert classic.Envelope.decode(raw(case["note"])).counter == case.get("counter")
    if expected["kind"] == "key-publish":
        assert classic.decode_text(plaintext) is None
    else:
        parent = expected["reply_to"] or {}
        fields = (expected["text"], parent.get("txid"), parent.get("preview", ""))
        assert classic.decode_text(plaintext) == fields


@cases("static_psk_envelopes")
def test_the_static_key_variant_is_refused(case):
    with raises(BadData, "bad_data", match="does not open"):
        opened(case["note"], RECIPIENT)


@pytest.mark.parametrize(("version", "why"), [("02", "does not open"), ("03", "known version")])
def test_an_envelope_under_another_version_is_refused(version, why):
    with raises(BadData, "bad_data", match=why):
        opened(version + PEERS["envelopes"][0]["note"][2:], RECIPIENT)


@cases("announcements")
def test_announcements(case):
    def sighting(address):
        me = decode_address(address)
        return key_shown_by(Payment({"snd": me, "rcv": me, "note": raw(case["note"])}, b""))

    seen = sighting(case["address"])
    assert (seen.key.hex(), seen.strength == ANNOUNCED) == (case["expected_key"], case["signed"])
    copied = sighting(RECIPIENT.address)
    assert copied is None or copied.strength < ANNOUNCED


@cases("psk_uris")
def test_links(case):
    link = PskLink.parse(case["uri"])
    assert link == PskLink(case["address"], PSK, case["label"])
    assert link.uri == case["uri"].replace("+", "%20")


@cases("fingerprints")
def test_fingerprints(case):
    assert fingerprint(raw(case["public_key"])) == case["fingerprint"]


@cases("multipart")
def test_we_cut_as_corvid_does(case):
    text = case.get("input_text", case["expected_text"])
    theirs = [opened(note, RECIPIENT) for note in case["notes"]]
    ours = multipart.cut(classic.Text(text), 866)
    if "input_text" in case:  # which it cut through an emoji
        assert multipart.join([multipart.parse(part.decode()) for part in ours]) == text
    else:
        assert ours == theirs


def test_the_memory_note_opens():
    [case] = [case for case in PEERS["memory"] if "note" in case]
    assert opened(case["note"], SENDER).decode() == case["plaintext"]


@given(
    st.lists(
        st.sampled_from(["[GRP:1/2]", "{", '"', "\x01", "\n", "a", "é", "界", "😀"]), max_size=4
    ),
    st.integers(0, 400),
    st.sampled_from([None, TXID]),
    st.booleans(),
)
def test_any_text_is_cut_to_fit_and_reads_back(unit, times, reply_to, marked):
    text = "".join(unit) * times
    try:
        plaintexts = multipart.cut(classic.Text(text, reply_to), 878, marked=marked)
    except BadInput:
        assert len(text.encode()) > 12_000
        return
    read = [classic.decode_text(plaintext) for plaintext in plaintexts]
    parts = [multipart.parse(one.text) for one in read]
    if marked and parts[0]:
        whole = multipart.join(parts)
    else:
        whole = "".join(
            multipart.join([p]) if p else o.text for o, p in zip(read, parts, strict=True)
        )
    assert (whole, read[0].reply_to) == (text, reply_to)
    assert max(map(len, plaintexts)) <= 878


def test_one_byte_too_many_is_refused():
    assert len(multipart.cut(classic.Text("x" * 882), 882)) == 1
    with raises(BadInput, "too_large", match="13,649 bytes"):
        multipart.cut(classic.Text("x" * 13_649), 882)


LINK = PskLink(SENDER.address, PSK)


@pytest.mark.parametrize(
    "form",
    [
        "  {}\r\n",
        '"{}"',
        "'{}'",
        "<{}>",
        "Here: {}.",
        "[link]({})",
        "{}=",
        "{}&network=x",
        "{0} {0}",
    ],
)
def test_a_link_is_read_as_people_paste_it(form):
    assert PskLink.parse(form.format(LINK.uri)) == LINK


@pytest.mark.parametrize(
    "text",
    [
        "",
        LINK.uri[:-1],
        LINK.uri + "A",
        LINK.uri.replace("v1", "v2"),
        LINK.uri.replace("addr=Y", "addr=X"),
        LINK.uri + "&psk=" + "A" * 43,
        LINK.uri[:-10] + "\n" + LINK.uri[-10:],
        f"{LINK.uri} {PskLink(SENDER.address, bytes(32)).uri}",
    ],
)
def test_a_bad_link_is_refused_and_never_repeated(text):
    with pytest.raises(BadInput) as error:
        PskLink.parse(text)
    assert LINK.uri[-43:-20] not in str(error.value)


def test_a_card_with_public_tasks():
    identity, case = Identity.from_seed(raw(OURS["seed"])), OURS["card"]
    tasks = tuple(Offer(**task) for task in case["tasks"])
    card = make_card(identity, 1, case["name"], case["description"], tuple(case["skills"]), tasks)
    card = card.model_copy(update={"protocols": ("classic/1", "channel/1", "room/1", "task/1")})
    assert [note.hex() for note in card.notes(1024)] == case["notes"]
    assert Card.decode(pieces.join(CARD_PREFIX, list(map(raw, case["notes"])))) == card
    assert card.listing_note().hex() == case["listing"]
    assert fingerprint(identity.classic_key) == OURS["fingerprint"]
    for name, has_card in {"with_card": True, "without_card": False}.items():
        for note_limit in (1024, 4096):
            last = announcements(identity, note_limit, has_card=has_card)[-1]
            assert last.hex() == OURS["raw_announcement"][name]


def test_the_fullest_card_fits_one_group_of_small_notes():
    def card(count):
        tasks = tuple(Offer.of(f"t{n}", 1, "x" * 1000, {}) for n in range(count))
        return make_card(SENDER, 1, "a", "", ("a",), tasks)

    assert len(card(10).notes(1024)) <= 13
    with raises(BadInput, "too_large", match="12,100"):
        card(11)
