-- What each address that is not a contact has made us store, and which pool that was counted in.
-- The row with an empty `sender` is its pool's total.
CREATE TABLE loads (
    sender TEXT NOT NULL,
    pool TEXT NOT NULL, -- roots, known or others
    notes INTEGER NOT NULL,
    size INTEGER NOT NULL,
    unpacked INTEGER NOT NULL, -- the bytes that its compressed notes came to
    PRIMARY KEY (sender, pool)
) WITHOUT ROWID;
INSERT INTO loads SELECT sender, 'others', count(*), sum(size + 1024), 0 FROM (
    SELECT sender, length(payload) AS size FROM messages WHERE state = 'request'
    UNION ALL SELECT sender, 10 * length(payload) FROM messages
        WHERE kind = 'invite' AND sender NOT IN (SELECT owner FROM rooms JOIN cursors USING (address))
    UNION ALL SELECT peer, length(payment) FROM held_envelopes WHERE NOT is_own)
    WHERE sender NOT IN (SELECT address FROM contacts UNION SELECT address FROM blocked)
    GROUP BY sender;
INSERT INTO loads SELECT '', pool, sum(notes), sum(size), 0 FROM loads GROUP BY pool;

-- The Unix time from which the sender's notes should be read again, or NULL if that is not needed.
ALTER TABLE overflow ADD COLUMN due REAL;
UPDATE overflow SET due = 1;
CREATE INDEX overflow_by_due ON overflow (due) WHERE due IS NOT NULL;
CREATE INDEX overflow_by_round ON overflow (round);
-- `round` is the first in the rows that `overflow` had no room for.
CREATE TABLE evicted (round INTEGER);
INSERT INTO evicted VALUES (NULL);
-- A short hash of each peer of which a channel's key has made way.
CREATE TABLE evicted_keys (bucket INTEGER PRIMARY KEY);

-- The channels that were opened by those who are not contacts, oldest first.
CREATE TABLE strangers_channels (number INTEGER PRIMARY KEY, peer TEXT NOT NULL, id BLOB NOT NULL);
INSERT INTO strangers_channels (peer, id) SELECT peer, id FROM channels
    WHERE peer NOT IN (SELECT address FROM contacts) ORDER BY rowid;
-- For a stranger's piece, the running total of the sizes of strangers' pieces.
ALTER TABLE pieces ADD COLUMN total INTEGER;
CREATE INDEX pieces_of_strangers ON pieces (total) WHERE total IS NOT NULL;

CREATE INDEX members_by_address ON members (address);
UPDATE messages SET reply_to = NULL WHERE length(reply_to) != 52;
UPDATE messages SET amount = 0 WHERE mode = 'room' AND amount != 0;

-- The members that this home has named for each room of its own. A row for the owner of another's
-- room says that the room is heard though its owner is not a contact.
CREATE TABLE vouched (
    origin TEXT NOT NULL,
    address TEXT NOT NULL,
    is_invitee INTEGER NOT NULL, -- it is to get an invitation, and not a ticket
    PRIMARY KEY (origin, address)
) WITHOUT ROWID;
-- What a home has heard so far, it goes on hearing.
INSERT OR IGNORE INTO vouched SELECT origin, members.address, 0
    FROM rooms JOIN members ON room = rooms.address WHERE members.address != owner;
INSERT OR IGNORE INTO vouched SELECT origin, owner, 0 FROM rooms JOIN cursors USING (address)
    WHERE invited AND owner NOT IN (SELECT address FROM contacts);
CREATE INDEX messages_deferred ON messages (receiver, sender) WHERE state = 'deferred';
ALTER TABLE rooms DROP COLUMN untold;

-- The round at which the user declared the pre-shared key. Later mail must come under it.
ALTER TABLE shared_keys ADD COLUMN since INTEGER NOT NULL DEFAULT 0;
-- Whether a message waits for the user, because it came without the pre-shared key.
ALTER TABLE messages ADD COLUMN lacks_psk INTEGER NOT NULL DEFAULT 0;
CREATE INDEX messages_lacking_psk ON messages (sender) WHERE lacks_psk;
