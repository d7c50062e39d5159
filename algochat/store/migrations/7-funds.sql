-- Whether the spendable balance was under the threshold, in the round in which it last crossed it.
CREATE TABLE low_funds (
    threshold INTEGER NOT NULL, -- microalgos. At first it is enough for 100 short messages.
    is_low INTEGER NOT NULL,
    round INTEGER NOT NULL
);
INSERT INTO low_funds VALUES (100000, 0, 0);

-- What it paid its receiver, if it was signed elsewhere and so has no `fee`.
ALTER TABLE spending ADD COLUMN amount INTEGER;
