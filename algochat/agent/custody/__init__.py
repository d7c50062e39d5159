"""Takes an account back from a thief, and retires one. Nothing else signs a rekeying or a closing.

Start with `recovering.py` or `retiring.py`. No agent, tool or served task imports this package.
"""
