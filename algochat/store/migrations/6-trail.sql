-- The receipts that come under each subject: a link's id, or the address of a root.
CREATE TABLE trail_receipts (
    subject TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (subject, number)
) WITHOUT ROWID;

-- Whom this key has asked under each subject, or sent a grant that comes under it.
CREATE TABLE trail_peers (
    subject TEXT NOT NULL,
    peer TEXT NOT NULL,
    message INTEGER NOT NULL, -- the newest that did
    PRIMARY KEY (subject, peer)
) WITHOUT ROWID;

-- One row: the last receipt, and the last message of this key's, that those two have taken in.
CREATE TABLE trail_cursor (
    receipt INTEGER NOT NULL,
    message INTEGER NOT NULL
);
INSERT INTO trail_cursor VALUES (0, 0);
CREATE INDEX messages_with_grants ON messages (sender) WHERE kind IN ('ask', 'notice');
