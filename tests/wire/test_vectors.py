"""Known answers for our own formats. They are on chain for ever, so these must never change."""

import json
from pathlib import Path

from algochat import Grant, Identity
from algochat.delegation.check import check_chain
from algochat.delegation.revocation import Revocation
from algochat.wire import channel, pieces, places, sealed
from algochat.wire.card import CARD_PREFIX, Card, make_card
from algochat.wire.payload import Kind, Payload
from algochat.wire.room import Invitation, Move, Roster, make_ticket

V = json.loads((Path(__file__).parents[1] / "vectors/protocol.json").read_text())
raw = bytes.fromhex
ALICE, BOB = (Identity.from_seed(raw(V[name]["seed"])) for name in ("alice", "bob"))
GENESIS = raw(V["genesis_hash"])


def check_sealing(case, seal, route):
    payload = Payload.of(case["text"]).encode()
    frame = sealed.Frame(raw(case["writer"]), case["sequence"], 0, payload)
    notes = seal.seal(route, frame, 1024, nonce=raw(case["nonce"]))
    assert [note.hex() for note in notes] == case["notes"]
    assert seal.unseal(route, sealed.join(notes)) == frame


def lasting_ticket(nonce):
    return make_ticket(ALICE.address, ALICE, GENESIS, nonce).with_ratchet(None)


def test_keys_and_places():
    assert V["alice"] == {
        "seed": ALICE.seed.hex(),
        "address": ALICE.address,
        "hybrid_key": ALICE.hybrid_key.hex(),
        "storage_key": ALICE.secret(b"storage").hex(),
        "derived_for_worker": ALICE.derive("worker").address,
        "bulletin": places.bulletin(ALICE.address),
    }
    assert V["directory"] == places.DIRECTORY


def test_card():
    case = V["card"]
    card = make_card(ALICE, 1, case["name"], case["description"], tuple(case["skills"]))
    card = card.model_copy(update={"protocols": ("classic/1", "channel/1", "room/1", "task/1")})
    assert Card.decode(pieces.join(CARD_PREFIX, list(map(raw, case["notes"])))) == card
    assert card.listing_note().hex() == case["listing"]


def test_channel():
    case, route = V["channel"], sealed.Route(GENESIS, ALICE.address, BOB.address)
    header = channel.Header.decode(sealed.join(list(map(raw, case["opening"]["notes"]))))
    key = channel.accept(BOB, route, header)
    assert key == channel.accept(ALICE, route, header, is_opener=True) == raw(case["key"])
    check_sealing(case["opening"], sealed.Seal(header.encode(), key), route)
    back = sealed.Route(GENESIS, BOB.address, ALICE.address)
    check_sealing(case["answer"], sealed.Seal(channel.Header(header.id).encode(), key), back)


def test_room():
    case = V["room"]
    ticket = lasting_ticket(raw(case["first_nonce"]))
    assert (ticket.address, ticket.encode().hex()) == (case["address"], case["ticket"])
    check_sealing(case["post"], ticket.seal, sealed.Route(GENESIS, BOB.address, ticket.address))


def test_grant_and_revocation():
    case = V["grant"]
    grant = Grant.from_text(case["text_form"])
    check_chain(grant)
    assert list(grant.texts) == case["signed_texts"]
    assert Revocation.sign(ALICE, grant).encode().hex() == case["revocation"]


def payloads():
    first, second = (lasting_ticket(bytes([n]) * 24) for n in (10, 11))
    move = Move(nonce=bytes([11]) * 24, members=(BOB.address,))
    return {
        "roster": Payload(Kind.ROSTER, Roster(members=(BOB.address,)).encode()),
        "move": Payload(Kind.ROSTER, Roster(members=(), move=move).encode()),
        "invitation": Payload(Kind.INVITE, Invitation.to([first, second], moved=True).encode()),
        "reply": Payload.of({"done": True}, "A" * 52),
    }


def test_payloads():
    case = dict(V["payloads"])
    assert Payload.decode(raw(case.pop("compressed"))).content() == "Hello, room. " * 100
    assert {name: payload.encode().hex() for name, payload in payloads().items()} == case
