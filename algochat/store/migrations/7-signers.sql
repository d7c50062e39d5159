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

-- The one recovery key of each account whose word may count.
CREATE TABLE recovery_keys (
    address TEXT PRIMARY KEY,
    key TEXT, -- absent if the user confirmed a signer, and no first card had shown a key
    standing TEXT NOT NULL, -- first, confirmed or overruled. The first two count.
    followed BLOB -- the last of its successions that was acted on
) WITHOUT ROWID;

-- The card that this home posted last. The account's newest may be a thief's.
CREATE TABLE posted_card (
    address TEXT PRIMARY KEY,
    card BLOB NOT NULL
) WITHOUT ROWID;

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
