-- Memory. A slot is a keyed hash of whose entry it is and of its key, and a space of whose alone.

-- What the agent remembers. A slot is a keyed hash of whose entry it is and of its key, and a space
-- is one of whose it is alone.
CREATE TABLE memory_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slot BLOB NOT NULL UNIQUE,
    space BLOB NOT NULL,
    expires INTEGER,
    entry BLOB NOT NULL -- sealed
);
CREATE INDEX memory_by_space ON memory_entries (space);
CREATE INDEX memory_by_expiry ON memory_entries (expires) WHERE expires IS NOT NULL;

-- The indexes of keys and of words. Pages 1 and 2 are their roots, and are empty while NULL.
CREATE TABLE memory_pages (
    id INTEGER PRIMARY KEY,
    page BLOB -- sealed
);
INSERT INTO memory_pages VALUES (1, NULL), (2, NULL);

-- The last revision seen of each entry on chain or in a library. It outlives a deleted entry.
CREATE TABLE memory_revisions (
    slot BLOB PRIMARY KEY,
    serial INTEGER NOT NULL,
    asset INTEGER
) WITHOUT ROWID;
CREATE INDEX memory_by_asset ON memory_revisions (asset) WHERE asset IS NOT NULL;

-- Version 1 read past memory entries without keeping them, up to these rounds.
CREATE TABLE memory_missed AS SELECT address, round FROM cursors;
DELETE FROM cursors WHERE address IN (SELECT address FROM rooms);

-- The last of the messages at each of a room's addresses that its library has taken in.
CREATE TABLE memory_cursors (
    room TEXT NOT NULL,
    address TEXT NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (room, address)
) WITHOUT ROWID;
CREATE INDEX messages_entries ON messages (receiver, id) WHERE kind = 'entry' AND mode = 'room';
