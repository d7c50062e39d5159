"""Talks to a language model, or runs a command, and counts the tokens that it uses.

Councils and the served agent both use this. Read `prompt.py` first. `exchange.py` holds a dialogue
with a model through `provider.py`, `process.py` runs a command, and `meter.py` counts tokens.
"""
