"""Transactions that a Falcon account signed."""

import json
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest

from algochat.wire.payment import Payment
from tests.falcon import FalconWallet

VECTOR = json.loads((Path(__file__).parents[1] / "vectors/falcon.json").read_text())
DATA = bytes.fromhex(VECTOR["signed_transaction"])
SIGNED = msgpack.unpackb(DATA)
TXN, PROOF = SIGNED["txn"], SIGNED["pqsig"]


def is_authentic(signed):
    return Payment.from_signed(signed).is_authentic(TXN["gh"])


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


def test_the_known_answer():
    payment = Payment.decode(DATA)
    assert (payment.sender, payment.txid) == (VECTOR["address"], VECTOR["txid"])
    assert payment.is_falcon
    assert payment.is_authentic(TXN["gh"])
    assert not payment.is_authentic(bytes(32))
    assert payment.encode() == DATA


@pytest.mark.parametrize("salt", [0, 255])
def test_any_salt_will_do(salt):
    wallet = FalconWallet(bytes.fromhex(VECTOR["seed"]), salt)
    signed = wallet.sign(TXN | {"snd": wallet.raw})
    assert is_authentic(signed)
    assert Payment.from_signed(signed).encode() == msgpack.packb(signed)


@pytest.mark.parametrize(
    "change",
    [
        {"slt": 6},
        {"slt": 261},
        {"slt": -1},
        {"slt": "5"},
        {"sch": b"f2"},
        {"sch": "f1"},
        {"pk": flipped(PROOF["pk"], 100)},
        {"pk": PROOF["pk"][:-1], "sig": PROOF["pk"][-1:] + PROOF["sig"]},
        {"sig": flipped(PROOF["sig"], 100)},
        {"sig": PROOF["sig"] + b"\0"},
        {"sig": PROOF["sig"][:1]},
        {"sig": b""},
        {"sig": None},
    ],
    ids=lambda change: "+".join(change),
)
def test_a_changed_proof_fails(change):
    assert not is_authentic(SIGNED | {"pqsig": PROOF | change})


def test_a_changed_transaction_fails():
    assert not is_authentic(SIGNED | {"txn": TXN | {"note": b"forged"}})


def test_another_key_does_not_speak_for_the_sender():
    signed = FalconWallet().sign(TXN)
    assert not is_authentic(signed)  # as for a rekeyed account, whose `sgnr` proves nothing
    del signed["sgnr"]
    assert not is_authentic(signed)


def test_the_library_is_loaded_on_first_use():
    program = (
        "import sys, localnet; from algochat import Agent; print('algorand_falcon' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
