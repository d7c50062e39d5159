"""Known answers for forward secrecy. They are on chain for ever, so these must never change."""

import hmac
import json
from pathlib import Path

import pytest
from algosdk.encoding import decode_address

from algochat import Identity, RecoveryPhrase
from algochat.wire import channel, epoch, pieces, sealed
from algochat.wire.payload import Payload
from algochat.wire.room import Invitation, Move, Roster, make_ticket

V = json.loads((Path(__file__).parents[1] / "vectors/secrecy.json").read_text())
raw = bytes.fromhex
GENESIS, PHRASE = raw(V["genesis_hash"]), RecoveryPhrase.parse(V["recovery"]["phrase"])
ALICE, BOB = PHRASE.identity(), Identity(raw(V["peer"]["seed"]))
ALICES, BOBS = (Identity(raw(V[name]["secret"])) for name in ("epoch", "peer"))


def hkdf(secret, salt, info):
    """As RFC 5869 has it, so that the protocol page's formulas are checked too."""
    return hmac.digest(hmac.digest(salt, secret, "sha256"), info + b"\x01", "sha256")


def check_sealing(case, seal, route):
    frame = sealed.Frame(bytes(8), 0, 0, Payload.of(case["text"]).encode())
    notes = seal.seal(route, frame, 4096, nonce=raw(case["nonce"]))
    assert [note.hex() for note in notes] == case["notes"]


def test_the_phrase_and_its_keys():
    case, genesis = V["recovery"], raw(V["genesis_hash"])
    derived = {
        purpose: Identity(hkdf(raw(case["seed"]), b"algochat/recovery/1", purpose))
        for purpose in (b"account\0\0\0\0", b"account\0\0\0\1" + genesis, b"recovery", b"archive")
    }
    first, second, recovery, archive = derived.values()
    assert RecoveryPhrase(raw(case["seed"])).text() == case["phrase"]
    assert ALICE.address == first.address == case["account"]
    assert PHRASE.successor(1, genesis).address == second.address == case["next_generation"]
    assert PHRASE.protection == (archive.hybrid_key, decode_address(recovery.address))
    assert PHRASE.protection == (raw(case["archive_key"]), raw(case["recovery_key"]))


def test_an_epoch_opens_only_for_its_phrase_account_and_number():
    notes = list(map(raw, V["epoch"]["notes"]))
    note = epoch.EpochNote.decode(pieces.join(epoch.PREFIX, notes))
    assert (note.number, note.notes(1024)) == (V["epoch"]["number"], notes)
    assert note.open(PHRASE.archive, GENESIS, ALICE.address).seed == ALICES.seed
    assert not note.open(ALICE, GENESIS, ALICE.address)
    assert not note.open(PHRASE.archive, GENESIS, BOB.address)
    for change in ({"number": 1002}, {"hybrid_key": BOBS.hybrid_key}):
        assert not note._replace(**change).open(PHRASE.archive, GENESIS, ALICE.address)


@pytest.mark.parametrize(
    ("name", "ends", "opener", "receiver", "epochs"),
    [
        ("opening", (ALICE, BOB), ALICES, BOBS, (1001, 2002)),
        ("opening_with_key", (BOB, ALICE), BOB, ALICES, (0, 1001)),
    ],
)
def test_an_opening(name, ends, opener, receiver, epochs):
    case, route = V[name], sealed.Route(GENESIS, *(end.address for end in ends))
    header = channel.Header.decode(sealed.join(list(map(raw, case["notes"]))))
    assert (header.epochs, header.opener_key) == (epochs, b"" if epochs[0] else BOB.hybrid_key)
    numbers = b"".join(number.to_bytes(8) for number in epochs)
    context = b"algochat/channel/2" + route.encode() + header.id + numbers
    key = channel.accept(receiver, route, header)
    assert key == channel.accept(opener, route, header, is_opener=True) == raw(case["key"])
    assert key == hkdf(opener.seed, b"algochat/1", context)
    check_sealing(case, sealed.Seal(header.encode(), key), route)


def test_a_stepped_room():
    case = V["room"]
    ticket = make_ticket(ALICE.address, ALICES, GENESIS, raw(case["nonce"]))
    assert (ticket.address, ticket.key.hex()) == (case["address"], case["key"])
    key = hkdf(ALICES.seed, b"algochat/1", b"algochat/room/2" + GENESIS + raw(case["nonce"]))
    assert ticket.ratchet.key == key == raw(case["step_0"])
    for _ in range(3):
        key = hkdf(key, decode_address(ticket.address), b"algochat/room/2/next")
    third = ticket.ratchet.at(ticket.address, 3)
    assert third.key == key == raw(case["step_3"])
    seal = third.seal(ticket.address)
    assert seal.key == hkdf(key, decode_address(ticket.address), b"algochat/room/2/post")
    check_sealing(case["post"], seal, sealed.Route(GENESIS, BOB.address, ticket.address))

    move = Move(nonce=bytes([9]) * 24, members=(BOB.address,), epoch=1001)
    successor = make_ticket(ALICE.address, ALICES, GENESIS, move.nonce)
    records = {
        "roster": Roster(members=(BOB.address,), step=3, forward_secret=True),
        "move": Roster(members=(), move=move),
        "invitation": Invitation.to([ticket.with_ratchet(third), successor]),
    }
    for name, record in records.items():
        assert (record.encode().hex(), type(record).decode(raw(case[name]))) == (case[name], record)
