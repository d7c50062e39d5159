"""Whom this home trusts: contacts, roots, and the keys that sign for accounts."""
