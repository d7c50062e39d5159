-- An agent's database at version 9. It is made by the files in migrations/, and this copy
-- is only for reading: `python -m tests.schema` writes it. docs/architecture.md gives each table's
-- owner. A column that is "sealed" is encrypted under the agent's storage key.

-- How many refusals or free requests each account has had in its current period.
CREATE TABLE allowances (
    account TEXT PRIMARY KEY,
    period INTEGER NOT NULL,
    count INTEGER NOT NULL
) WITHOUT ROWID;

-- How deep our newest announcement lies. Until one is seen, it counts as out of sight.
CREATE TABLE announced (
    through INTEGER NOT NULL, -- the last round counted
    depth INTEGER NOT NULL,
    earned_depth INTEGER NOT NULL, -- counting only our own and contacts' transactions
    talked INTEGER NOT NULL, -- when mail last passed with a classic client
    -- Whether our ML-KEM key has been announced.
    has_kem_key INTEGER NOT NULL DEFAULT 0
);

-- People's signed answers to this agent's own reviews.
CREATE TABLE approvals (
    review TEXT NOT NULL REFERENCES reviews (id) ON DELETE CASCADE,
    signer TEXT NOT NULL,
    approved INTEGER NOT NULL,
    approval BLOB NOT NULL,
    PRIMARY KEY (review, signer, approved)
);

-- One row. `round` is where this home first caught up with the chain, and `time_ms` is the time
-- from which its records of what its key has done are whole.
CREATE TABLE birth (
    round INTEGER NOT NULL,
    time_ms INTEGER NOT NULL
);

-- The addresses that are neither heard nor written to.
CREATE TABLE blocked (
    address TEXT PRIMARY KEY
) WITHOUT ROWID;

-- The newest card of each address, kept only after its signature was checked.
CREATE TABLE cards (
    address TEXT PRIMARY KEY,
    serial INTEGER NOT NULL,
    card BLOB NOT NULL
);

-- The last round at which a read of each address reached the end of the chain.
CREATE TABLE caught_up (
    address TEXT PRIMARY KEY,
    round INTEGER NOT NULL
) WITHOUT ROWID;

-- The keys that this agent shares with its peers.
CREATE TABLE channels (
    peer TEXT NOT NULL,
    id BLOB NOT NULL,
    key BLOB NOT NULL, -- sealed
    -- A channel is between two epochs. Its key is sealed under ours, and goes when that does.
    own_epoch INTEGER NOT NULL DEFAULT 0,
    peer_epoch INTEGER NOT NULL DEFAULT 0,
    -- The hybrid key that its opener sent, for want of a card.
    peer_key BLOB,
    PRIMARY KEY (peer, id)
);
CREATE INDEX channels_by_epochs ON channels (peer, peer_epoch, own_epoch);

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
CREATE INDEX children_by_job ON children (job);
CREATE INDEX children_by_parent ON children (parent);
CREATE INDEX children_to_cancel ON children (cancel_at) WHERE cancel_at IS NOT NULL;

-- The classic AlgoChat key in use for each address.
CREATE TABLE classic_keys (
    address TEXT PRIMARY KEY,
    key BLOB NOT NULL,
    -- How strongly the address has shown that the key is its own.
    evidence INTEGER NOT NULL DEFAULT 1,
    has_card INTEGER NOT NULL DEFAULT 0,
    -- How far its history has been searched. NULL while the key is only what its mail to us said.
    read_through INTEGER,
    shown_round INTEGER NOT NULL DEFAULT 0,
    -- Another key that it has shown since, which waits for the user.
    changed_to BLOB
) WITHOUT ROWID;

-- The addresses that are heard, and what they are called here.
CREATE TABLE contacts (
    address TEXT PRIMARY KEY,
    name TEXT UNIQUE
) WITHOUT ROWID;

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
CREATE TRIGGER conversations_refilled AFTER DELETE ON conversations BEGIN
    INSERT INTO conversations
    SELECT old.low, old.high, state = 'request', coalesce(listed_round, round), position, id
    FROM (SELECT old.low AS author, old.high AS reader UNION SELECT old.high, old.low)
    CROSS JOIN messages ON id = (
        SELECT id FROM messages WHERE sender = author AND receiver = reader
            AND kind IN ('text', 'json', 'bytes') AND NOT is_pruned AND mode != 'room'
        ORDER BY coalesce(listed_round, round) DESC, position DESC, id DESC LIMIT 1)
    ORDER BY 4 DESC, 5 DESC, 6 DESC LIMIT 1; END;

-- How far each address has been read.
CREATE TABLE cursors (
    address TEXT PRIMARY KEY,
    round INTEGER NOT NULL
) WITHOUT ROWID;

