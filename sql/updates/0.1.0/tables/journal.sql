-- One row for each transaction that logged a change; see src/undo/journal.c.
CREATE TABLE schemaevo._journal (
    id bigint PRIMARY KEY,  -- of its first change
    transaction_id xid8 NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    change_ids bigint[] NOT NULL,
    statements json,  -- see sql/functions/undo/statements.sql; null once the log has been pruned
    left_objects json  -- see sql/functions/undo/left.sql; null if they could not be read
);
