-- Kept data: retired columns, archived tables and columns, and altered values.

CREATE TABLE schemaevo._kept (
    id bigint PRIMARY KEY,
    kind text NOT NULL,  -- column, table or values
    change_id bigint,
    table_id bigint NOT NULL,
    table_name text NOT NULL,  -- as named when it was kept
    column_name text,  -- likewise
    owner_name text NOT NULL,  -- likewise
    -- A retired column's present name in its table. Null once its values are
    -- in _kept_value, and for the other kinds.
    retired_as text,
    -- For values, the present name of the column that they came from.
    live_column text,
    -- The present names of the columns of the values' keys: the primary key
    -- if is_keyed, and otherwise all the other columns.
    key_columns text[],  -- null where one has since been dropped
    key_names text[],  -- their names when the values were kept
    key_types text[],
    is_keyed boolean,
    is_reshaped boolean NOT NULL DEFAULT false,  -- kept as their type lost an attribute
    old_type text,
    old_layout text,  -- see _layout_of
    old_labels text[],  -- of an enum, once its values are in _kept_value
    old_collation text,  -- for values
    new_type text,
    relations jsonb,  -- for a table, where each of its partitions went
    -- The steps that restore its definition; see sql/functions/kept/recipes.sql.
    recipe jsonb NOT NULL DEFAULT '{"version": 2, "steps": []}',
    within bigint,  -- the archived table that a retired column went along with
    value_bytes bigint,  -- not read; a dump of 0.1.0 has it
    evicted_after bigint,  -- an id drawn when a retired column's values were copied
    was_restored boolean NOT NULL DEFAULT false,  -- all but values that found no row
    kept_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    origin jsonb,  -- of the values in _kept_value; see src/kept/origin.c
    -- For values: the "settings" of the conversion, whether it "is_plain", that is
    -- just a cast, or "is_restore", and its "sql" if a restore can repeat it. Null
    -- from 0.1.0.
    conversion jsonb,
    -- For a column in the vault: the [id, subscript] of each entry whose key_columns
    -- had it, with 0 for live_column.
    used_by jsonb,
    altered_count bigint,  -- of values that differ in more than how a number is written
    -- For a table that a swap had replaced, the name that it was dropped by. The
    -- recipe has that, and table_name is the one that it had before.
    dropped_as text,
    owner_id schemaevo._role,  -- null if only the name is known; see the view _kept_owner
    renamed_owners jsonb  -- what _renamed_owners() gave when the entry was last dumped
);
CREATE INDEX _kept_table ON schemaevo._kept (table_id);

-- The values of archived columns, and those that conversions altered. Only
-- src/kept/chunk.c writes here.
CREATE TABLE schemaevo._kept_value (
    kept_id bigint,
    ordinal bigint,  -- of the row's last value
    -- One value as 0.1.0 stored it, with what a conversion made of it.
    row_key text[] NOT NULL,
    old_value text,
    new_value text,
    -- Or else many. A large value has its text above, and no count.
    value_count integer,
    chunk bytea,
    PRIMARY KEY (kept_id, ordinal)
);

-- Statistics would hold copies of values that have been erased.
ALTER TABLE schemaevo._kept_value
    ALTER row_key SET STATISTICS 0, ALTER old_value SET STATISTICS 0, ALTER new_value SET STATISTICS 0,
    ALTER chunk SET STATISTICS 0;

-- The other method takes longer than all the rest of a copy.
DO $$
BEGIN
    IF 'lz4' = ANY (SELECT unnest(enumvals) FROM pg_catalog.pg_settings WHERE name = 'default_toast_compression') THEN
        ALTER TABLE schemaevo._kept_value ALTER chunk SET COMPRESSION lz4;
    END IF;
END
$$;

-- The copies of archived columns that were put off until after the drop, one for each
-- entry and table; see src/kept/deferred.c. A dump has their values instead.
CREATE TABLE schemaevo._deferred_copy (
    relid oid,
    id bigint,
    kept_id bigint NOT NULL,
    file oid NOT NULL,  -- its relfilenode at the drop
    fence_index oid NOT NULL,
    next_block bigint NOT NULL,
    end_block bigint NOT NULL,  -- the table's length at the drop
    entry_blocks bigint NOT NULL,  -- the sum of those, for the entry
    rows_read bigint NOT NULL,
    last_ordinal bigint NOT NULL,
    -- These two are null once it is done. The row stays until the table's fence is removed.
    uses oid[],  -- the objects that must not be dropped before that
    layout bytea,  -- see src/kept/deferred_layout.c
    PRIMARY KEY (relid, id)
);

-- The rows that have been written since; see src/kept/deferred_rows.c.
CREATE TABLE schemaevo._deferred_row (
    copy_id bigint,
    address tid,
    inserter bigint,
    is_saved boolean,
    fields bytea,
    PRIMARY KEY (copy_id, address, inserter, is_saved)
);

ALTER TABLE schemaevo._deferred_copy ALTER layout SET STATISTICS 0;
ALTER TABLE schemaevo._deferred_row ALTER fields SET STATISTICS 0;

-- The columns that recipes name. The id stays across renames.
CREATE TABLE schemaevo._kept_column (
    id bigint PRIMARY KEY,
    table_id bigint NOT NULL,
    name text,  -- null while its values are in the vault
    kept_id bigint,  -- its entry, while it is itself dropped
    UNIQUE (table_id, name)
);

-- Dropped enums that kept data still uses. They wait in the vault.
CREATE TABLE schemaevo._kept_type (
    vault_name text PRIMARY KEY,
    schema_name text NOT NULL,
    type_name text NOT NULL,
    owner_name text NOT NULL,
    owner_id schemaevo._role  -- null if only the name is known
);

-- The tables that a partition or a child has left. Their entries and statistics may
-- still have its values.
CREATE TABLE schemaevo._former_parent (
    child_id bigint,
    parent_id bigint,
    left_after bigint NOT NULL,  -- an id drawn when it left
    PRIMARY KEY (child_id, parent_id)
);

-- How long, or how many of one name, kept things stay.
CREATE TABLE schemaevo._retention (
    scope text COLLATE "C" PRIMARY KEY,
    age interval,
    copies integer,
    set_by text NOT NULL,
    set_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- For counting the copies of one name.
CREATE INDEX _kept_name ON schemaevo._kept (table_name COLLATE "C", id);
