"""What a dishonest indexer can change in its answers without breaking a signature."""

from localnet.faults import Saboteur
from localnet.ledger.encoding import Fields

__all__ = ["falsify"]


def falsify(rows: list[Fields], saboteur: Saboteur) -> None:
    """Change the reported transactions in place, if one of these faults strikes."""
    if len(rows) > 1 and saboteur.strikes("swapped_ids"):
        one, other = saboteur.dice["swapped_ids"].sample(rows, 2)
        one["id"], other["id"] = other["id"], one["id"]
    if rows and saboteur.strikes("redated_rows"):
        die = saboteur.dice["redated_rows"]
        row = die.choice(rows)
        outside = (row["first-valid"] - 1, row["last-valid"] + 1)
        row["confirmed-round"] = die.choice([round_ for round_ in outside if round_ > 0])
