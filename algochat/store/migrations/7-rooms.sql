-- The ratchet at each address of a room, sealed under one of this account's epochs. The first row
-- stays when its epoch is deleted, so that the recovery phrase can open the room again.
CREATE TABLE ratchets (
    address TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    step INTEGER NOT NULL,
    key BLOB NOT NULL,
    PRIMARY KEY (address, epoch)
) WITHOUT ROWID;
CREATE INDEX ratchets_by_epoch ON ratchets (epoch);

-- Each roster at an address that has a ratchet: where it landed, and the step that it began.
CREATE TABLE roster_steps (
    address TEXT NOT NULL,
    step INTEGER NOT NULL,
    round INTEGER NOT NULL,
    forward_secret INTEGER NOT NULL, -- its owner's word that all who have the key are protected
    PRIMARY KEY (address, step)
) WITHOUT ROWID;

-- The step of the roster that added it at this address.
ALTER TABLE members ADD COLUMN step INTEGER NOT NULL DEFAULT 0;
-- Whether it is to be given the keys of earlier posts. Before version 7 everyone was.
ALTER TABLE vouched ADD COLUMN with_history INTEGER NOT NULL DEFAULT 1;
-- Whether it was joined by a ticket, and has not been left.
ALTER TABLE rooms ADD COLUMN by_ticket INTEGER NOT NULL DEFAULT 0;

-- Members' posts under a step whose key is not held, in case it comes later.
CREATE TABLE sealed_posts (
    txid TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    step INTEGER NOT NULL,
    is_missed INTEGER NOT NULL, -- whether it was meant for this agent, and not from before its time
    is_heard INTEGER NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    payments BLOB NOT NULL
);
CREATE INDEX sealed_posts_by_step ON sealed_posts (address, step);
CREATE INDEX sealed_posts_missed ON sealed_posts (address) WHERE is_missed;
