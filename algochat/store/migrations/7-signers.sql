-- Every key that is known to sign for an account, or to have done so. What it revoked stays revoked.
-- An account's own key is here only once it has ended.
CREATE TABLE signing_keys (
    address TEXT NOT NULL,
    key TEXT NOT NULL,
    last_round INTEGER, -- in which its transactions count, if it has been replaced as stolen
    by_user INTEGER NOT NULL, -- whether the user confirmed it
    PRIMARY KEY (address, key)
) WITHOUT ROWID;

INSERT OR IGNORE INTO signing_keys
    SELECT address, signer, NULL, 1 FROM revokers WHERE signer != address
    UNION SELECT address, signer, NULL, 1 FROM signers WHERE signer IS NOT NULL;
DROP TABLE revokers;

-- The recovery keys that each account's cards have shown.
CREATE TABLE recovery_keys (
    address TEXT NOT NULL,
    key TEXT NOT NULL,
    standing TEXT NOT NULL, -- first, confirmed, late or dismissed. The first two count.
    PRIMARY KEY (address, key)
) WITHOUT ROWID;

-- What those keys have signed, whether or not it counts.
CREATE TABLE successions (
    address TEXT NOT NULL,
    key TEXT NOT NULL,
    note BLOB NOT NULL UNIQUE,
    round INTEGER NOT NULL, -- in which it was first posted
    is_followed INTEGER NOT NULL
);
CREATE INDEX successions_by_address ON successions (address);

-- The rounds in which an account may have been in a thief's hands, by its recovery key's word.
CREATE TABLE doubted_rounds (
    address TEXT NOT NULL,
    first_round INTEGER NOT NULL,
    last_round INTEGER NOT NULL, -- that of the succession
    PRIMARY KEY (address, last_round)
) WITHOUT ROWID;

-- The accounts that are no longer in use.
CREATE TABLE departed (
    address TEXT PRIMARY KEY,
    round INTEGER NOT NULL,
    successor TEXT -- its new address, unless it has retired
) WITHOUT ROWID;
