-- The home that wrote the backup which this one was restored from may have gone on after this
-- round.
ALTER TABLE doubt ADD COLUMN backed_up INTEGER NOT NULL DEFAULT 0;
-- Where this home first caught up with the chain after that restore, if there was one.
ALTER TABLE doubt ADD COLUMN restored INTEGER;
-- Whether it pays and came with a backup, so that it is only looked for and never submitted.
ALTER TABLE outbox_groups ADD COLUMN watched INTEGER NOT NULL DEFAULT 0;
