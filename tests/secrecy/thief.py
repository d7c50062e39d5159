"""A reader that has the ledger, an account's seed and every byte of its home.

It does not ask SQLite what the home holds. It takes each place in each file for the start of a
sealed value, so it also finds what lies in free pages and in the log. Whatever looks like a key is
then tried as an epoch, a channel's key, a ticket and a ratchet, until nothing more opens.
"""

import re
from contextlib import suppress

from nacl.bindings import crypto_aead_xchacha20poly1305_ietf_encrypt as xchacha
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from algochat import BadData, Identity
from algochat.wire import channel, epoch, pieces, sealed
from algochat.wire.payload import Payload
from algochat.wire.ratchet import Ratchet, step_of
from algochat.wire.room import ROOM_HEADER, make_ticket
from tests.support import on_chain

NONCE, SEALED_KEY, LOOKED_AT = 24, 24 + 32 + 16, 600
KEY_FIELD = re.compile(rb"(?=\xa3key\xc4\x20(.{32}))", re.S)
NONCE_FIELD = re.compile(rb"\xa5nonce\xc4\x18(.{24})", re.S)
TEXT = re.compile(rb"\xa1k\xa4text\xa1b\xc4(.)", re.S)


def copy_of(home):
    return [path.read_bytes() for path in home.rglob("*") if path.is_file()]


def places(data):
    """The bytes from each place at which a random nonce may start, by that nonce."""
    starts = (n for n in range(len(data) - SEALED_KEY + 1) if len(set(data[n : n + NONCE])) > 17)
    found = {data[n : n + NONCE]: data[n + NONCE : n + LOOKED_AT] for n in starts}
    return {nonce: rest for nonce, rest in found.items() if not nonce.isascii()}


class Thief:
    def __init__(self, seed, files):
        self.me = Identity(seed)
        self.epochs, self.keys, self.nonces, self.texts = {seed: self.me}, set(), set(), set()
        self._places = {n: rest for data in files for n, rest in places(data).items()}
        self._public = set()

    async def read(self, net, genesis_hash):
        """Every text that it can open, in the home or on the chain."""
        ledger = [txn for txn in await on_chain(net) if "payment-transaction" in txn]
        notes = [(txn["confirmed-round"], txn["note"]) for txn in ledger]
        self._public = {body[8:1224] for _, body in pieces.bodies(epoch.PREFIX, notes)}
        searched, known = set(), None
        while known != (known := (len(self.epochs), len(self.keys), len(self.nonces))):
            for secret in self.epochs.keys() - searched:
                searched.add(secret)
                self._search_home(self.epochs[secret].secret(b"storage"))
            for txn in ledger:
                route = sealed.Route(
                    genesis_hash, txn["sender"], txn["payment-transaction"]["receiver"]
                )
                with suppress(BadData):
                    self._try_note(route, sealed.join([txn["note"]]))
        return self.texts

    def _search_home(self, key):
        box = Aead(key)
        for nonce, rest in list(self._places.items()):
            with suppress(CryptoError):
                secret = box.decrypt((nonce + rest)[:SEALED_KEY])
                self.keys.add(secret)
                if Identity(secret).hybrid_key in self._public:
                    self.epochs[secret] = Identity(secret)
            # Encrypting again undoes the cipher, so the value's length need not be known.
            self._learn(plain := xchacha(rest, None, nonce, key))
            if b"\xa5whole" in plain:  # a value sealed within a value
                self._places |= places(plain)

    def _learn(self, plain):
        self.keys.update(KEY_FIELD.findall(plain))
        self.nonces.update(NONCE_FIELD.findall(plain))
        for found in TEXT.finditer(plain):
            self.texts.add(plain[found.end() : found.end() + found[1][0]].decode(errors="replace"))

    def _try_note(self, route, body):
        for seal in list(self._seals(route, body)):
            with suppress(BadData):
                encoded = seal.unseal(route, body).payload
                self.keys.add(seal.key)
                self._learn(Payload.decode(encoded).encode())

    def _seals(self, route, body):
        if body.startswith(ROOM_HEADER):
            for nonce in (body[1 : 1 + NONCE], *self.nonces):
                for keys in self.epochs.values():
                    ticket = make_ticket(self.me.address, keys, route.genesis_hash, nonce)
                    self.keys |= {ticket.key, ticket.ratchet.key}
            yield from (sealed.Seal(ROOM_HEADER, key) for key in self.keys)
        elif (step := step_of(body)) is not None:
            for key in self.keys:
                for start in range(step + 1):
                    ratchet = Ratchet(step=start, key=key).at(route.receiver, step)
                    yield ratchet.seal(route.receiver)
        else:
            header = channel.Header.decode(body)
            yield from (sealed.Seal(header.encode(), key) for key in self.keys)
            for keys in self.epochs.values():
                for is_opener in (True, False):
                    with suppress(BadData):
                        key = channel.accept(keys, route, header, is_opener=is_opener)
                        yield sealed.Seal(header.encode(), key)
