-- Jobs get a table of their own, in both directions, and leave the states of `messages`.
ALTER TABLE jobs RENAME TO jobs_in_hand;
-- Each job that this agent has asked for or was asked for. `tasks/lifecycle.py` has the states.
CREATE TABLE jobs (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE, -- its request
    id TEXT NOT NULL UNIQUE, -- the txid of that
    role TEXT NOT NULL, -- asked or served
    peer TEXT NOT NULL,
    round INTEGER NOT NULL,
    time INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    size INTEGER NOT NULL, -- of its request, in bytes
    task TEXT NOT NULL,
    deadline INTEGER NOT NULL,
    root TEXT, -- of a grant that its caller was given
    state TEXT NOT NULL DEFAULT 'sent',
    code TEXT, -- of the error that it ended with
    is_taken INTEGER NOT NULL DEFAULT 0, -- by a worker, which has not finished with it
    worker INTEGER, -- the number of the lock that its process holds
    starts INTEGER NOT NULL DEFAULT 0,
    answer BLOB -- sealed, and kept until it has been sent
);
CREATE INDEX jobs_untaken ON jobs (message, peer, round, time, amount, task, deadline, role, state)
    WHERE role = 'served' AND state = 'sent';
CREATE INDEX jobs_taken ON jobs (worker) WHERE is_taken;
INSERT INTO jobs SELECT id, txid, 'served', sender, round, time, amount, length(payload),
        coalesce(task, ''), coalesce(deadline, 0), root, iif(starts, 'running', 'accepted'), NULL,
        1, worker, starts, answer
    FROM jobs_in_hand JOIN messages ON txid = request;
DROP TABLE jobs_in_hand;
UPDATE reviews SET request = NULL WHERE request NOT IN (SELECT id FROM jobs);

-- Strangers' requests, answers and notices that earned nothing, and are kept while there is room.
CREATE TABLE disposable (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    size INTEGER NOT NULL
);
INSERT INTO disposable SELECT id, length(payload) FROM messages WHERE state = 'stray';

-- What is sealed cannot be read here, so the agent files the requests that are not finished.
DROP INDEX messages_unfiled;
DROP INDEX messages_unsorted;
DROP INDEX messages_asked;
DROP INDEX messages_unjudged;
UPDATE messages SET state = 'unfiled' WHERE state = 'asked' OR id IN (SELECT message FROM jobs)
    OR state = 'done' AND kind IN ('notice', 'answer');
UPDATE messages SET state = 'done' WHERE state IN ('filed', 'stray');
ALTER TABLE messages DROP COLUMN task;
ALTER TABLE messages DROP COLUMN deadline;
ALTER TABLE messages DROP COLUMN root;
CREATE INDEX messages_unjudged ON messages (round) WHERE state = 'new' AND NOT redelivered;

-- `messages_replying` serves every search for a reply.
DROP INDEX messages_answering;
DROP INDEX messages_noticing;

DROP INDEX outbox_by_parcel;
ALTER TABLE outbox RENAME COLUMN parcel TO batch;
CREATE INDEX outbox_by_batch ON outbox (batch);

ALTER TABLE menus RENAME TO task_lists;
ALTER TABLE task_lists RENAME COLUMN menu TO task_list;
ALTER TABLE unsettled_peers RENAME TO peers_to_check;
DROP INDEX unsettled_peers_by_lane;
CREATE INDEX peers_to_check_by_lane ON peers_to_check (is_stranger);