-- The keys that have come, until the room's log bears them out or shows them false.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    room TEXT NOT NULL,
    sender TEXT NOT NULL,
    round INTEGER NOT NULL,
    record TEXT NOT NULL, -- the txid that it cites
    plaintext BLOB NOT NULL -- sealed
);
CREATE INDEX deliveries_by_room ON deliveries (room);
CREATE INDEX deliveries_by_sender ON deliveries (sender);

-- The accounts that are no longer in use.
CREATE TABLE departed (
    address TEXT PRIMARY KEY,
    round INTEGER NOT NULL,
    successor TEXT -- its new address, unless it has retired
) WITHOUT ROWID;

-- Strangers' requests, answers and notices that earned nothing, and are kept while there is room.
CREATE TABLE disposable (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    size INTEGER NOT NULL
);

-- Another home of this key may have been at work up to this round, so what came by then is in
-- doubt.
CREATE TABLE doubt (
    round INTEGER NOT NULL,
    -- The home that wrote the backup which this one was restored from may have gone on after this
    -- round.
    backed_up INTEGER NOT NULL DEFAULT 0,
    -- Where this home first caught up with the chain after that restore, if there was one.
    restored INTEGER
);

-- The rounds in which an account may have been in a thief's hands, by its recovery key's word.
CREATE TABLE doubted_rounds (
    address TEXT NOT NULL,
    first_round INTEGER NOT NULL,
    last_round INTEGER NOT NULL, -- that of the succession
    PRIMARY KEY (address, last_round)
) WITHOUT ROWID;

-- Messages that overtook an earlier one from their writer, and wait for it.
CREATE TABLE early (
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    writer BLOB NOT NULL,
    sequence INTEGER NOT NULL,
    round INTEGER NOT NULL,
    since REAL NOT NULL,
    message BLOB NOT NULL, -- sealed
    PRIMARY KEY (sender, receiver, writer, sequence)
);

-- This account's epochs. Their secrets are not here: each is a file beside the database.
CREATE TABLE epochs (
    number INTEGER PRIMARY KEY,
    note BLOB NOT NULL,
    recovery_key BLOB,
    archive_key BLOB, -- sealed
    is_confirmed INTEGER NOT NULL,
    is_held INTEGER NOT NULL, -- whether its secret is kept
    reason TEXT NOT NULL, -- daily, asked or restored
    made INTEGER NOT NULL, -- when this home got it. All times here are by this machine's clock.
    used INTEGER, -- when mail first went under it
    replaced INTEGER, -- when this home saw a later one, and in which round
    replaced_round INTEGER
);
CREATE INDEX epochs_by_phrase ON epochs (recovery_key);
CREATE INDEX epochs_held ON epochs (number) WHERE is_held;

-- The newest events, for every process on the home to follow.
CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL, -- the name of its class
    fields TEXT NOT NULL -- as JSON
);

-- `round` is the first in the rows that `overflow` had no room for.
CREATE TABLE evicted (
    round INTEGER
);

-- A short hash of each peer of which a channel's key has made way.
CREATE TABLE evicted_keys (
    bucket INTEGER PRIMARY KEY
);

-- Those who were written to, and so may answer `remaining` more times until a Unix time.
CREATE TABLE expected (
    address TEXT PRIMARY KEY,
    until INTEGER NOT NULL,
    remaining INTEGER NOT NULL
) WITHOUT ROWID;

-- Grants that this agent holds, has sent, or was shown by their holders.
CREATE TABLE grants (
    id TEXT NOT NULL UNIQUE,
    holder TEXT NOT NULL,
    source TEXT NOT NULL, -- who sent it, or this agent
    expires INTEGER NOT NULL,
    data BLOB NOT NULL, -- sealed
    -- Who sent a grant. Its `source` is its root instead, if only that is known here.
    sender TEXT
);
CREATE INDEX grants_by_expiry ON grants (expires);
CREATE INDEX grants_by_holder ON grants (holder);
CREATE INDEX grants_by_source ON grants (source);

-- New messages whose event waits until it is known whether another home has handled them.
CREATE TABLE heard_in_doubt (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE
);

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
CREATE INDEX held_envelopes_behind_rivals ON held_envelopes (peer) WHERE waits_for != peer;
CREATE INDEX held_envelopes_by_key ON held_envelopes (ephemeral_key);
CREATE INDEX held_envelopes_by_peer ON held_envelopes (peer, is_own, round);
CREATE INDEX held_envelopes_by_wait ON held_envelopes (waits_for);

