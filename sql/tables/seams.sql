-- Seams, and the backfills that close them.

-- Every added column writes here, so it has one index, which serves the DDL
-- that must find a table's seams.
CREATE TABLE schemaevo._seam (
    table_id bigint,
    id bigint,
    change_id bigint,
    opened_at timestamptz NOT NULL,
    -- Transaction ids repeat after a restore, hence the time as well.
    transaction_id xid8 NOT NULL,
    transaction_start timestamptz NOT NULL,
    old_rows bigint NOT NULL,
    rows_filled bigint NOT NULL,
    cause text NOT NULL,  -- add_column, change_key, narrow_type or replication
    column_name text,  -- its present name; null for the whole table
    opened_as text,
    opened_type text,
    status text NOT NULL,  -- open, closed or waived
    holds text NOT NULL,  -- see SeamHolds in src/seams/stored.h
    stand_in text,
    -- With a sequence-fed key, the last value that an old row has.
    key_column text,
    key_bound bigint,
    key_descends boolean,
    values_id bigint,  -- what a narrowing kept
    hidden_by bigint,  -- the kept id of the column, while it is retired or archived
    closed_at timestamptz,
    closed_by text,
    reason text,
    PRIMARY KEY (table_id, id)
);

-- What tells a seam's old rows by their headers: see src/seams/mark.c. Neither this
-- table nor the next is dumped, since reloaded rows have other headers.
CREATE TABLE schemaevo._seam_mark (
    seam_id bigint PRIMARY KEY,
    mark text NOT NULL
);

-- The transactions whose writes to a seam's table were not the application's.
CREATE TABLE schemaevo._seam_writer (
    seam_id bigint,
    xid bigint,  -- with its epoch
    filled boolean NOT NULL,  -- or else it left the seam's column alone
    PRIMARY KEY (seam_id, xid)
);

-- Dropped columns, as sources to suggest. A row outlives a purge, so that a
-- seam reports its source as gone and does not turn to the next best.
CREATE TABLE schemaevo._seam_source (
    table_id bigint,
    change_id bigint,
    transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
    transaction_start timestamptz NOT NULL DEFAULT transaction_timestamp(),
    column_name text NOT NULL,
    column_type text,
    kept_id bigint,
    restored_as text,  -- its present name, if it is live again
    PRIMARY KEY (table_id, change_id)
);

-- An unfinished backfill. Each batch commits with its row here.
CREATE TABLE schemaevo._backfill (
    seam_id bigint PRIMARY KEY,
    expression text,  -- null for the suggested source
    predicate text,
    author text NOT NULL,
    settings jsonb NOT NULL,
    -- See Position in src/seams/backfill.h.
    pass integer NOT NULL,
    leaf text,
    walk text,
    reached jsonb,
    goal jsonb,
    rows_seen bigint NOT NULL,
    rows_total bigint NOT NULL,
    time_left interval,
    bindings jsonb  -- see src/seams/bindings.c; null if 0.1.0 began it
);
