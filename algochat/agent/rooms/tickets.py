"""The keys of the rooms that this agent knows."""

from algochat.store.database import Database
from algochat.wire.room import Ticket


def keep_ticket(db: Database, ticket: Ticket, *, invited: bool) -> None:
    row = (ticket.address, ticket.owner, db.seal(ticket.encode()), invited)
    db.run("INSERT OR IGNORE INTO rooms VALUES (?, ?, ?, ?)", *row)


def load_ticket(db: Database, room: str) -> Ticket:
    return Ticket.decode(db.unseal(db.value("SELECT ticket FROM rooms WHERE address = ?", room)))
