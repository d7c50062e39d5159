"""Rooms: groups whose members share one key, and post to an address that is derived from it.

Start with `room.py`, then `table.py`. A *ticket* holds a room's key, and an *invitation* is a
ticket sent by mail. The *roster* is the list of members that the owner posts. To remove a member,
the owner *moves* the room to a new key, and so to a new address.
"""
