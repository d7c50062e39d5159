-- Each AlgoChat 1.6 room that a key delivery has named. `room` is the id under which `rooms`,
-- `cursors`, `messages` and the other tables of such rooms know it.
CREATE TABLE mailboxes (
    room TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    room_id BLOB NOT NULL, -- the one that its creator chose
    parent TEXT, -- the `room` that it is a channel of
    unproved TEXT, -- the txid of a record that others may follow, and that cannot be checked here
    unproved_round INTEGER
);
CREATE INDEX mailboxes_by_id ON mailboxes (room_id);

-- The keys that have come, until the room's log bears them out or shows them false.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    room TEXT NOT NULL,
    sender TEXT NOT NULL,
    round INTEGER NOT NULL,
    record TEXT NOT NULL, -- the txid that it cites
    plaintext BLOB NOT NULL -- sealed
);
CREATE INDEX deliveries_by_room ON deliveries (room);
CREATE INDEX deliveries_by_sender ON deliveries (sender);

CREATE TABLE room_keys (
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    key BLOB NOT NULL, -- sealed
    PRIMARY KEY (room, epoch)
) WITHOUT ROWID;

-- The records that each room's log has accepted, numbered from 0.
CREATE TABLE room_records (
    room TEXT NOT NULL,
    number INTEGER NOT NULL,
    txid TEXT NOT NULL,
    sender TEXT NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    note BLOB NOT NULL,
    PRIMARY KEY (room, number)
);

-- Members' posts that wait for their epoch's key.
CREATE TABLE held_posts (
    id INTEGER PRIMARY KEY,
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    txid TEXT NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    sender TEXT NOT NULL,
    note BLOB NOT NULL
);
CREATE INDEX held_posts_by_epoch ON held_posts (room, epoch);

-- The members that a post mentions, with spaces between them. They are part of what it says, so
-- they are sealed, and go when it is pruned.
CREATE TABLE mentions (txid TEXT PRIMARY KEY, addresses BLOB NOT NULL) WITHOUT ROWID;
CREATE TRIGGER mentions_pruned AFTER UPDATE OF payload ON messages WHEN new.payload = x''
BEGIN DELETE FROM mentions WHERE txid = new.txid; END;

-- Each counter that this key has used for a post. `time` is that of the block that it landed in,
-- and until then that of the newest block when it was sealed.
CREATE TABLE post_counters (
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    counter INTEGER NOT NULL,
    time INTEGER NOT NULL,
    has_landed INTEGER NOT NULL,
    PRIMARY KEY (room, epoch, counter)
) WITHOUT ROWID;
CREATE INDEX post_counters_by_time ON post_counters (room, time);
