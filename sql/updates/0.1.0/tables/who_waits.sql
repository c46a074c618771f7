-- This sorts after who_decides.sql, which adds the columns before these.

-- A proposal knows where its subscription was held.
ALTER TABLE schemaevo._proposal ADD COLUMN stream text, ADD COLUMN stream_lsn pg_lsn;

-- The changes that one source's message has made to a table that another source feeds too.
-- That source's own message for such a change is passed over, and uses up the row.
CREATE TABLE schemaevo._made_for (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    source text NOT NULL,
    gist jsonb NOT NULL,  -- what the two messages have in common
    table_id bigint NOT NULL,
    table_name text NOT NULL,  -- before the change
    waited_in text,  -- the transaction of that source's that its subscriptions were waiting in
    made_in xid8 NOT NULL DEFAULT pg_current_xact_id()
);
