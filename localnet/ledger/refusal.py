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
