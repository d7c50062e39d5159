-- Who signs for an account. With no `signer` it is its own key, unless it is in `rekeyed`.
CREATE TABLE signers (
    address TEXT PRIMARY KEY,
    signer TEXT, -- that the user confirmed
    round INTEGER NOT NULL -- up to which every rekeying is known or was confirmed
) WITHOUT ROWID;

-- Every key that was ever confirmed for an account. What it revoked stays revoked.
CREATE TABLE revokers (
    signer TEXT NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (signer, address)
) WITHOUT ROWID;

ALTER TABLE uses ADD COLUMN microalgos INTEGER NOT NULL DEFAULT 0;

-- Requests that a worker has taken and not yet answered.
CREATE TABLE jobs (
    request TEXT PRIMARY KEY, -- the txid of its row in `messages`
    worker INTEGER, -- the number of the lock that its process holds
    starts INTEGER NOT NULL DEFAULT 0,
    answer BLOB -- sealed
);

-- How many refusals or free requests each account has had in its current period.
CREATE TABLE allowances (
    account TEXT PRIMARY KEY,
    period INTEGER NOT NULL,
    count INTEGER NOT NULL
) WITHOUT ROWID;
DROP TABLE refusals;

-- Payments that were sent back, or that a worker was about to send back.
CREATE TABLE refunds (
    request TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    microalgos INTEGER NOT NULL -- with the fee
) WITHOUT ROWID;

-- Grants that this agent holds, has sent, or was shown by their holders.
CREATE TABLE grants (
    id TEXT NOT NULL UNIQUE,
    holder TEXT NOT NULL,
    source TEXT NOT NULL, -- who sent it, or this agent
    expires INTEGER NOT NULL,
    data BLOB NOT NULL -- sealed
);
CREATE INDEX grants_by_holder ON grants (holder);
CREATE INDEX grants_by_source ON grants (source);
CREATE INDEX grants_by_expiry ON grants (expires);

-- What each receiver last said of its tasks, for choosing a grant.
CREATE TABLE menus (
    receiver TEXT PRIMARY KEY,
    shown BLOB NOT NULL, -- a hash of the roots that it was asked about
    time INTEGER NOT NULL,
    menu BLOB NOT NULL -- sealed
);

-- Actions that wait for people: this agent's own, and those that it was told of.
CREATE TABLE reviews (
    id TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    request TEXT, -- for its own
    deadline INTEGER NOT NULL,
    announced INTEGER NOT NULL DEFAULT 0, -- its own, to the approvers and the caller
    closed INTEGER NOT NULL DEFAULT 0, -- decided, or answered by this agent
    review BLOB NOT NULL -- sealed
);
CREATE INDEX reviews_by_request ON reviews (request);
-- People's signed answers to this agent's own reviews.
CREATE TABLE approvals (
    review TEXT NOT NULL REFERENCES reviews (id) ON DELETE CASCADE,
    signer TEXT NOT NULL,
    approved INTEGER NOT NULL,
    approval BLOB NOT NULL,
    PRIMARY KEY (review, signer, approved)
);

-- The signed record of this agent's decisions. Each receipt names the one before.
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    receipt BLOB NOT NULL -- sealed
);

-- A notice or an answer is 'done' until it has been looked at, and then 'filed' or 'stray'.
CREATE INDEX messages_unfiled ON messages (id)
    WHERE state = 'done' AND kind IN ('notice', 'answer');
CREATE INDEX messages_noticing ON messages (reply_to) WHERE kind = 'notice';
