"""Addresses that serve as notice boards: one posts by sending a note in a payment of zero.

Each is a hash, so nobody holds its key.
"""

from algochat.address import decode_address, digest, encode_address

DIRECTORY = encode_address(digest(b"algochat/directory/1"))


def bulletin(address: str) -> str:
    """Where an account's card and revocations are posted."""
    return encode_address(digest(b"algochat/bulletin/1" + decode_address(address)))


def mailbox_room(mailbox: str, room_id: bytes) -> str:
    """Our id for an AlgoChat 1.6 room. Nothing is sent to it.

    Whoever makes such a room can name any address as its mailbox, even one of the places above.
    What is stored under this id cannot be taken for theirs.
    """
    return encode_address(digest(b"algochat/mailbox/1" + decode_address(mailbox) + room_id))


def room_address(genesis_hash: bytes, owner: str, key: bytes) -> str:
    """Where a room's posts go. It depends on the key, so all who post there hold the same key."""
    return encode_address(digest(b"algochat/room/1" + genesis_hash + decode_address(owner) + key))
