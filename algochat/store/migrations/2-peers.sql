-- Other parties: who is blocked, their keys, pre-shared keys and the directory's index.

-- The addresses that are neither heard nor written to.
CREATE TABLE blocked (address TEXT PRIMARY KEY) WITHOUT ROWID;

-- How strongly the address has shown that the key is its own.
ALTER TABLE classic_keys ADD COLUMN evidence INTEGER NOT NULL DEFAULT 1;
ALTER TABLE classic_keys ADD COLUMN has_card INTEGER NOT NULL DEFAULT 0;
-- How far its history has been searched. NULL while the key is only what its mail to us said.
ALTER TABLE classic_keys ADD COLUMN read_through INTEGER;
ALTER TABLE classic_keys ADD COLUMN shown_round INTEGER NOT NULL DEFAULT 0;
-- Another key that it has shown since, which waits for the user.
ALTER TABLE classic_keys ADD COLUMN changed_to BLOB;
UPDATE classic_keys SET read_through = 0;

-- Every key that an address has shown as its own.
CREATE TABLE key_claims (
    key BLOB NOT NULL,
    address TEXT NOT NULL,
    standing TEXT NOT NULL, -- confirmed, holds, disputes or copied
    round INTEGER NOT NULL, -- it had shown the key by then
    PRIMARY KEY (key, address)
) WITHOUT ROWID;
CREATE INDEX key_claims_by_address ON key_claims (address);
CREATE INDEX key_claims_by_standing ON key_claims (key, standing);
INSERT INTO key_claims SELECT key, address,
    iif(row_number() OVER (PARTITION BY key) = 1, 'holds', 'disputes'), 1 << 62 FROM classic_keys;

-- Envelopes that wait for a pre-shared key, a look-up or the user's word on a changed key.
CREATE TABLE held_envelopes (
    txid TEXT PRIMARY KEY,
    peer TEXT NOT NULL,
    waits_for TEXT NOT NULL, -- the peer, or a rival whose dispute must end first
    is_own INTEGER NOT NULL,
    has_psk INTEGER NOT NULL,
    ephemeral_key BLOB NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    payment BLOB NOT NULL
);
CREATE INDEX held_envelopes_by_peer ON held_envelopes (peer, is_own, round);
CREATE INDEX held_envelopes_behind_rivals ON held_envelopes (peer) WHERE waits_for != peer;
CREATE INDEX held_envelopes_by_wait ON held_envelopes (waits_for);
CREATE INDEX held_envelopes_by_key ON held_envelopes (ephemeral_key);
-- The peers whose mail waits for a check of their key or their account.
CREATE TABLE unsettled_peers (address TEXT PRIMARY KEY, is_stranger INTEGER NOT NULL);
CREATE INDEX unsettled_peers_by_lane ON unsettled_peers (is_stranger);

-- Pre-shared keys. `key` is sealed: the key in use, then those that it replaced. It is NULL once
-- the user has removed them.
CREATE TABLE shared_keys (address TEXT PRIMARY KEY, key BLOB) WITHOUT ROWID;
-- The counters used with each pre-shared key. They outlast the key, under an id made from it and
-- the peer, since the peer would refuse them a second time.
CREATE TABLE psk_sent (
    ratchet BLOB PRIMARY KEY,
    reserved INTEGER NOT NULL, -- how many counters were taken
    landed INTEGER NOT NULL -- one more than the highest seen on chain
) WITHOUT ROWID;
-- The peer's latest counters, so that a repeat is refused.
CREATE TABLE psk_seen (
    ratchet BLOB NOT NULL,
    counter INTEGER NOT NULL,
    PRIMARY KEY (ratchet, counter)
) WITHOUT ROWID;

-- How deep our newest announcement lies. Until one is seen, it counts as out of sight.
CREATE TABLE announced (
    through INTEGER NOT NULL, -- the last round counted
    depth INTEGER NOT NULL,
    earned_depth INTEGER NOT NULL, -- counting only our own and contacts' transactions
    talked INTEGER NOT NULL -- when mail last passed with a classic client
);
INSERT INTO announced VALUES (0, 100, 100, 0);

-- The directory is a cache, which is read again into an index that has names and words too.
DROP TABLE listings;
DROP TABLE listed_skills;
DELETE FROM cursors WHERE address = '63GUVHWRK63MONH5FG65ONGXKJBG5UXTAKK6M7H7J4ZNI25FOD2JYQXBKA';
-- The agents in the network's directory.
CREATE TABLE listings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- in ledger order
    address TEXT NOT NULL UNIQUE,
    checked INTEGER NOT NULL DEFAULT 0 -- its bulletin has been read since
);
-- The words, skills and name of each listing, by its id.
CREATE VIRTUAL TABLE listing_terms USING fts5(terms, tokenize = 'ascii', detail = none, columnsize = 0);
