-- The newest private message that is listed for each pair of addresses, so that a page of
-- conversations costs the same however many messages and peers there are. Triggers keep it.
CREATE TABLE conversations (
    low TEXT NOT NULL, -- the address that sorts first, which may be this agent's
    high TEXT NOT NULL,
    is_request INTEGER NOT NULL, -- whether that message waits for the user's trust
    round INTEGER NOT NULL, -- at which it is listed
    position INTEGER NOT NULL,
    message INTEGER NOT NULL, -- its id
    PRIMARY KEY (low, high)
) WITHOUT ROWID;
CREATE INDEX conversations_by_age ON conversations (is_request, round, position, message);
INSERT OR REPLACE INTO conversations
SELECT min(sender, receiver), max(sender, receiver), state = 'request',
    coalesce(listed_round, round), position, id
FROM messages WHERE kind IN ('text', 'json', 'bytes') AND NOT is_pruned AND mode != 'room'
ORDER BY 4, 5, 6;
CREATE TRIGGER conversations_added AFTER INSERT ON messages
WHEN new.kind IN ('text', 'json', 'bytes') AND NOT new.is_pruned AND new.mode != 'room' BEGIN
    INSERT INTO conversations VALUES (min(new.sender, new.receiver), max(new.sender, new.receiver),
        new.state = 'request', coalesce(new.listed_round, new.round), new.position, new.id)
    ON CONFLICT (low, high) DO UPDATE SET (is_request, round, position, message)
        = (excluded.is_request, excluded.round, excluded.position, excluded.message)
    WHERE (excluded.round, excluded.position, excluded.message) > (round, position, message); END;
CREATE TRIGGER conversations_heard AFTER UPDATE OF state ON messages
WHEN old.state = 'request' AND new.state != 'request' BEGIN
    UPDATE conversations SET is_request = 0 WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER conversations_pruned AFTER UPDATE OF is_pruned ON messages BEGIN
    DELETE FROM conversations WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER conversations_deleted AFTER DELETE ON messages BEGIN
    DELETE FROM conversations WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER conversations_refilled AFTER DELETE ON conversations BEGIN
    INSERT INTO conversations
    SELECT old.low, old.high, state = 'request', coalesce(listed_round, round), position, id
    FROM (SELECT old.low AS author, old.high AS reader UNION SELECT old.high, old.low)
    CROSS JOIN messages ON id = (
        SELECT id FROM messages WHERE sender = author AND receiver = reader
            AND kind IN ('text', 'json', 'bytes') AND NOT is_pruned AND mode != 'room'
        ORDER BY coalesce(listed_round, round) DESC, position DESC, id DESC LIMIT 1)
    ORDER BY 4 DESC, 5 DESC, 6 DESC LIMIT 1; END;
