-- The record: tables, the log of changes, and lineages.
--
-- Nothing here holds an OID or a column number, since a dump changes both.

-- Each live table that the record mentions. The id stays across renames, and
-- the row goes when the table is really dropped.
CREATE TABLE schemaevo._table (
    id bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL CONSTRAINT _table_name UNIQUE,
    joined_extension boolean NOT NULL DEFAULT false,  -- or its schema, by a user, so still governed
    -- In a swap the id stays with the name; see sql/functions/record/swaps.sql.
    former_name text,  -- that a swap has taken from this table
    held_since bigint  -- an id from before this table had any, if it got this one in a swap
);

-- Every governed statement writes here, so it has one index and no trigger.
--
-- A connection that has loaded an older library goes on writing here after an update, so
-- whatever is new goes into "detail". Its member "session" has the login and the application.
CREATE TABLE schemaevo._change (
    id bigint PRIMARY KEY DEFAULT schemaevo._next_id(),
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
    table_id bigint,
    proposal_id bigint,
    role_name text NOT NULL,
    table_name text NOT NULL,
    column_name text,
    change_class text NOT NULL,
    action text NOT NULL,
    outcome text NOT NULL,
    statement text NOT NULL,
    detail jsonb NOT NULL
);

-- Rows appear with a table's first key change. Until then it is in lineage 1.
CREATE TABLE schemaevo._lineage (
    table_id bigint,
    lineage integer,
    key_columns text[] NOT NULL,
    started_at timestamptz,
    ended_at timestamptz,
    change_id bigint,
    table_name text NOT NULL,  -- for when the table has gone
    PRIMARY KEY (table_id, lineage)
);
