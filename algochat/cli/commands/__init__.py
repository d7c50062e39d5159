"""The built-in commands. Each module lists its own in `OPERATIONS`. Read `accounts.py` first.

A command's docstring is its help. Its result is a dataclass, which is described in a comment
because a docstring would become part of the published JSON Schema.
"""
