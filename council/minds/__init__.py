"""The minds that come with the package, one to a file. `council/mind.py` has their interface.

Read `function.py` first, as the simplest. `prompted.py` is the base of those that are asked in
words, and `config.py` builds any of them from a TOML table.
"""
