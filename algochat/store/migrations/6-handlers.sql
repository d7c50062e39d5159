-- The inbox, by the sender or the room's address that each message waits behind.
CREATE INDEX messages_waiting ON messages (iif(mode = 'room', receiver, sender))
    WHERE state = 'new';
