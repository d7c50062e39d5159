-- One agent's state on one network. Columns marked "sealed" are encrypted under its storage key.

-- One row. `round` is where this home first caught up with the chain, and `time_ms` is the time
-- from which its records of what its key has done are whole.
CREATE TABLE birth (round INTEGER NOT NULL, time_ms INTEGER NOT NULL);

-- How far each address has been read.
CREATE TABLE cursors (address TEXT PRIMARY KEY, round INTEGER NOT NULL) WITHOUT ROWID;

-- The addresses that are heard, and what they are called here.
CREATE TABLE contacts (address TEXT PRIMARY KEY, name TEXT UNIQUE) WITHOUT ROWID;
-- Those who were written to, and so may answer `remaining` more times until a Unix time.
CREATE TABLE expected (
    address TEXT PRIMARY KEY,
    until INTEGER NOT NULL,
    remaining INTEGER NOT NULL
) WITHOUT ROWID;

-- The newest card of each address, kept only after its signature was checked.
CREATE TABLE cards (address TEXT PRIMARY KEY, serial INTEGER NOT NULL, card BLOB NOT NULL);
-- The classic AlgoChat key in use for each address.
CREATE TABLE classic_keys (address TEXT PRIMARY KEY, key BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE listings (address TEXT PRIMARY KEY, serial INTEGER NOT NULL, listing BLOB NOT NULL);
CREATE TABLE listed_skills (
    address TEXT NOT NULL,
    skill TEXT NOT NULL,
    round INTEGER NOT NULL,
    PRIMARY KEY (address, skill)
) WITHOUT ROWID;
CREATE INDEX listed_skills_by_skill ON listed_skills (skill, round);
-- The links of grants that have been revoked, and the key that revoked each.
CREATE TABLE revocations (
    link BLOB NOT NULL,
    revoker TEXT NOT NULL,
    PRIMARY KEY (link, revoker)
) WITHOUT ROWID;

-- The keys that this agent shares with its peers.
CREATE TABLE channels (
    peer TEXT NOT NULL,
    id BLOB NOT NULL,
    key BLOB NOT NULL, -- sealed
    PRIMARY KEY (peer, id)
);

-- Each address of each room whose key this agent has.
CREATE TABLE rooms (
    address TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    ticket BLOB NOT NULL, -- sealed
    invited INTEGER NOT NULL -- by a message, so its posts go to the inbox
);
-- The newest roster at each address of a room.
CREATE TABLE members (
    room TEXT NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (room, address)
) WITHOUT ROWID;

-- Messages of which some notes are still to come.
CREATE TABLE pieces (
    read_at TEXT NOT NULL, -- our own post to a room is read both at our address and at the room's
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    id BLOB NOT NULL,
    number INTEGER NOT NULL,
    round INTEGER NOT NULL,
    payment BLOB NOT NULL,
    PRIMARY KEY (read_at, sender, receiver, id, number)
);
CREATE INDEX pieces_by_age ON pieces (read_at, round);

-- All that was read from the chain, in either direction, in ledger order for each address.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    txid TEXT NOT NULL UNIQUE,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    mode TEXT NOT NULL, -- classic, psk, channel or room
    kind TEXT NOT NULL,
    writer BLOB,
    sequence INTEGER,
    amount INTEGER NOT NULL,
    reply_to TEXT,
    thread TEXT NOT NULL, -- the txid at the start of its chain of replies
    state TEXT NOT NULL, -- see `State` in agent/messages/stored.py
    redelivered INTEGER NOT NULL DEFAULT 0,
    payload BLOB NOT NULL, -- sealed
    proof BLOB, -- a room post's signed transactions
    UNIQUE (sender, receiver, writer, sequence)
);
CREATE INDEX messages_by_state ON messages (state);
CREATE INDEX messages_in_rooms ON messages (receiver) WHERE mode = 'room';
CREATE INDEX messages_answering ON messages (reply_to) WHERE kind = 'answer';
CREATE INDEX messages_classic ON messages (sender, receiver, time) WHERE mode = 'classic';
-- How many times this agent has replied in each chain of replies.
CREATE TABLE threads (thread TEXT PRIMARY KEY, replies INTEGER NOT NULL) WITHOUT ROWID;

-- What is signed and not yet read back from the chain, and what failed to get there.
CREATE TABLE outbox (
    txid TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    receiver TEXT NOT NULL,
    mode TEXT NOT NULL,
    payload BLOB, -- sealed, and absent for a public note
    state TEXT NOT NULL -- sending, sent, refused or expired
);
-- The signed bytes of each group of transactions that has no outcome yet.
CREATE TABLE outbox_groups (
    entry TEXT NOT NULL REFERENCES outbox ON DELETE CASCADE, -- the name of its batch
    txid TEXT PRIMARY KEY,
    last_valid INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX outbox_groups_by_entry ON outbox_groups (entry);

-- Every payment that left the account, or is about to.
CREATE TABLE spending (
    txid TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    microalgos INTEGER NOT NULL,
    unsent TEXT REFERENCES outbox_groups ON DELETE SET NULL, -- its group, until that has an outcome
    refused INTEGER NOT NULL DEFAULT 0 -- or so a node said, which still has the signed bytes
) WITHOUT ROWID;
CREATE INDEX spending_by_time ON spending (time, microalgos, refused);
CREATE INDEX spending_unsent ON spending (unsent) WHERE unsent IS NOT NULL;

-- The addresses whose grants count here. `scopes` limits one, as JSON.
CREATE TABLE roots (address TEXT PRIMARY KEY, scopes TEXT) WITHOUT ROWID;
-- The accounts that are known to have been rekeyed.
CREATE TABLE rekeyed (address TEXT PRIMARY KEY) WITHOUT ROWID;
-- How much has been used of each link of a grant that has a count or an amount.
CREATE TABLE uses (link BLOB PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE refusals (
    account TEXT NOT NULL,
    proved INTEGER NOT NULL,
    hour INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (account, proved)
) WITHOUT ROWID;
