"""The two peers: ts-algochat, and the plain client that a Python user would write today.

The plain one makes classic envelopes with `cryptography`, and sends one payment at a time through
py-algorand-sdk's own clients. It shares no code with ours, checks no signature and stores nothing.
"""

import asyncio
import base64
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from algosdk import mnemonic, transaction
from algosdk.atomic_transaction_composer import AccountTransactionSigner
from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from nacl.public import PublicKey, SealedBox

from algochat import Identity, Network
from tests.node import command

ENVELOPE_BYTES = 882


def _kdf(secret: bytes, salt: bytes, info: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, info).derive(secret)


class Plain:
    def __init__(self, network: Network, identity: Identity) -> None:
        self.algod = AlgodClient(network.token, network.algod_url)
        self._indexer = IndexerClient(network.token_for("indexer"), network.indexer_url)
        self._address = identity.address
        self._signer = AccountTransactionSigner(mnemonic.to_private_key(identity.mnemonic()))
        secret = _kdf(identity.seed, b"AlgoChat-v1-encryption", b"x25519-key")
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self._public = self._private.public_key().public_bytes_raw()

    def sign(
        self, to: Identity, text: bytes, params: transaction.SuggestedParams
    ) -> transaction.GenericSignedTransaction:
        ephemeral, nonce = X25519PrivateKey.generate(), os.urandom(12)
        public, own = ephemeral.public_key().public_bytes_raw(), self._public
        shared = ephemeral.exchange(X25519PublicKey.from_public_bytes(to.classic_key))
        key = _kdf(shared, public, b"AlgoChatV1" + own + to.classic_key)
        shared = ephemeral.exchange(X25519PublicKey.from_public_bytes(own))
        wrapper = _kdf(shared, public, b"AlgoChatV1-SenderKey" + own)
        note = (
            b"\x01\x01" + own + public + nonce + ChaCha20Poly1305(wrapper).encrypt(nonce, key, None)
        )
        note += ChaCha20Poly1305(key).encrypt(nonce, text, None)
        payment = transaction.PaymentTxn(self._address, params, to.address, 0, note=note)
        return self._signer.sign_transactions([payment], [0])[0]

    def send(self, to: Identity, text: str) -> int:
        """Send it in as many envelopes as it takes, each confirmed, and return the fees."""
        data, fees = text.encode(), 0
        for start in range(0, len(data), ENVELOPE_BYTES):
            part = data[start : start + ENVELOPE_BYTES]
            signed = self.sign(to, part, self.algod.suggested_params())
            transaction.wait_for_confirmation(self.algod, self.algod.send_transaction(signed))
            fees += signed.transaction.fee
        return fees

    def read(self) -> list[str]:
        texts, token = [], None
        while True:
            page = self._indexer.search_transactions(address=self._address, next_page=token)
            for txn in page["transactions"]:
                note = base64.b64decode(txn.get("note", ""))
                if note.startswith(b"\x01\x01") and txn["sender"] != self._address:
                    shared = self._private.exchange(X25519PublicKey.from_public_bytes(note[34:66]))
                    key = _kdf(shared, note[34:66], b"AlgoChatV1" + note[2:34] + self._public)
                    texts.append(
                        ChaCha20Poly1305(key).decrypt(note[66:78], note[126:], None).decode()
                    )
            if not (token := page.get("next-token")):
                return texts


def post_without_waiting(
    network: Network, sender: Identity, to: Identity, texts: Sequence[str]
) -> None:
    """The quickest plain client: it seals, signs and posts each text, and waits only for the last.

    A sealed box costs less than a classic envelope, and the node's parameters are fetched once.
    """
    algod, box = AlgodClient(network.token, network.algod_url), SealedBox(PublicKey(to.classic_key))
    signer = AccountTransactionSigner(mnemonic.to_private_key(sender.mnemonic()))

    def balance() -> int:
        return int(cast(dict[str, Any], algod.account_info(sender.address))["amount"])

    params, left = algod.suggested_params(), balance()
    for text in texts:
        note = box.encrypt(text.encode())
        payment = transaction.PaymentTxn(sender.address, params, to.address, 0, note=note)
        txid = algod.send_transaction(signer.sign_transactions([payment], [0])[0])
        left -= payment.fee
    transaction.wait_for_confirmation(algod, txid)
    assert balance() == left, "the node dropped some of the plain client's messages"


async def typescript(network: Network, identity: Identity, peer: Identity, **job: object) -> float:
    """The seconds that ts-algochat takes to send `texts`, or to read `count` messages."""
    job |= {"algod": network.algod_url, "indexer": network.indexer_url, "token": network.token}
    job |= {"phrase": identity.mnemonic(), "peer": peer.address, "key": peer.classic_key.hex()}
    pipe = asyncio.subprocess.PIPE
    script = Path(__file__).with_name("ts_peer.mjs")
    process = await asyncio.create_subprocess_exec(*command(script), stdin=pipe, stdout=pipe)
    return float((await process.communicate(json.dumps(job).encode()))[0])
