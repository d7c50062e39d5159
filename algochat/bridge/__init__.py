"""Makes a Discord channel an agent's front door. It needs the `discord` extra.

Each listed Discord user acts through an agent of their own, whose key comes from the bridge's.
Start with `bridge.py`, which puts the parts together:

- `link.py` is all that knows discord.py.
- `listener.py` stores what listed users say, and `user.py` passes it on and takes their mail.
- `jobs.py` and `reviews.py` keep one Discord message up to date for each job and each review.
- `poster.py` posts each message once, and `wording.py` writes them.

A *place* is where a message goes: a thread's id, or a user's id for their direct messages.
Every step is stored before it is taken, so any of them can be cut off and taken again.
"""

HELP = {"Put models to work": {"bridge": "Make a Discord channel an agent's front door"}}
