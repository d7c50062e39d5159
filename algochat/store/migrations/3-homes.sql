-- Another home of this key may have been at work up to this round, so what came by then is in doubt.
CREATE TABLE doubt (round INTEGER NOT NULL);
INSERT INTO doubt SELECT coalesce(
    min((SELECT round FROM birth), (SELECT max(round) FROM cursors)), 0);

-- The last round at which a read of each address reached the end of the chain.
CREATE TABLE caught_up (address TEXT PRIMARY KEY, round INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO caught_up SELECT address, round FROM cursors;

-- What another home has sent lately with this key.
CREATE TABLE sent_elsewhere (txid TEXT PRIMARY KEY, round INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX sent_elsewhere_by_round ON sent_elsewhere (round);

CREATE INDEX messages_unjudged ON messages (round)
    WHERE state IN ('new', 'asked') AND NOT redelivered;
CREATE INDEX messages_replying ON messages (reply_to, sender) WHERE reply_to IS NOT NULL;
