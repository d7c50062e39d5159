-- This account's epochs. Their secrets are not here: each is a file beside the database.
CREATE TABLE epochs (
    number INTEGER PRIMARY KEY,
    note BLOB NOT NULL,
    -- The public keys of the phrase that opens the note. Both are absent for a thief's epoch.
    recovery_key BLOB,
    archive_key BLOB, -- sealed
    is_confirmed INTEGER NOT NULL,
    is_held INTEGER NOT NULL, -- whether its secret is kept
    reason TEXT NOT NULL, -- daily, asked or restored
    made INTEGER NOT NULL, -- when this home got it. All times here are by this machine's clock.
    used INTEGER, -- when mail first went under it
    replaced INTEGER, -- when this home saw a later one, and in which round
    replaced_round INTEGER
);
CREATE INDEX epochs_held ON epochs (number) WHERE is_held;
CREATE INDEX epochs_by_phrase ON epochs (recovery_key);

-- The newest epoch of each protected account.
CREATE TABLE peer_epochs (
    address TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    note BLOB NOT NULL
);

-- A channel is between two epochs. Its key is sealed under ours, and goes when that does.
ALTER TABLE channels ADD COLUMN own_epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE channels ADD COLUMN peer_epoch INTEGER NOT NULL DEFAULT 0;
-- The hybrid key that its opener sent, for want of a card.
ALTER TABLE channels ADD COLUMN peer_key BLOB;
CREATE INDEX channels_by_epochs ON channels (peer, peer_epoch, own_epoch);

-- Whether all who can read it are protected.
ALTER TABLE messages ADD COLUMN forward_secret INTEGER NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN forward_secret INTEGER NOT NULL DEFAULT 0;

-- The peers with mail that names a deleted epoch, from this round on.
CREATE TABLE sealed_mail (
    peer TEXT NOT NULL UNIQUE,
    round INTEGER NOT NULL,
    count INTEGER NOT NULL,
    is_told INTEGER NOT NULL -- whether it has been sent this agent's present key since
);
