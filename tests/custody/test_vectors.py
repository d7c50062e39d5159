"""The known answers for successions, with the SDK's word on each signature."""

import base64
import json
from pathlib import Path

import pytest
from algosdk import util

from algochat import BadData, RecoveryPhrase
from algochat.delegation.succession import PREFIX, Succession, endorse

KNOWN = json.loads((Path(__file__).parents[1] / "vectors/succession.json").read_text())
HASH, PHRASE = bytes.fromhex(KNOWN["genesis_hash"]), RecoveryPhrase.parse(KNOWN["phrase"])
ACCOUNT, NEXT, KEY = KNOWN["account"], KNOWN["generation_1"], KNOWN["recovery_key"]


def is_signed(text, signature, address):
    return util.verify_bytes(text.encode(), base64.b64encode(signature), address)


@pytest.mark.parametrize("known", KNOWN["successions"], ids=["signer", "address"])
def test_a_succession(known):
    made = Succession(ACCOUNT, 1, known["moves"], NEXT, 1000, KEY, (2000, 2060))
    made, note = (
        made.signed(HASH, PHRASE.signer, PHRASE.successor(1, HASH)),
        bytes.fromhex(known["note"]),
    )
    assert (made.text(HASH), made.encode()) == (known["text"], note)
    assert Succession.decode(note, HASH) == made
    assert is_signed(known["text"], note[-128:-64], KEY)
    assert is_signed(known["text"], note[-64:], NEXT)
    changed = [note[:at] + bytes([note[at] ^ 1]) + note[at + 1 :] for at in range(len(note))]
    for bad in (*changed, note[:-1], note + b"\0", PREFIX):
        with pytest.raises(BadData):
            Succession.decode(bad, HASH)
    with pytest.raises(BadData):
        Succession.decode(note, bytes(32))


def test_an_endorsement():
    signature = endorse(PHRASE.identity().with_signer(PHRASE.successor(1, HASH)), HASH)
    assert signature.hex() == KNOWN["endorsement"]["signature"]
    assert is_signed(KNOWN["endorsement"]["text"], signature, ACCOUNT)
