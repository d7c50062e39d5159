"""Reads the agent's own address, and hands what comes to the layers below and to the program.

Start with `receiver.py`. Mail goes on through `filing`, which opens it, and `sorting`, to `inbox`
and `handlers`. What a stranger sends past its quota is *left out*: it stays on the chain, to be
*reread* later.
"""
