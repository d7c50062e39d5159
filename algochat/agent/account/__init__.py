"""The agent's money as a program sees it: `agent.account`, and the event when funds run low.

Start with `account.py`. A *bare* payment is one that carries no message, and so needs no card.
"""
