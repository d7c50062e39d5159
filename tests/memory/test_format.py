"""The bytes of an entry on chain."""

import base64
import json
from pathlib import Path

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_decrypt

from algochat import BadData, Identity
from algochat.identity import kdf
from algochat.wire.memory import MAX_TEXT_BYTES, Revision, Vault
from tests.support import raises

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "memory.json").read_bytes())
SEED, GENESIS = bytes.fromhex(VECTORS["seed"]), bytes.fromhex(VECTORS["genesis_hash"])
VAULT = Vault(Identity(SEED), GENESIS)


@pytest.mark.parametrize("case", VECTORS["cases"])
def test_known_answers(case):
    revision, notes = Revision(**case["revision"]), [bytes.fromhex(n) for n in case["notes"]]
    assert VAULT.seal(revision, VECTORS["note_limit"], bytes.fromhex(case["nonce"])) == notes
    assert VAULT.open(notes) == revision
    assert revision.encode().hex() == case["encoded"]
    assert VAULT.asset_name(revision) == case["asset_name"]
    assert (VAULT.lease(revision).hex(), VAULT.overflow_address) == (
        case["lease"],
        VECTORS["annex"],
    )


@pytest.mark.parametrize("case", VECTORS["cases"])
def test_the_protocols_text_is_enough_to_open_an_entry(case):
    first, *rest = map(bytes.fromhex, case["notes"])
    body = base64.b64decode(json.loads(first)["properties"]["algochat/memory1"])
    body += b"".join(note[len("algochat/memory1:b") :] for note in rest)
    key = kdf(SEED, b"algochat/1", b"algochat/memory/1/seal" + GENESIS)
    plain = crypto_aead_xchacha20poly1305_ietf_decrypt(body[24:], b"", body[:24], key)
    assert msgpack.unpackb(plain[4 : 4 + int.from_bytes(plain[:4])]) == case["revision"]


@settings(max_examples=40)
@given(st.integers(1, MAX_TEXT_BYTES))
def test_every_size_fits_one_group(size):
    revision = Revision(key="k" * 128, serial=2**62, text="x" * size)
    notes = VAULT.seal(revision, 4096)
    assert len(notes) <= 16
    assert max(map(len, notes)) <= 4096
    assert VAULT.open(notes) == revision


def test_it_opens_only_whole_for_its_owner_on_its_network():
    notes = VAULT.seal(Revision(key="k", serial=1, text="x" * 3000), 1024)
    for vault, given_notes in (
        (Vault(Identity.generate(), GENESIS), notes),
        (Vault(Identity(SEED), bytes(32)), notes),
        (VAULT, notes[:-1]),
        (VAULT, [notes[0], *notes[:0:-1]]),
        (VAULT, [b"{}"]),
        (VAULT, [b""]),
    ):
        with raises(BadData, "bad_data"):
            vault.open(given_notes)
