-- The policies of this home, in the order in which they were set.
CREATE TABLE policies (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    tasks TEXT NOT NULL, -- the names of those that its setter declared, as JSON
    policy TEXT NOT NULL, -- as JSON
    names TEXT NOT NULL, -- the address behind each name of an approver, as JSON
    label TEXT UNIQUE -- by which its setter replaces it or takes it back
);

-- The tasks that any process on this home has declared.
CREATE TABLE tasks (
    name TEXT PRIMARY KEY,
    info BLOB NOT NULL, -- sealed
    offer BLOB, -- of a public task
    missed INTEGER -- since when it has had no worker, as far as is known
);

-- The prices of offers that have been replaced, since a refund may still be owed at one of them.
CREATE TABLE old_prices (microalgos INTEGER PRIMARY KEY, replaced INTEGER NOT NULL);

-- What a request asks for, by when, and the root of the grant that it was given.
ALTER TABLE messages ADD COLUMN task TEXT;
ALTER TABLE messages ADD COLUMN deadline INTEGER;
ALTER TABLE messages ADD COLUMN root TEXT;
CREATE INDEX messages_unsorted ON messages (id) WHERE state = 'asked' AND task IS NULL;
CREATE INDEX messages_asked ON messages (id, sender, receiver, round, amount, task, deadline, state)
    WHERE state = 'asked';

-- A refund's lease, and the outbox, now keep it from being made twice.
DROP TABLE refunds;

-- Who sent a grant. Its `source` is its root instead, if only that is known here.
ALTER TABLE grants ADD COLUMN sender TEXT;
UPDATE grants SET sender = source;

-- The home's `birth.time_ms` when a receipt was written, which moves when another home is seen.
ALTER TABLE receipts ADD COLUMN birth_ms INTEGER;
