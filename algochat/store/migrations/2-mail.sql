-- Messages that are signed together are named for their first transaction.
ALTER TABLE outbox ADD COLUMN parcel TEXT;
UPDATE outbox SET parcel = txid;
CREATE INDEX outbox_by_parcel ON outbox (parcel);
ALTER TABLE outbox ADD COLUMN amount INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN reason TEXT;
-- What has been confirmed is kept, as "sent", until it has been read back from this round.
ALTER TABLE outbox ADD COLUMN round INTEGER;
CREATE INDEX outbox_sent ON outbox (round) WHERE round IS NOT NULL;

-- What was spent by itself, and the contact or root on whose account that was.
ALTER TABLE spending ADD COLUMN sponsor TEXT;
ALTER TABLE spending ADD COLUMN fee INTEGER;
-- The round in which it was seen at our own address.
ALTER TABLE spending ADD COLUMN round INTEGER;
CREATE INDEX spending_by_sponsor ON spending (sponsor, time, fee) WHERE sponsor IS NOT NULL;

-- Messages that overtook an earlier one from their writer, and wait for it.
CREATE TABLE early (
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    writer BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    round INTEGER NOT NULL,
    since REAL NOT NULL,
    message BLOB NOT NULL, -- sealed
    PRIMARY KEY (sender, receiver, writer, sequence)
);
-- A message that waited for an earlier one is listed at the round that let it go.
ALTER TABLE messages ADD COLUMN listed_round INTEGER;

-- The order in which messages became new. Unlike an id, a number here is never used again.
ALTER TABLE messages ADD COLUMN heard INTEGER;
CREATE INDEX messages_heard ON messages (heard) WHERE heard IS NOT NULL;
-- Whether a process other than the one that signed it may have shown it to a node.
ALTER TABLE outbox_groups ADD COLUMN resumed INTEGER NOT NULL DEFAULT 0;

-- Strangers whose mail is left on the chain from this round on, for want of room.
CREATE TABLE overflow (sender TEXT PRIMARY KEY, round INTEGER NOT NULL) WITHOUT ROWID;

-- A room moves to a new address when a member is removed. Its addresses share their `origin`.
ALTER TABLE rooms ADD COLUMN origin TEXT;
UPDATE rooms SET origin = address;
ALTER TABLE rooms ADD COLUMN epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE rooms ADD COLUMN closed INTEGER NOT NULL DEFAULT 0;
-- Whether the owner has yet to hand this key to the members.
ALTER TABLE rooms ADD COLUMN untold INTEGER NOT NULL DEFAULT 0;
CREATE INDEX rooms_by_origin ON rooms (origin, epoch);
CREATE INDEX rooms_by_owner ON rooms (owner);
CREATE INDEX messages_inviting ON messages (sender) WHERE kind = 'invite';
-- Whether an earlier home posted there.
ALTER TABLE rooms ADD COLUMN posted INTEGER NOT NULL DEFAULT 0;

-- The next number that is due from each writer.
CREATE TABLE streams (
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    writer BLOB NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (sender, receiver, writer)
) WITHOUT ROWID;

DROP INDEX messages_classic;
CREATE INDEX messages_classic ON messages (sender, receiver, time) WHERE mode IN ('classic', 'psk');

-- What programs built on the agent keep for themselves.
CREATE TABLE notebooks (
    book TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL, -- sealed
    PRIMARY KEY (book, key)
);
