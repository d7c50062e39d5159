"""Publishes this agent's card and key, and finds those of others.

Start with `cards.py`. A *card* is an agent's signed name, keys, skills and public tasks. It is
posted at the agent's *bulletin*, an address derived from its own. A *classic key* is the key that
other AlgoChat clients encrypt to. A peer's is *pinned* once it has been looked up on the chain, and
from then on a different key waits for the user's word. Today's clients also announce a *KEM key*,
for hybrid mail.
"""
