-- For a source that sends no messages, its row in _plain_source.
ALTER TABLE schemaevo._subscription ADD COLUMN plain_id bigint;

-- A source that sends no messages, as catch_up() last saw it. The OIDs in this table
-- and the next two are the source's, and count only while it is the same database.
CREATE TABLE schemaevo._plain_source (
    id bigint PRIMARY KEY,
    database text NOT NULL,
    labels jsonb NOT NULL DEFAULT '{}',  -- by OID, what each enum label is called here
    lsn pg_lsn NOT NULL,
    checked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    failure text  -- why the last call could not read all that it needed
);

-- Each of its tables, as far as the target has followed it.
CREATE TABLE schemaevo._plain_table (
    plain_id bigint,
    source_oid bigint,
    definition jsonb NOT NULL,
    PRIMARY KEY (plain_id, source_oid)
);

-- The steps that the target has yet to take; see catch_up_steps.sql.
CREATE TABLE schemaevo._plain_step (
    plain_id bigint,
    signature text COLLATE "C",
    message_id uuid NOT NULL DEFAULT gen_random_uuid(),
    source_oid bigint NOT NULL,
    step jsonb NOT NULL,
    lsn pg_lsn NOT NULL,  -- read with the catalog that first showed the difference
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_due boolean NOT NULL DEFAULT false,  -- no row in the stream needs it put off
    doubts jsonb NOT NULL DEFAULT '{}',
    failure jsonb,  -- of the last attempt: code, error and hint
    PRIMARY KEY (plain_id, signature)
);
