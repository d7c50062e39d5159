"""Joins blocking code to an event loop, in both directions. Nothing here knows of agents.

`portal.py` runs a plain function in a thread, and lets a thread have a call made on a loop.
`handle.py` builds on that to give any object of the async API a blocking twin, and
`background.py` runs a loop for a program that has none.
"""
