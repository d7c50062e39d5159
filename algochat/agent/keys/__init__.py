"""`agent.keys`, and the upkeep of a protected identity: restoring, rotating and deleting.

Start with `handle.py`. The `epochs` layer explains the terms. This one is on top, since a key may
be deleted only when every layer that reads with it has done so.
"""