-- Members' posts that wait for their epoch's key.
CREATE TABLE held_posts (
    id INTEGER PRIMARY KEY,
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    txid TEXT NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    sender TEXT NOT NULL,
    note BLOB NOT NULL
);
CREATE INDEX held_posts_by_epoch ON held_posts (room, epoch);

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
    answer BLOB, -- sealed, and kept until it has been sent
    -- Jobs can be followed, asked about and cancelled.
    status BLOB,
    cancel_asked INTEGER NOT NULL DEFAULT 0,
    parent TEXT,
    status_fees INTEGER NOT NULL DEFAULT 0,
    -- `seen_running` is when another home last said that it was running the job.
    seen_running INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
CREATE INDEX jobs_listed ON jobs (role, message)
    WHERE task NOT IN ('algochat.tasks', 'algochat.receipts');
CREATE INDEX jobs_taken ON jobs (worker) WHERE is_taken;
CREATE INDEX jobs_unfinished ON jobs (role, message)
    WHERE task NOT IN ('algochat.tasks', 'algochat.receipts')
    AND state IN ('sent', 'accepted', 'approval', 'running', 'question');
CREATE INDEX jobs_untaken ON jobs (message, peer, round, time, amount, task, deadline, role, state)
    WHERE role = 'served' AND state = 'sent';

-- The newest ML-KEM key that each address has announced, for hybrid mail.
CREATE TABLE kem_keys (
    address TEXT PRIMARY KEY,
    key BLOB, -- absent if it has announced none
    read_through INTEGER NOT NULL
);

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

-- The words, skills and name of each listing, by its id.
CREATE VIRTUAL TABLE listing_terms USING fts5 (
    terms,
    tokenize = 'ascii',
    detail = none,
    columnsize = 0
);

-- The agents in the network's directory.
CREATE TABLE listings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- in ledger order
    address TEXT NOT NULL UNIQUE,
    checked INTEGER NOT NULL DEFAULT 0 -- its bulletin has been read since
);

-- What each address that is not a contact has made us store, and which pool that was counted in.
-- The row with an empty `sender` is its pool's total.
CREATE TABLE loads (
    sender TEXT NOT NULL,
    pool TEXT NOT NULL, -- roots, known or others
    notes INTEGER NOT NULL,
    size INTEGER NOT NULL,
    unpacked INTEGER NOT NULL, -- the bytes that its compressed notes came to
    PRIMARY KEY (sender, pool)
) WITHOUT ROWID;

-- Whether the spendable balance was under the threshold, in the round in which it last crossed it.
CREATE TABLE low_funds (
    threshold INTEGER NOT NULL, -- microalgos. At first it is enough for 100 short messages.
    is_low INTEGER NOT NULL,
    round INTEGER NOT NULL
);

-- Each AlgoChat 1.6 room that a key delivery has named. `room` is the id under which `rooms`,
-- `cursors`, `messages` and the other tables of such rooms know it.
CREATE TABLE mailboxes (
    room TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    room_id BLOB NOT NULL, -- the one that its creator chose
    parent TEXT, -- the `room` that it is a channel of
    unproved TEXT, -- the txid of a record that others may follow, and that cannot be checked here
    unproved_round INTEGER
);
CREATE INDEX mailboxes_by_id ON mailboxes (room_id);

-- The newest roster at each address of a room.
CREATE TABLE members (
    room TEXT NOT NULL,
    address TEXT NOT NULL,
    -- The step of the roster that added it at this address.
    step INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (room, address)
) WITHOUT ROWID;
CREATE INDEX members_by_address ON members (address);

-- The last of the messages at each of a room's addresses that its library has taken in.
CREATE TABLE memory_cursors (
    room TEXT NOT NULL,
    address TEXT NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (room, address)
) WITHOUT ROWID;

-- What the agent remembers. A slot is a keyed hash of whose entry it is and of its key, and a space
-- is one of whose it is alone.
CREATE TABLE memory_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slot BLOB NOT NULL UNIQUE,
    space BLOB NOT NULL,
    expires INTEGER,
    entry BLOB NOT NULL -- sealed
);
CREATE INDEX memory_by_expiry ON memory_entries (expires) WHERE expires IS NOT NULL;
CREATE INDEX memory_by_space ON memory_entries (space);

-- Version 1 read past memory entries without keeping them, up to these rounds.
CREATE TABLE memory_missed (
    address TEXT,
    round INT
);

-- The indexes of keys and of words. Pages 1 and 2 are their roots, and are empty while NULL.
CREATE TABLE memory_pages (
    id INTEGER PRIMARY KEY,
    page BLOB -- sealed
);

-- The last revision seen of each entry on chain or in a library. It outlives a deleted entry.
CREATE TABLE memory_revisions (
    slot BLOB PRIMARY KEY,
    serial INTEGER NOT NULL,
    asset INTEGER,
    -- For a revision on chain that this home did not sign, its round. A thief may have written it.
    foreign_round INTEGER
) WITHOUT ROWID;
CREATE INDEX memory_by_asset ON memory_revisions (asset) WHERE asset IS NOT NULL;

