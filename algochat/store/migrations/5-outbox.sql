-- A group is signed again under a new id when its window passes or fees change. `expires` is the
-- last round in which any copy of it may land.
ALTER TABLE outbox_groups ADD COLUMN expires INTEGER NOT NULL DEFAULT 0;
-- Whether no harm comes if two copies of it land.
ALTER TABLE outbox_groups ADD COLUMN repeatable INTEGER NOT NULL DEFAULT 0;
-- Whether a further copy must fit in the budget. A revocation need not.
ALTER TABLE outbox_groups ADD COLUMN budgeted INTEGER NOT NULL DEFAULT 1;
UPDATE outbox_groups SET expires = last_valid, repeatable = entry != txid;

-- In a channel, the writer whose order the receiver restores.
ALTER TABLE outbox ADD COLUMN writer BLOB;

-- What has not landed is never looked up by round.
DROP INDEX spending_by_round;
CREATE INDEX spending_by_round ON spending (round, microalgos) WHERE round IS NOT NULL;

-- Running totals of `spending`, so that checking a send does not cost more as the table grows.
CREATE TABLE spending_totals (
    counted INTEGER NOT NULL, -- what counts against the daily budget
    committed INTEGER NOT NULL, -- all that has ever left the account, or is on its way
    unsent_fees INTEGER NOT NULL -- the fees of what is on its way
);
INSERT INTO spending_totals SELECT
    total(microalgos * (counted AND refund_to IS NULL)), total(microalgos * (NOT refused)),
    total(iif(unsent IS NULL, 0, fee))
    FROM spending;
CREATE TRIGGER spending_added AFTER INSERT ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted + new.microalgos * (new.counted AND new.refund_to IS NULL),
        committed = committed + new.microalgos * (NOT new.refused),
        unsent_fees = unsent_fees + coalesce(new.fee, 0) * (new.unsent IS NOT NULL); END;
CREATE TRIGGER spending_changed AFTER UPDATE OF microalgos, counted, refund_to, refused, unsent
ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted + new.microalgos * (new.counted AND new.refund_to IS NULL)
            - old.microalgos * (old.counted AND old.refund_to IS NULL),
        committed = committed + new.microalgos * (NOT new.refused)
            - old.microalgos * (NOT old.refused),
        unsent_fees = unsent_fees + coalesce(new.fee, 0) * (new.unsent IS NOT NULL)
            - coalesce(old.fee, 0) * (old.unsent IS NOT NULL); END;
CREATE TRIGGER spending_removed AFTER DELETE ON spending BEGIN
    UPDATE spending_totals SET
        counted = counted - old.microalgos * (old.counted AND old.refund_to IS NULL),
        committed = committed - old.microalgos * (NOT old.refused),
        unsent_fees = unsent_fees - coalesce(old.fee, 0) * (old.unsent IS NOT NULL); END;
