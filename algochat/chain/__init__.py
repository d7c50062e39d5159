"""The one path to a chain: HTTP to algod and an indexer. Nothing they say is trusted.

algod is the Algorand node, which takes transactions and serves recent blocks. The indexer is a
database beside it that searches history. Start at `connection.Chain`, which holds the rest.
"""
