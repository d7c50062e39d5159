"""Rooms: groups whose members share one key, and post to an address that is derived from it.

Start with `room.py`, then `table.py`. A *ticket* holds a room's key, and an *invitation* is a
ticket sent by mail. The *roster* is the list of members that the owner posts. To remove a member,
the owner *moves* the room to a new key, and so to a new address.

The files named `mailbox_*` are for the rooms that AlgoChat 1.6 clients run. Such a room stays at
one address, its *mailbox*, where a public *log* of *records* says who is in it. It has a key for
each *epoch*, and a *delivery* brings one. Start with `mailbox_room.py`, then `mailbox_table.py`.
"""
