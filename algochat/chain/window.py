"""The one check that can be made of where a node says that a transaction was confirmed."""

from algochat.errors import BadData


def check_window(round_: int, first_valid: int, last_valid: int) -> None:
    """A transaction's round is not signed, but the rounds in which it is valid are."""
    if not first_valid <= round_ <= last_valid:
        raise BadData(
            f"A transaction that is valid in rounds {first_valid} to {last_valid} "
            f"is dated round {round_}"
        )
