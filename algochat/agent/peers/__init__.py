"""Whom this home trusts: contacts, roots, and the keys that sign for accounts.

Start with `contacts.py`. A *contact* is an address that the user has chosen, and any other is a
*stranger*. A sender is *heard* if its mail goes to the inbox: it is a contact, or this agent wrote
to it lately. A *root* is an address whose grants count here. An account is *rekeyed* when Algorand
lets another key, its *signer*, control it.
"""
