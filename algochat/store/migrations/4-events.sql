-- The newest events, for every process on the home to follow.
CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, -- the name of its class
    fields TEXT NOT NULL -- as JSON
);

-- The kind of its payload. Only a message that a user sends has an event.
ALTER TABLE outbox ADD COLUMN kind TEXT;
-- The ids that it had before it was signed again, as JSON.
ALTER TABLE outbox ADD COLUMN earlier_txids TEXT NOT NULL DEFAULT '[]';

-- New messages whose event waits until it is known whether another home has handled them.
CREATE TABLE heard_in_doubt (message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE);
