-- `time` is the chain's time of a spend, and `clock` is this machine's.
ALTER TABLE spending ADD COLUMN clock INTEGER NOT NULL DEFAULT 0;
UPDATE spending SET clock = time;
-- A spend counts against the limits until both clocks have shown that a day has passed.
ALTER TABLE spending ADD COLUMN counted INTEGER NOT NULL DEFAULT 1;
-- The payer whose own money this returned.
ALTER TABLE spending ADD COLUMN refund_to TEXT;
-- For a group that was signed again at a higher fee, the id of its first version.
ALTER TABLE spending ADD COLUMN original TEXT;
-- A payment is made once under each lease.
ALTER TABLE spending ADD COLUMN lease BLOB;
CREATE INDEX spending_by_lease ON spending (lease) WHERE lease IS NOT NULL;
DROP INDEX spending_by_time;
DROP INDEX spending_by_sponsor;
CREATE INDEX spending_counted ON spending (clock, refund_to, microalgos, counted) WHERE counted;
CREATE INDEX spending_by_sponsor ON spending (sponsor, fee) WHERE counted AND sponsor IS NOT NULL;
CREATE INDEX spending_by_round ON spending (round, microalgos);
CREATE INDEX spending_versions ON spending (original) WHERE original IS NOT NULL;
