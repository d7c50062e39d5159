"""Spending: checks the budget, signs, stores, submits, and learns the outcome.

Start with `outbox.py`. A *send* is one message or public post. A *batch* is the sends that are
signed and stored together, and it has *settled* once it is confirmed or never can be. A group's
*window* is the rounds in which it is valid, and it has been *shown* once a node may have its bytes.
A *sponsor* is the peer that a send answers, whose share of the budget pays for it. A *lease* is a
tag on a transaction: Algorand refuses a second one with the same tag, so a payment cannot land
twice. A *payer* is another agent that pays a send's fees.
"""
