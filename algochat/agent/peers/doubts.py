"""The rounds in which an account may have been in a thief's hands. It owns `doubted_rounds`."""

from algochat.store.database import Database


def doubted(address: str, round_: str) -> str:
    """SQL for whether what an account sent in a round is doubted, given the SQL for each."""
    return (
        f"EXISTS (SELECT 1 FROM doubted_rounds WHERE doubted_rounds.address = {address}"
        f" AND {round_} BETWEEN first_round AND last_round)"
    )


def is_doubted(db: Database, address: str, round_: int | None) -> bool:
    return bool(db.value(f"SELECT {doubted('?1', '?2')}", address, round_))


def stolen_through(db: Database, address: str) -> int:
    """The round of the account's last succession, or 0. No key from before it keeps a secret."""
    return db.value("SELECT max(last_round) FROM doubted_rounds WHERE address = ?", address) or 0


def add(db: Database, address: str, first_round: int, last_round: int) -> None:
    db.run(
        "INSERT INTO doubted_rounds VALUES (?, ?, ?)"
        " ON CONFLICT DO UPDATE SET first_round = min(first_round, excluded.first_round)",
        *(address, first_round, last_round),
    )
