"""The AlgoChat specification's own vectors. Its constants are covered by the known answers."""

import json
from pathlib import Path

import pytest

from algochat import BadData, BadInput, Identity
from algochat.wire import classic, psk

SPEC = json.loads((Path(__file__).parents[1] / "vectors/algochat-spec.json").read_text())
ALICE, BOB = Identity.from_seed(b"\x01" * 32), Identity.from_seed(b"\x02" * 32)
raw = bytes.fromhex


def cases(section):
    return pytest.mark.parametrize("case", SPEC[section], ids=lambda case: case["id"])


def identity(account):
    return Identity.from_seed(raw(account["seed"]))


@cases("key_derivation")
def test_key_derivation(case):
    assert identity(case).classic_private_key.private_bytes_raw() == raw(case["private_key"])
    assert identity(case).classic_key == raw(case["public_key"])


@cases("envelope_encoding")
def test_envelope_encoding(case):
    names = [
        "sender_public_key",
        "ephemeral_public_key",
        "nonce",
        "encrypted_sender_key",
        "ciphertext",
    ]
    envelope = classic.Envelope(*(raw(case[name]) for name in names), case.get("counter"))
    assert envelope.encode() == raw(case["envelope"])
    assert classic.Envelope.decode(raw(case["envelope"])) == envelope


@cases("invalid_envelopes")
def test_invalid_envelopes(case):
    note = raw(case["envelope"])
    if case["reason"] == "unknown version":  # its version, 02, has since been defined
        note = b"\x03" + note[1:]
    with pytest.raises(BadData) as caught:
        classic.Envelope.decode(note)
    assert caught.value.code == "bad_data"


@cases("encryption")
def test_encryption(case):
    sender, recipient = identity(case["sender"]), identity(case["recipient"])
    position = psk.ratchet(raw(case["initial_psk"]), case["counter"]) if "counter" in case else None
    envelope = classic.seal(
        case["plaintext"].encode(),
        sender,
        recipient.classic_key,
        position=position,
        ephemeral=identity(case["ephemeral"]).classic_private_key,
        nonce=raw(case["nonce"]),
    )
    assert envelope.encode() == raw(case["envelope"])
    for reader in (sender, recipient):
        assert classic.unseal(envelope, reader, position).decode() == case["plaintext"]
    with pytest.raises(BadData) as caught:
        classic.unseal(envelope, Identity.generate(), position)
    assert caught.value.code == "bad_data"


@cases("round_trip_texts")
def test_round_trip(case):
    note = classic.seal(case["plaintext"].encode(), ALICE, BOB.classic_key).encode()
    assert classic.unseal(classic.Envelope.decode(note), BOB).decode() == case["plaintext"]


@cases("psk_ratchet")
def test_ratchet(case):
    assert psk.ratchet(raw(case["initial_psk"]), case["counter"]).key == raw(case["position_psk"])


def test_counter_window():
    window = SPEC["counter_window"]
    verdicts = [psk.is_fresh(case["counter"], set(window["seen"])) for case in window["cases"]]
    assert verdicts == [case["accept"] for case in window["cases"]]


@cases("payloads")
def test_payloads(case):
    text, expected = classic.decode_text(case["plaintext"].encode()), case["expected"]
    if expected["kind"] == "key-publish":
        assert text is None
    else:
        parent = expected["reply_to"] or {}
        assert text == (expected["text"], parent.get("txid"), parent.get("preview", ""))


@cases("sizes")
def test_sizes(case):
    arguments = (bytes(case["plaintext_length"]), ALICE, BOB.classic_key)
    position = psk.ratchet(bytes(32), 0) if case["mode"] == "psk" else None
    if "error" in case:
        with pytest.raises(BadInput, match=str(case["plaintext_length"] - 1)) as caught:
            classic.seal(*arguments, position=position)
        assert caught.value.code == "too_large"
    else:
        assert len(classic.seal(*arguments, position=position).encode()) == case["envelope_length"]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (classic.Text("héllo"), "héllo"),
        (classic.Text('{"type":"key-publish"}'), '{"text":"{\\"type\\":\\"key-publish\\"}"}'),
        (classic.Text("é", "TX"), '{"text":"é","replyTo":{"txid":"TX","preview":""}}'),
    ],
)
def test_we_write_only_what_peers_read(text, written):
    assert classic.encode_text(text).decode() == written
    assert classic.decode_text(written.encode())[:2] == text[:2]