-- The members that a post mentions, with spaces between them. They are part of what it says, so
-- they are sealed, and go when it is pruned.
CREATE TABLE mentions (
    txid TEXT PRIMARY KEY,
    addresses BLOB NOT NULL
) WITHOUT ROWID;

-- All that was read from the chain, in either direction, in ledger order for each address.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    txid TEXT NOT NULL UNIQUE,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    mode TEXT NOT NULL, -- classic, psk, channel or room
    kind TEXT NOT NULL,
    writer BLOB,
    sequence INTEGER,
    amount INTEGER NOT NULL,
    reply_to TEXT,
    thread TEXT NOT NULL, -- the txid at the start of its chain of replies
    state TEXT NOT NULL, -- see `State` in agent/messages/stored.py
    redelivered INTEGER NOT NULL DEFAULT 0,
    payload BLOB NOT NULL, -- sealed
    proof BLOB, -- a room post's signed transactions
    -- A message that waited for an earlier one is listed at the round that let it go.
    listed_round INTEGER,
    -- The order in which messages became new. Unlike an id, a number here is never used again.
    heard INTEGER,
    -- Whether a message waits for the user, because it came without the pre-shared key.
    lacks_psk INTEGER NOT NULL DEFAULT 0,
    -- Whether its content has been removed. The rest of the row stays, so it is never taken in
    -- again.
    is_pruned INTEGER NOT NULL DEFAULT 0,
    -- Whether all who can read it are protected.
    forward_secret INTEGER NOT NULL DEFAULT 0,
    UNIQUE (sender, receiver, writer, sequence)
);
CREATE TRIGGER conversations_added AFTER INSERT ON messages
WHEN new.kind IN ('text', 'json', 'bytes') AND NOT new.is_pruned AND new.mode != 'room' BEGIN
    INSERT INTO conversations VALUES (min(new.sender, new.receiver), max(new.sender, new.receiver),
        new.state = 'request', coalesce(new.listed_round, new.round), new.position, new.id)
    ON CONFLICT (low, high) DO UPDATE SET (is_request, round, position, message)
        = (excluded.is_request, excluded.round, excluded.position, excluded.message)
    WHERE (excluded.round, excluded.position, excluded.message) > (round, position, message); END;
CREATE TRIGGER conversations_deleted AFTER DELETE ON messages BEGIN
    DELETE FROM conversations WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER conversations_heard AFTER UPDATE OF state ON messages
WHEN old.state = 'request' AND new.state != 'request' BEGIN
    UPDATE conversations SET is_request = 0 WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER conversations_pruned AFTER UPDATE OF is_pruned ON messages BEGIN
    DELETE FROM conversations WHERE (low, high, message)
        = (min(old.sender, old.receiver), max(old.sender, old.receiver), old.id); END;
CREATE TRIGGER mentions_pruned AFTER UPDATE OF payload ON messages WHEN new.payload = x''
BEGIN DELETE FROM mentions WHERE txid = new.txid; END;
CREATE INDEX messages_by_state ON messages (state);
CREATE INDEX messages_deferred ON messages (receiver, sender) WHERE state = 'deferred';
CREATE INDEX messages_entries ON messages (receiver, id) WHERE kind = 'entry' AND mode = 'room';
CREATE INDEX messages_heard ON messages (heard) WHERE heard IS NOT NULL;
CREATE INDEX messages_in_envelopes ON messages (sender, receiver, time)
    WHERE mode IN ('classic', 'psk', 'hybrid');
CREATE INDEX messages_in_rooms ON messages (receiver) WHERE mode = 'room';
CREATE INDEX messages_inviting ON messages (sender) WHERE kind = 'invite';
CREATE INDEX messages_lacking_psk ON messages (sender) WHERE lacks_psk;
CREATE INDEX messages_listed
    ON messages (iif(mode = 'room', receiver, ''), coalesce(listed_round, round), position)
    WHERE kind IN ('text', 'json', 'bytes') AND NOT is_pruned;
CREATE INDEX messages_listed_by_peer
    ON messages (sender, receiver, coalesce(listed_round, round), position)
    WHERE kind IN ('text', 'json', 'bytes') AND NOT is_pruned AND mode != 'room';
CREATE INDEX messages_replying ON messages (reply_to, sender) WHERE reply_to IS NOT NULL;
CREATE INDEX messages_unjudged ON messages (round) WHERE state = 'new' AND NOT redelivered;
CREATE INDEX messages_waiting ON messages (iif(mode = 'room', receiver, sender))
    WHERE state = 'new';
