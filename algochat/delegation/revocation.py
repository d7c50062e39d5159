"""A signed statement that one link no longer counts. Any account may post it."""

import struct
from functools import partial
from typing import NamedTuple, Self

from algochat.address import decode_address, encode_address, parse_address
from algochat.delegation.grant import Grant
from algochat.delegation.signed import Draft, compose, is_signed
from algochat.errors import BadData, BadInput
from algochat.identity import Identity

PREFIX = b"algochat/revoke1:b"  # in the form of ARC-2, Algorand's convention for notes
_LAYOUT = struct.Struct("32s32s64s")


class Revocation(NamedTuple):
    link_id: bytes
    revoker: str
    signature: bytes

    @staticmethod
    def sign(revoker: Identity, grant: Grant) -> "Revocation":
        return draft_revocation(revoker.address, grant, signer=revoker.signer.address).sign(revoker)

    def encode(self) -> bytes:
        return PREFIX + _LAYOUT.pack(self.link_id, decode_address(self.revoker), self.signature)

    @classmethod
    def decode(cls, note: bytes, genesis_hash: bytes) -> Self:
        """Raises BadData unless the revoker signed it for this network."""
        if note.startswith(PREFIX) and len(note) == len(PREFIX) + _LAYOUT.size:
            link_id, key, signature = _LAYOUT.unpack_from(note, len(PREFIX))
            revoker = encode_address(key)
            if is_signed(revoker, _text(genesis_hash, link_id, revoker), signature):
                return cls(link_id, revoker, signature)
        raise BadData("The revocation is not signed by its revoker for this network")


def draft_revocation(
    revoker: str, grant: Grant | str, *, signer: str | None = None
) -> Draft[Revocation]:
    """The end of a grant's last link, and of every grant made from it, for a key to sign anywhere.

    `signer` is the key that signs, if the revoker's account was rekeyed. Raises BadInput.
    """
    grant = grant if isinstance(grant, Grant) else Grant.from_text(grant)
    if parse_address(revoker) not in grant.issuers:
        message = "Only a grant's issuer, or someone above it, can revoke it"
        raise BadInput("not_issuer", message, f"Ask {grant.issuers[-1]} to revoke it")
    link_id, key = grant.ids[-1], parse_address(signer or revoker)
    return Draft(key, _text(grant.genesis_hash, link_id, key), partial(Revocation, link_id, key))


def _text(genesis_hash: bytes, link_id: bytes, revoker: str) -> str:
    return compose("revocation", genesis_hash, [("Revoker", revoker), ("Link", link_id.hex())])
