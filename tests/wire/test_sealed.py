import contextlib
import random
import tracemalloc

import brotli
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algochat import BadData, BadInput, Grant, Identity
from algochat.delegation.revocation import PREFIX, Revocation
from algochat.wire import channel, classic, pieces, sealed
from algochat.wire.card import LISTING_PREFIX, Card, Listing, make_card, parse_skills
from algochat.wire.payload import MAX_BODY_BYTES, Payload, compress
from algochat.wire.payment import Payment
from algochat.wire.request import Answer, Ask
from algochat.wire.room import Roster, Ticket

ALICE, BOB, EVE = (Identity.from_seed(bytes([n]) * 32) for n in (1, 2, 3))
ROUTE = sealed.Route(b"\x07" * 32, ALICE.address, BOB.address)
SEAL = sealed.Seal(channel.Header(bytes(16)).encode(), b"k" * 32)


def frame(payload=b"hello"):
    return sealed.Frame(b"w" * 8, 7, 0, payload)


@given(size=st.integers(0, 13_000), limit=st.sampled_from([1024, 4096]))
def test_any_size_round_trips_in_padded_notes(size, limit):
    sent = frame(random.Random(size).randbytes(size))
    notes = SEAL.seal(ROUTE, sent, limit)
    assert SEAL.unseal(ROUTE, sealed.join(notes)) == sent
    assert [len(note) for note in notes] == SEAL.note_sizes(size, limit)
    assert all(len(note) % 256 == 0 and len(note) <= limit and note[0] > 2 for note in notes)


def test_the_largest_first_message_fits_the_smallest_notes():
    seal = channel.offer(ALICE, ROUTE, bytes(16), BOB.hybrid_key)
    payload = Payload.of(bytes(MAX_BODY_BYTES), "T" * 52).encode()
    assert len(seal.note_sizes(len(payload), 1024)) <= pieces.MAX_PIECES


@pytest.mark.parametrize(
    "route",
    [
        ROUTE._replace(sender=EVE.address),
        ROUTE._replace(receiver=EVE.address),
        ROUTE._replace(genesis_hash=bytes(32)),
        ROUTE._replace(sender=BOB.address, receiver=ALICE.address),
    ],
    ids=["re-posted", "forwarded", "other network", "reflected"],
)
def test_a_note_opens_only_on_its_own_route(route):
    with pytest.raises(BadData) as caught:
        SEAL.unseal(route, sealed.join(SEAL.seal(ROUTE, frame(), 1024)))
    assert caught.value.code == "bad_data"


def test_both_ends_and_nobody_else_get_a_channels_key():
    seal = channel.offer(ALICE, ROUTE, b"i" * 16, BOB.hybrid_key)
    header = channel.Header.decode(sealed.join(seal.seal(ROUTE, frame(), 4096)))
    opener = channel.accept(ALICE, ROUTE, header, is_opener=True)
    assert opener == channel.accept(BOB, ROUTE, header) == seal.key
    for reader, route in [(EVE, ROUTE), (BOB, ROUTE._replace(sender=EVE.address))]:
        with pytest.raises(BadData) as caught:
            channel.accept(reader, route, header)
        assert caught.value.code == "bad_data"


def test_pieces_must_be_whole_and_in_order():
    notes = SEAL.seal(ROUTE, frame(bytes(2500)), 1024)
    for wrong in (notes[:2], notes[::-1], [notes[0], *notes], []):
        with pytest.raises(BadData) as caught:
            sealed.join(wrong)
        assert caught.value.code == "bad_data"


@pytest.mark.parametrize("content", ["", "héllo 🦆" * 300, b"\x00\xff", {"a": [1, None]}, []])
def test_payloads_round_trip(content):
    encoded = Payload.of(content).encode()
    assert (
        Payload.decode(encoded).content() == Payload.decode(compress(encoded)).content() == content
    )


@pytest.mark.parametrize("content", ["\ud800", {"x": float("nan")}, {"x": object()}, 7, None])
def test_content_that_would_not_read_back_is_refused(content):
    with pytest.raises(BadInput) as caught:
        Payload.of(content)
    assert caught.value.code == "bad_content"


def test_a_compression_bomb_is_refused_without_being_expanded():
    bomb = brotli.compress(msgpack.packb({"k": "bytes", "b": bytes(64 << 20)}), quality=1)
    tracemalloc.start()
    try:
        with pytest.raises(BadData) as caught:
            Payload.decode(b"\x01" + bomb)
        assert caught.value.code == "bad_data"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20


def test_the_fullest_card_has_a_listing_of_one_note():
    skills = parse_skills(f"{n:040}" for n in range(20))
    card = make_card(ALICE, 2**40, "n" * 64, "é" * 1000, skills)
    note = card.listing_note()
    assert len(note) <= 1024
    assert Listing.decode(note.removeprefix(LISTING_PREFIX)).skills == skills
    assert Card.decode(card.encode()) == card


KEYS = st.sampled_from(["k", "b", "r", "txn", "sig", "snd", "type", "note", "members", "serial"])
VALUES = st.recursive(
    st.none()
    | st.integers(-1, 2**64 - 1)
    | st.binary(max_size=40)
    | st.sampled_from(["pay", "text", "json"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.binary(max_size=300) | VALUES.map(msgpack.packb))
def test_parsers_return_a_value_or_raise_our_error(data):
    parsers = [
        *(
            kind.decode
            for kind in (Payment, Card, Listing, Ask, Answer, Ticket, Roster, channel.Header)
        ),
        lambda data: Payload.decode(b"\x00" + data),
        lambda data: Payload.decode(b"\x01" + data),
        lambda data: sealed.join([sealed.PREFIX + data]),
        lambda data: SEAL.unseal(ROUTE, SEAL.header + data),
        lambda data: classic.unseal(classic.Envelope.decode(classic.STANDARD + data), BOB),
        lambda data: classic.decode_text(b"{" + data),
        lambda data: Grant.decode(data, bytes(32)),
        lambda data: Revocation.decode(PREFIX + data, bytes(32)),
    ]
    for parse in parsers:
        with contextlib.suppress(BadData):
            assert parse(data) is not None
