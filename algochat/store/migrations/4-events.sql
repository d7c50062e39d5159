-- The newest events, for every process on the home to follow.
CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, -- the name of its class
    fields BLOB NOT NULL -- as JSON
);