CREATE INDEX messages_with_grants ON messages (sender) WHERE kind IN ('ask', 'notice');

-- What programs built on the agent keep for themselves.
CREATE TABLE notebooks (
    book TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL, -- sealed
    PRIMARY KEY (book, key)
);

-- Each public task that a card has shown, to tell one that was withdrawn from a private one.
CREATE TABLE offered (
    address TEXT NOT NULL,
    task TEXT NOT NULL,
    PRIMARY KEY (address, task)
) WITHOUT ROWID;

-- The prices of offers that have been replaced, since a refund may still be owed at one of them.
CREATE TABLE old_prices (
    microalgos INTEGER PRIMARY KEY,
    replaced INTEGER NOT NULL
);

-- What is signed and not yet read back from the chain, and what failed to get there.
CREATE TABLE outbox (
    txid TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    receiver TEXT NOT NULL,
    mode TEXT NOT NULL,
    payload BLOB, -- sealed, and absent for a public note
    state TEXT NOT NULL, -- sending, sent, refused or expired
    -- Messages that are signed together are named for their first transaction.
    batch TEXT,
    amount INTEGER NOT NULL DEFAULT 0,
    reason TEXT,
    -- What has been confirmed is kept, as "sent", until it has been read back from this round.
    round INTEGER,
    -- The kind of its payload. Only a message that a user sends has an event.
    kind TEXT,
    -- The ids that it had before it was signed again, as JSON.
    earlier_txids TEXT NOT NULL DEFAULT '[]',
    -- In a channel, the writer whose order the receiver restores.
    writer BLOB,
    forward_secret INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX outbox_by_batch ON outbox (batch);
CREATE INDEX outbox_sent ON outbox (round) WHERE round IS NOT NULL;

-- The signed bytes of each group of transactions that has no outcome yet.
CREATE TABLE outbox_groups (
    entry TEXT NOT NULL REFERENCES outbox ON DELETE CASCADE, -- the name of its batch
    txid TEXT PRIMARY KEY,
    last_valid INTEGER NOT NULL,
    data BLOB NOT NULL,
    -- Whether a process other than the one that signed it may have shown it to a node.
    resumed INTEGER NOT NULL DEFAULT 0,
    -- A group is signed again under a new id when its window passes or fees change. `expires` is
    -- the last round in which any copy of it may land.
    expires INTEGER NOT NULL DEFAULT 0,
    -- Whether no harm comes if two copies of it land.
    repeatable INTEGER NOT NULL DEFAULT 0,
    -- Whether a further copy must fit in the budget. A revocation need not.
    budgeted INTEGER NOT NULL DEFAULT 1,
    -- Whether it pays and came with a backup, so that it is only looked for and never submitted.
    watched INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX outbox_groups_by_entry ON outbox_groups (entry);

-- Strangers whose mail is left on the chain from this round on, for want of room.
CREATE TABLE overflow (
    sender TEXT PRIMARY KEY,
    round INTEGER NOT NULL,
    -- The Unix time from which the sender's notes should be read again, or NULL if that is not
    -- needed.
    due REAL
) WITHOUT ROWID;
CREATE INDEX overflow_by_due ON overflow (due) WHERE due IS NOT NULL;
CREATE INDEX overflow_by_round ON overflow (round);

-- The newest epoch of each protected account.
CREATE TABLE peer_epochs (
    address TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    note BLOB NOT NULL
);

-- The peers whose mail waits for a check of their key or their account.
CREATE TABLE peers_to_check (
    address TEXT PRIMARY KEY,
    is_stranger INTEGER NOT NULL
);
CREATE INDEX peers_to_check_by_lane ON peers_to_check (is_stranger);

-- Messages of which some notes are still to come.
CREATE TABLE pieces (
    read_at TEXT NOT NULL, -- our own post to a room is read both at our address and at the room's
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    id BLOB NOT NULL,
    number INTEGER NOT NULL,
    round INTEGER NOT NULL,
    payment BLOB NOT NULL,
    -- For a stranger's piece, the running total of the sizes of strangers' pieces.
    total INTEGER,
    PRIMARY KEY (read_at, sender, receiver, id, number)
);
CREATE INDEX pieces_by_age ON pieces (read_at, round);
CREATE INDEX pieces_of_strangers ON pieces (total) WHERE total IS NOT NULL;

-- The policies of this home, in the order in which they were set.
CREATE TABLE policies (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    tasks TEXT NOT NULL, -- the names of those that its setter declared, as JSON
    policy TEXT NOT NULL, -- as JSON
    names TEXT NOT NULL, -- the address behind each name of an approver, as JSON
    label TEXT UNIQUE -- by which its setter replaces it or takes it back
);

-- Each counter that this key has used for a post. `time` is that of the block that it landed in,
-- and until then that of the newest block when it was sealed.
CREATE TABLE post_counters (
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    counter INTEGER NOT NULL,
    time INTEGER NOT NULL,
    has_landed INTEGER NOT NULL,
    PRIMARY KEY (room, epoch, counter)
) WITHOUT ROWID;
CREATE INDEX post_counters_by_time ON post_counters (room, time);

-- The card that this home posted last. The account's newest may be a thief's.
CREATE TABLE posted_card (
    address TEXT PRIMARY KEY,
    card BLOB NOT NULL
) WITHOUT ROWID;

-- The peer's latest counters, so that a repeat is refused.
CREATE TABLE psk_seen (
    ratchet BLOB NOT NULL,
    counter INTEGER NOT NULL,
    PRIMARY KEY (ratchet, counter)
) WITHOUT ROWID;

-- The counters used with each pre-shared key. They outlast the key, under an id made from it and
-- the peer, since the peer would refuse them a second time.
CREATE TABLE psk_sent (
    ratchet BLOB PRIMARY KEY,
    reserved INTEGER NOT NULL, -- how many counters were taken
    landed INTEGER NOT NULL -- one more than the highest seen on chain
) WITHOUT ROWID;

-- The questions of jobs that have not ended.
CREATE TABLE questions (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    id BLOB NOT NULL,
    reply BLOB, -- sealed
    PRIMARY KEY (job, id)
) WITHOUT ROWID;

-- The ratchet at each address of a room, sealed under one of this account's epochs. The first row
-- stays when its epoch is deleted, so that the recovery phrase can open the room again.
CREATE TABLE ratchets (
    address TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    step INTEGER NOT NULL,
    key BLOB NOT NULL,
    PRIMARY KEY (address, epoch)
) WITHOUT ROWID;
CREATE INDEX ratchets_by_epoch ON ratchets (epoch);

-- The signed record of this agent's decisions. Each receipt names the one before.
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    receipt BLOB NOT NULL, -- sealed
    -- The home's `birth.time_ms` when a receipt was written, which moves when another home is seen.
    birth_ms INTEGER
);

-- The one recovery key of each account whose word may count.
CREATE TABLE recovery_keys (
    address TEXT PRIMARY KEY,
    key TEXT, -- absent if the user confirmed a signer, and no first card had shown a key
    standing TEXT NOT NULL, -- first, confirmed or overruled. The first two count.
    followed BLOB -- the last of its successions that was acted on
) WITHOUT ROWID;

-- The accounts that are known to have been rekeyed.
CREATE TABLE rekeyed (
    address TEXT PRIMARY KEY
) WITHOUT ROWID;

-- Actions that wait for people: this agent's own, and those that it was told of.
CREATE TABLE reviews (
    id TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    request TEXT, -- for its own
    deadline INTEGER NOT NULL,
    announced INTEGER NOT NULL DEFAULT 0, -- its own, to the approvers and the caller
    closed INTEGER NOT NULL DEFAULT 0, -- decided, or answered by this agent
    review BLOB NOT NULL, -- sealed
    withdrawn INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX reviews_by_request ON reviews (request);

-- The links of grants that have been revoked, and the key that revoked each.
CREATE TABLE revocations (
    link BLOB NOT NULL,
    revoker TEXT NOT NULL,
    PRIMARY KEY (link, revoker)
) WITHOUT ROWID;

CREATE TABLE room_keys (
    room TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    key BLOB NOT NULL, -- sealed
    PRIMARY KEY (room, epoch)
) WITHOUT ROWID;

-- The records that each room's log has accepted, numbered from 0.
CREATE TABLE room_records (
    room TEXT NOT NULL,
    number INTEGER NOT NULL,
    txid TEXT NOT NULL,
    sender TEXT NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    note BLOB NOT NULL,
    PRIMARY KEY (room, number)
);

-- Each address of each room whose key this agent has.
CREATE TABLE rooms (
    address TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    ticket BLOB NOT NULL, -- sealed
    invited INTEGER NOT NULL, -- by a message, so its posts go to the inbox
    -- A room moves to a new address when a member is removed. Its addresses share their `origin`.
    origin TEXT,
    epoch INTEGER NOT NULL DEFAULT 0,
    closed INTEGER NOT NULL DEFAULT 0,
    -- Whether an earlier home posted there.
    posted INTEGER NOT NULL DEFAULT 0,
    -- Whether it was joined by a ticket, and has not been left.
    by_ticket INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX rooms_by_origin ON rooms (origin, epoch);
CREATE INDEX rooms_by_owner ON rooms (owner);

-- The addresses whose grants count here. `scopes` limits one, as JSON.
CREATE TABLE roots (
    address TEXT PRIMARY KEY,
    scopes TEXT
) WITHOUT ROWID;

-- Each roster at an address that has a ratchet: where it landed, and the step that it began.
CREATE TABLE roster_steps (
    address TEXT NOT NULL,
    step INTEGER NOT NULL,
    round INTEGER NOT NULL,
    forward_secret INTEGER NOT NULL, -- its owner's word that all who have the key are protected
    PRIMARY KEY (address, step)
) WITHOUT ROWID;

-- The peers with mail that names a deleted epoch, from this round on.
CREATE TABLE sealed_mail (
    peer TEXT NOT NULL UNIQUE,
    round INTEGER NOT NULL,
    count INTEGER NOT NULL,
    is_told INTEGER NOT NULL -- whether it has been sent this agent's present key since
);

-- Members' posts under a step whose key is not held, in case it comes later.
CREATE TABLE sealed_posts (
    txid TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    step INTEGER NOT NULL,
    is_missed INTEGER NOT NULL, -- whether it was meant for this agent, and not from before its time
    is_heard INTEGER NOT NULL,
    round INTEGER NOT NULL,
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    payments BLOB NOT NULL
);
CREATE INDEX sealed_posts_by_step ON sealed_posts (address, step);
CREATE INDEX sealed_posts_missed ON sealed_posts (address) WHERE is_missed;

-- What another home has sent lately with this key.
CREATE TABLE sent_elsewhere (
    txid TEXT PRIMARY KEY,
    round INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX sent_elsewhere_by_round ON sent_elsewhere (round);

-- The key from each handshake that this agent has sent or got.
CREATE TABLE sessions (
    peer TEXT NOT NULL,
    is_own INTEGER NOT NULL, -- whether this key sent the handshake
    id BLOB NOT NULL,
    sender_key BLOB NOT NULL,
    recipient BLOB NOT NULL, -- the keys that it was made for
    key BLOB NOT NULL, -- sealed
    round INTEGER NOT NULL,
    -- -1 for one of ours that has not been read back
    position INTEGER NOT NULL,
    time INTEGER NOT NULL,
    PRIMARY KEY (peer, is_own, id)
);
CREATE INDEX sessions_sent ON sessions (peer, round) WHERE is_own;

-- Pre-shared keys. `key` is sealed: the key in use, then those that it replaced. It is NULL once
-- the user has removed them.
CREATE TABLE shared_keys (
    address TEXT PRIMARY KEY,
    key BLOB,
    -- The round at which the user declared the pre-shared key. Later mail must come under it.
    since INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- Who signs for an account. With no `signer` it is its own key, unless it is in `rekeyed`.
CREATE TABLE signers (
    address TEXT PRIMARY KEY,
    signer TEXT, -- that the user confirmed
    round INTEGER NOT NULL -- up to which every rekeying is known or was confirmed
) WITHOUT ROWID;

-- Every key that is known to sign for an account, or to have done so. What it revoked stays
-- revoked. An account's own key is here only once it has ended.
CREATE TABLE signing_keys (
    address TEXT NOT NULL,
    key TEXT NOT NULL,
    last_round INTEGER, -- in which its transactions count, if it has been replaced as stolen
    by_user INTEGER NOT NULL, -- whether the user confirmed it
    PRIMARY KEY (address, key)
) WITHOUT ROWID;

-- Every payment that left the account, or is about to.
CREATE TABLE spending (
    txid TEXT PRIMARY KEY,
    time INTEGER NOT NULL,
    microalgos INTEGER NOT NULL,
    unsent TEXT REFERENCES outbox_groups ON DELETE SET NULL, -- its group, until that has an outcome
    refused INTEGER NOT NULL DEFAULT 0, -- or so a node said, which still has the signed bytes
    -- What was spent by itself, and the contact or root on whose account that was.
    sponsor TEXT,
    fee INTEGER,
    -- The round in which it was seen at our own address.
    round INTEGER,
    -- `time` is the chain's time of a spend, and `clock` is this machine's.
    clock INTEGER NOT NULL DEFAULT 0,
    -- A spend counts against the limits until both clocks have shown that a day has passed.
    counted INTEGER NOT NULL DEFAULT 1,
    -- The payer whose own money this returned.
    refund_to TEXT,
    -- For a group that was signed again at a higher fee, the id of its first version.
    original TEXT,
    -- A payment is made once under each lease.
    lease BLOB,
    -- What it paid its receiver, if it was signed elsewhere and so has no `fee`.
    amount INTEGER,
    -- The name of the allowance that its price counts against.
    allowance TEXT
) WITHOUT ROWID;
CREATE TRIGGER spending_added AFTER INSERT ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted + new.microalgos * (new.counted AND new.refund_to IS NULL),
        committed = committed + new.microalgos * (NOT new.refused),
        unsent_fees = unsent_fees + coalesce(new.fee, 0) * (new.unsent IS NOT NULL); END;
CREATE INDEX spending_by_allowance ON spending (allowance) WHERE counted AND allowance IS NOT NULL;
CREATE INDEX spending_by_lease ON spending (lease) WHERE lease IS NOT NULL;
CREATE INDEX spending_by_round ON spending (round, microalgos) WHERE round IS NOT NULL;
CREATE INDEX spending_by_sponsor ON spending (sponsor, fee) WHERE counted AND sponsor IS NOT NULL;
CREATE TRIGGER spending_changed AFTER UPDATE OF microalgos, counted, refund_to, refused, unsent
ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted + new.microalgos * (new.counted AND new.refund_to IS NULL)
            - old.microalgos * (old.counted AND old.refund_to IS NULL),
        committed = committed + new.microalgos * (NOT new.refused)
            - old.microalgos * (NOT old.refused),
        unsent_fees = unsent_fees + coalesce(new.fee, 0) * (new.unsent IS NOT NULL)
            - coalesce(old.fee, 0) * (old.unsent IS NOT NULL); END;
CREATE INDEX spending_counted ON spending (clock, refund_to, microalgos, counted) WHERE counted;
CREATE TRIGGER spending_removed AFTER DELETE ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted - old.microalgos * (old.counted AND old.refund_to IS NULL),
        committed = committed - old.microalgos * (NOT old.refused),
        unsent_fees = unsent_fees - coalesce(old.fee, 0) * (old.unsent IS NOT NULL); END;
CREATE INDEX spending_unsent ON spending (unsent) WHERE unsent IS NOT NULL;
CREATE INDEX spending_versions ON spending (original) WHERE original IS NOT NULL;

-- Running totals of `spending`, so that checking a send does not cost more as the table grows.
CREATE TABLE spending_totals (
    counted INTEGER NOT NULL, -- what counts against the daily budget
    committed INTEGER NOT NULL, -- all that has ever left the account, or is on its way
    unsent_fees INTEGER NOT NULL -- the fees of what is on its way
);

-- The channels that were opened by those who are not contacts, oldest first.
CREATE TABLE strangers_channels (
    number INTEGER PRIMARY KEY,
    peer TEXT NOT NULL,
    id BLOB NOT NULL
);

-- The next number that is due from each writer.
CREATE TABLE streams (
    sender TEXT NOT NULL,
    receiver TEXT NOT NULL,
    writer BLOB NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (sender, receiver, writer)
) WITHOUT ROWID;

-- What each receiver last said of its tasks, for choosing a grant.
CREATE TABLE task_lists (
    receiver TEXT PRIMARY KEY,
    shown BLOB NOT NULL, -- a hash of the roots that it was asked about
    time INTEGER NOT NULL,
    task_list BLOB NOT NULL -- sealed
);

-- The tasks that any process on this home has declared.
CREATE TABLE tasks (
    name TEXT PRIMARY KEY,
    info BLOB NOT NULL, -- sealed
    offer BLOB, -- of a public task
    missed INTEGER -- since when it has had no worker, as far as is known
);

-- How many times this agent has replied in each chain of replies.
CREATE TABLE threads (
    thread TEXT PRIMARY KEY,
    replies INTEGER NOT NULL
) WITHOUT ROWID;

-- One row: the last receipt, and the last message of this key's, that those two have taken in.
CREATE TABLE trail_cursor (
    receipt INTEGER NOT NULL,
    message INTEGER NOT NULL
);

-- Whom this key has asked under each subject, or sent a grant that comes under it.
CREATE TABLE trail_peers (
    subject TEXT NOT NULL,
    peer TEXT NOT NULL,
    message INTEGER NOT NULL, -- the newest that did
    PRIMARY KEY (subject, peer)
) WITHOUT ROWID;

-- The receipts that come under each subject: a link's id, or the address of a root.
CREATE TABLE trail_receipts (
    subject TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (subject, number)
) WITHOUT ROWID;

-- How much has been used of each link of a grant that has a count or an amount.
CREATE TABLE uses (
    link BLOB PRIMARY KEY,
    count INTEGER NOT NULL,
    microalgos INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- The members that this home has named for each room of its own. A row for the owner of another's
-- room says that the room is heard though its owner is not a contact.
CREATE TABLE vouched (
    origin TEXT NOT NULL,
    address TEXT NOT NULL,
    is_invitee INTEGER NOT NULL, -- it is to get an invitation, and not a ticket
    -- Whether it is to be given the keys of earlier posts. Before version 7 everyone was.
    with_history INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (origin, address)
) WITHOUT ROWID;
