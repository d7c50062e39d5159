"""Talks to a language model or runs a command, counts its tokens, and gives it peers as tools.

Councils and the served agent both use this. Read `prompt.py` first. `exchange.py` holds a dialogue
with a model through `provider.py`, `process.py` runs a command, and `meter.py` counts tokens.
`peer_tools.py` makes tools of another agent's tasks, for this model or for any framework's.
"""
