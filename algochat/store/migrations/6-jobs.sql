-- Jobs can be followed, asked about and cancelled.
ALTER TABLE jobs ADD COLUMN status BLOB;
ALTER TABLE jobs ADD COLUMN cancel_asked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN parent TEXT;
ALTER TABLE jobs ADD COLUMN status_fees INTEGER NOT NULL DEFAULT 0;
-- `seen_running` is when another home last said that it was running the job.
ALTER TABLE jobs ADD COLUMN seen_running INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_listed ON jobs (role, message)
    WHERE task NOT IN ('algochat.tasks', 'algochat.receipts');
CREATE INDEX jobs_unfinished ON jobs (role, message)
    WHERE task NOT IN ('algochat.tasks', 'algochat.receipts')
    AND state IN ('sent', 'accepted', 'approval', 'running', 'question');
CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
-- Filing its notices again gives a job that waits for approval its status.
UPDATE messages SET state = 'unfiled' WHERE state = 'done' AND kind = 'notice'
    AND reply_to IN (SELECT id FROM jobs WHERE role = 'asked' AND state = 'approval');

-- The questions of jobs that have not ended.
CREATE TABLE questions (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    id BLOB NOT NULL,
    reply BLOB, -- sealed
    PRIMARY KEY (job, id)
) WITHOUT ROWID;

-- The requests that tasks have made, from before each is sent until it ends or is cancelled.
CREATE TABLE children (
    request BLOB PRIMARY KEY, -- the hash of its record
    parent TEXT NOT NULL, -- the id of a job, or of a call of `perform`
    worker INTEGER, -- the number of the lock that the parent's process holds, while the parent runs
    time INTEGER NOT NULL,
    grant_expires INTEGER NOT NULL, -- or 0, if it goes under none
    job TEXT, -- once it has been read from the chain
    cancel_at INTEGER -- when next to try to cancel it
) WITHOUT ROWID;
CREATE INDEX children_by_parent ON children (parent);
CREATE INDEX children_by_job ON children (job);
CREATE INDEX children_to_cancel ON children (cancel_at) WHERE cancel_at IS NOT NULL;

ALTER TABLE reviews ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0;

-- Each public task that a card has shown, to tell one that was withdrawn from a private one.
CREATE TABLE offered (
    address TEXT NOT NULL,
    task TEXT NOT NULL,
    PRIMARY KEY (address, task)
) WITHOUT ROWID;
