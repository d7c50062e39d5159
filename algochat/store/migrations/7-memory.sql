-- For a revision on chain that this home did not sign, its round. A thief may have written it.
ALTER TABLE memory_revisions ADD COLUMN foreign_round INTEGER;
