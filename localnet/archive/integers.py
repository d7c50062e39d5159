"""Fits Algorand's unsigned 64-bit numbers to SQLite's signed ones."""

MAX_INTEGER = 2**63 - 1


def clamped(number: int) -> int:
    """Cap a round or an id that a client names. No real one comes near the limit."""
    return min(number, MAX_INTEGER)


def shifted(number: int) -> int:
    """Move a number that may use all 64 bits into the signed range, keeping its order."""
    return number - 2**63
