-- Kept data: retired columns, archived tables and columns, and altered values.

CREATE TABLE schemaevo._kept (
    id bigint PRIMARY KEY,
    kind text NOT NULL,  -- column, table or values
    change_id bigint,
    table_id bigint NOT NULL,
    table_name text NOT NULL,  -- as named when it was kept
    column_name text,  -- likewise
    owner_name text NOT NULL,
    -- A retired column's present name in its table. Null once its values are
    -- in _kept_value, and for the other kinds.
    retired_as text,
    -- For values, the present name of the column that they came from.
    live_column text,
    -- The present names of the columns in _kept_value.row_key: the primary key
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
    value_bytes bigint,
    evicted_after bigint,  -- an id drawn when a retired column's values were copied
    was_restored boolean NOT NULL DEFAULT false,  -- all but values that found no row
    kept_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX _kept_table ON schemaevo._kept (table_id);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept', '');

-- Values are in their types' text form, which is exact, and outlives the type.
CREATE TABLE schemaevo._kept_value (
    kept_id bigint,
    ordinal bigint,
    row_key text[] NOT NULL,
    old_value text,
    new_value text,  -- what a conversion made of it
    PRIMARY KEY (kept_id, ordinal)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_value', '');

-- The columns that recipes name. The id stays across renames.
CREATE TABLE schemaevo._kept_column (
    id bigint PRIMARY KEY,
    table_id bigint NOT NULL,
    name text,  -- null while its values are in the vault
    kept_id bigint,  -- its entry, while it is itself dropped
    UNIQUE (table_id, name)
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_column', '');

-- Dropped enums that kept data still uses. They wait in the vault.
CREATE TABLE schemaevo._kept_type (
    vault_name text PRIMARY KEY,
    schema_name text NOT NULL,
    type_name text NOT NULL,
    owner_name text NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('schemaevo._kept_type', '');
