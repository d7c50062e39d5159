-- The key from each handshake that this agent has sent or got.
CREATE TABLE sessions (
    peer TEXT NOT NULL,
    is_own INTEGER NOT NULL, -- whether this key sent the handshake
    id BLOB NOT NULL,
    sender_key BLOB NOT NULL,
    recipient BLOB NOT NULL, -- the keys that it was made for
    key BLOB NOT NULL, -- sealed
    round INTEGER NOT NULL,
    position INTEGER NOT NULL, -- -1 for one of ours that has not been read back
    time INTEGER NOT NULL,
    PRIMARY KEY (peer, is_own, id)
);
CREATE INDEX sessions_sent ON sessions (peer, round) WHERE is_own;

-- The newest ML-KEM key that each address has announced, for hybrid mail.
CREATE TABLE kem_keys (
    address TEXT PRIMARY KEY,
    key BLOB, -- absent if it has announced none
    read_through INTEGER NOT NULL
);

-- Whether our ML-KEM key has been announced.
ALTER TABLE announced ADD COLUMN has_kem_key INTEGER NOT NULL DEFAULT 0;

DROP INDEX messages_classic;
CREATE INDEX messages_in_envelopes ON messages (sender, receiver, time)
    WHERE mode IN ('classic', 'psk', 'hybrid');
