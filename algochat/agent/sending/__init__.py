"""Seals a message for its receiver, and limits what is sent in reply to others.

Start with `sender.py`. A *channel* is a key that two agents share for their mail. The first message
carries it, encrypted to the receiver's card. A peer with no card gets hybrid mail, or else classic.
"""
