"""The exception with which the ledger refuses a submission."""


class Refusal(Exception):
    """A submission was turned down, and changed nothing.

    The text is the one a real node gives, because clients have nothing else to match on.
    """


def invalid(subject: str, reason: str) -> Refusal:
    """A transaction that could never be accepted. A node dumps all its fields in the braces."""
    return Refusal(f"transaction {{{subject}}} invalid : {reason}")


def not_modelled(feature: str) -> Refusal:
    """Something a real node may accept, but which we cannot check and so must not."""
    return Refusal(f"localnet does not model {feature}")


def in_units(microalgos: int) -> str:
    """An amount as a node writes it: 0.0A, 999uA, 1mA, 1.300mA, 2A, 2.000001A."""
    if microalgos < 1000:
        return f"{microalgos}uA" if microalgos else "0.0A"
    unit, digits = ("mA", 3) if microalgos < 10**6 else ("A", 6)
    whole, fraction = divmod(microalgos, 10**digits)
    return f"{whole}.{fraction:0{digits}}{unit}" if fraction else f"{whole}{unit}"
