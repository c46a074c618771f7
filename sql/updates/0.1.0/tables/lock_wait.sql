-- The log keeps how long a statement waited for its locks.
ALTER TABLE schemaevo._change ADD COLUMN lock_wait interval;
