-- The name of the allowance that its price counts against.
ALTER TABLE spending ADD COLUMN allowance TEXT;
CREATE INDEX spending_by_allowance ON spending (allowance) WHERE counted AND allowance IS NOT NULL;
