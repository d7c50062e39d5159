-- Whether its content has been removed. The rest of the row stays, so it is never taken in again.
ALTER TABLE messages ADD COLUMN is_pruned INTEGER NOT NULL DEFAULT 0;

-- The history in its order: each room's, all private mail, and that between two addresses.
CREATE INDEX messages_listed
    ON messages (iif(mode = 'room', receiver, ''), coalesce(listed_round, round), position)
    WHERE kind IN ('text', 'json', 'bytes') AND NOT is_pruned;
CREATE INDEX messages_listed_by_peer
    ON messages (sender, receiver, coalesce(listed_round, round), position)
    WHERE kind IN ('text', 'json', 'bytes') AND NOT is_pruned AND mode != 'room';
