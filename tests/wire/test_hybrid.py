"""AlgoChat 1.6's direct mail, against upstream's known answers where they are at hand, and ours."""

import json
from pathlib import Path

import pytest

from algochat import BadData, Identity
from algochat.wire import classic, hybrid, psk

UPSTREAM = Path(__file__).parents[3] / "shared/outside/algochat-1.6"
OURS = json.loads((Path(__file__).parents[1] / "vectors/hybrid.json").read_text())
ALICE, BOB, EVE = (Identity(bytes([n]) * 32) for n in (1, 2, 3))
TO_BOB = hybrid.Recipient(BOB.classic_key, BOB.kem_key)
raw = bytes.fromhex


def upstream(name):
    if not UPSTREAM.exists():
        pytest.skip("Upstream's known answers are not beside this checkout")
    return json.loads((UPSTREAM / f"{name}.json").read_text())


def people(vectors):
    return {name: Identity(raw(seed)) for name, seed in vectors["seeds"].items()}


def session_of(case, who):
    note = raw(case["note"])
    session = hybrid.accept(who[case["to"]], note, is_own=False)
    assert session == hybrid.accept(who[case["from"]], note, is_own=True)
    assert (session.id.hex(), session.key.hex()) == (case["id"], case["key"])
    return session


@pytest.mark.parametrize("source", ["upstream", "ours"])
def test_a_conversation_opens_at_both_ends_and_seals_to_the_same_bytes(source):
    vectors = OURS if source == "ours" else upstream("conversation")
    sessions = {case["from"]: session_of(case, people(vectors)) for case in vectors["handshakes"]}
    for case in vectors["messages"]:
        session, envelope = sessions[case["from"]], hybrid.Envelope.decode(raw(case["note"]))
        plaintext = case["plaintext"].encode()
        assert hybrid.unseal(session, envelope) == plaintext
        assert hybrid.seal(session, plaintext, nonce=envelope.nonce).hex() == case["note"]


def test_upstreams_keys():
    keys, case = upstream("keys")["classic"], upstream("keys")["combiner"]
    identity, recipient = Identity(raw(keys["seed"])), Identity(raw(case["recipient_seed"]))
    assert (identity.address, identity.classic_key.hex()) == (
        keys["address"],
        keys["x25519_public"],
    )
    assert identity.sign(identity.classic_key).hex() == keys["announcement_signature"]
    fill = {name: bytes([value]) * 32 for name, value in case["fills"].items()}
    name = hybrid.Recipient(fill["R"], recipient.kem_key).name
    secret = fill["x25519_secret"] + fill["mlkem_secret"]
    assert hybrid.combine(secret, fill["E"], fill["CR"] * 34, fill["S"], name).hex() == case["key"]


def test_upstreams_key_delivery():
    vectors = upstream("room")
    session, room = session_of(vectors["handshake"], people(vectors)), vectors["room"]
    plaintext = hybrid.unseal(session, hybrid.Envelope.decode(raw(vectors["delivery"]["note"])))
    fields = (room["id"], room["mailbox"], room["key"], vectors["delivery"]["record"])
    assert plaintext.hex() == "0500000001" + "".join(fields)


@pytest.mark.parametrize("source", ["upstream", "ours"])
def test_version_02_envelopes(source):
    vectors = OURS if source == "ours" else upstream("envelope-02")
    for case in vectors["envelopes"]:
        note, who = raw(case["note"]), people(vectors)
        position = psk.ratchet(raw(case["psk"]), case["counter"]) if "psk" in case else None
        envelope = classic.Envelope.decode(note)
        assert envelope.encode() == note
        for reader in (case["from"], case["to"]):
            assert classic.unseal(envelope, who[reader], position).decode() == case["plaintext"]
        with pytest.raises(BadData):  # the version is among what is authenticated
            classic.unseal(classic.Envelope.decode(b"\x01" + note[1:]), who[case["to"]], position)


def test_a_handshake_serves_only_its_two_ends():
    note, session = hybrid.offer(ALICE, TO_BOB)
    assert len(note) == 2366
    assert hybrid.accept(BOB, note, is_own=False) == session
    assert hybrid.accept(ALICE, note, is_own=True) == session
    for reader, is_own in ((EVE, False), (EVE, True), (ALICE, False), (BOB, True)):
        with pytest.raises(BadData):
            hybrid.accept(reader, note, is_own=is_own)
    for wrong in (note[:-1], note + b"\0", note[:66] + bytes(32) + note[98:]):
        with pytest.raises(BadData):
            hybrid.accept(BOB, wrong, is_own=False)


@pytest.mark.parametrize("keys", [{"classic_key": bytes(32)}, {"kem_key": b"\xff" * 1184}])
def test_nothing_is_encrypted_to_a_key_that_is_not_valid(keys):
    with pytest.raises(BadData):
        hybrid.offer(ALICE, TO_BOB._replace(**keys))


def test_every_byte_of_a_message_is_authenticated():
    _, session = hybrid.offer(ALICE, TO_BOB)
    note = hybrid.seal(session, b"\x05" * 133)
    for index in range(len(note)):
        changed = note[:index] + bytes([note[index] ^ 3]) + note[index + 1 :]
        with pytest.raises(BadData):
            hybrid.unseal(session, hybrid.Envelope.decode(changed))


@pytest.mark.parametrize("plaintext", [b"\x02" * 101, b"\x02" * 133, b"\x05" * 134])
def test_a_key_delivery_in_another_form_is_refused(plaintext):
    _, session = hybrid.offer(ALICE, TO_BOB)
    note = hybrid.seal(session, plaintext, kind=hybrid.DELIVERY)
    with pytest.raises(BadData):
        hybrid.unseal(session, hybrid.Envelope.decode(note))


@pytest.mark.parametrize(
    ("plaintext", "shown"),
    [
        ('{"type":"key-publish"}', None),
        ("\x1eRAVEN:PHOTO", None),
        ('{"text":"\\u001eRAVEN:PHOTO"}', None),
        ("a\x1eb", ("a\x1eb", None, "")),
        ('{"text":"hi","replyTo":{"txid":"T","preview":"p"}}', ("hi", "T", "p")),
        ('{"text":"hi","replyTo":null}', ("hi", None, "")),
        ('{"text":1}', ('{"text":1}', None, "")),
    ],
)
def test_what_is_shown_of_a_payload(plaintext, shown):
    assert classic.decode_text(plaintext.encode()) == shown
