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
