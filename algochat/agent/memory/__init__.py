"""What an agent remembers: in its store, on chain, and in a room.

Start with `memory.py`. An *entry* is a text under a key. Its *space* says whose it is: the owner's,
a contact's or a room's *library*. Its *slot* is the keyed hash that it is stored under.
"""
