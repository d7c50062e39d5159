"""What version 2 stored without a limit or a check is put right."""

import sqlite3
from contextlib import closing

from algochat import Identity
from algochat.store import database
from tests.support import version_2_schema

ME, GENESIS = Identity.from_seed(bytes([1]) * 32), bytes(range(32))
TXID = "A" * 52


def test_amounts_of_posts_replies_and_loads_are_corrected(tmp_path):
    path = tmp_path / "networks" / GENESIS.hex() / f"{ME.address}.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as old, old:
        old.executescript(version_2_schema())
        old.execute("INSERT INTO birth VALUES (10, 0)")
        old.executemany(
            "INSERT INTO messages (txid, round, position, time, sender, receiver, mode, kind,"
            " amount, reply_to, thread, state, payload)"
            " VALUES (?1, ?2, 0, 0, ?3, ?4, ?5, 'text', 7, ?6, ?1, ?7, zeroblob(100))",
            [
                ("a", 5, "bob", "restored", "room", TXID, "done"),
                ("b", 15, "bob", "made here", "room", None, "done"),
                ("c", 15, "eve", ME.address, "channel", "A" * 1000, "request"),
            ],
        )
        for room in ("restored", "made here"):
            insert = "INSERT INTO rooms (address, origin, owner, ticket, invited)"
            old.execute(f"{insert} VALUES (?1, ?1, ?2, '', 1)", (room, ME.address))
            old.execute("INSERT INTO members VALUES (?, 'bob')", (room,))
        for owner in ("pat", "eve"):
            old.execute(f"{insert} VALUES (?1, ?1, ?2, '', 1)", (f"{owner}'s", owner))
        old.execute("INSERT INTO cursors VALUES (?, 15)", ("pat's",))  # eve's was never read
    with closing(database.Database(tmp_path, ME, GENESIS)) as db:

        def rows(query):
            return [tuple(row) for row in db.rows(query)]

        stored = rows("SELECT amount, reply_to FROM messages ORDER BY txid")
        assert stored == [(0, TXID), (0, None), (7, None)]
        assert rows("SELECT sender, notes, size FROM loads") == [("", 1, 1124), ("eve", 1, 1124)]
        heard = [("made here", "bob"), ("pat's", "pat"), ("restored", "bob")]
        assert rows("SELECT origin, address FROM vouched") == heard
