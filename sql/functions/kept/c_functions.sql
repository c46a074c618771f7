-- The functions of this module that are written in C.

-- The trigger on a retired column. It and the three functions of its WHEN clauses
-- are public, since every writer needs the right to call them.
CREATE OR REPLACE FUNCTION schemaevo.guard() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard';

-- Whether two values differ in their stored bytes.
CREATE OR REPLACE FUNCTION schemaevo.guard_differs("any", "any") RETURNS boolean
    LANGUAGE C IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'schemaevo_guard_differs';

-- Whether the guard must check a row that enters a partition with this value.
CREATE OR REPLACE FUNCTION schemaevo.guard_arrives("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_arrives';

-- Whether the guard must note a row that leaves a partition with this value.
CREATE OR REPLACE FUNCTION schemaevo.guard_departs("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_departs';
COMMENT ON FUNCTION schemaevo.guard IS 'the trigger that refuses writes to a retired column';
COMMENT ON FUNCTION schemaevo.guard_differs IS 'part of that trigger: whether an update changes the column';
COMMENT ON FUNCTION schemaevo.guard_arrives IS 'part of that trigger: whether an insert into a partition needs a look';
COMMENT ON FUNCTION schemaevo.guard_departs IS 'part of that trigger: whether a delete from a partition needs a look';

-- Guards a column in a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._put_guard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_put_guard';

-- Removes a column's guards from a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._unguard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_unguard';

-- Archives each retired column of this name, in a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._free_column_name(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_free_column_name';

-- Really drops a retired column, and its values.
CREATE OR REPLACE FUNCTION schemaevo._remove_retired(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_remove_retired';

-- Moves a retired column's values to the vault, and really drops it.
CREATE OR REPLACE FUNCTION schemaevo._evict(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_evict';

-- The id of a retired column's entry, made if it has none.
CREATE OR REPLACE FUNCTION schemaevo._adopt(relid oid, column_name text) RETURNS bigint
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_adopt';

-- Makes a column a stored generated one, and leaves its values as they are. Unless
-- "may_elevate", the table's owner needs every privilege for the expression.
CREATE OR REPLACE FUNCTION schemaevo._set_generated(relid oid, column_name text, expression text, may_elevate boolean)
    RETURNS void LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_set_generated';

-- Tells the listeners that a column is live again under a new name, or with
-- nulls, that a table is.
CREATE OR REPLACE FUNCTION schemaevo._announce_restored(relid oid, column_name text, new_name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_announce_restored';

-- The text of some columns of each row in a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._scan(root oid, columns text[], OUT relid oid, OUT tid tid, OUT texts text[])
    RETURNS SETOF record LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_scan';

-- The settings under which that text is made, for _run_as().
CREATE OR REPLACE FUNCTION schemaevo._text_settings() RETURNS jsonb
    LANGUAGE sql IMMUTABLE RETURN '{"TimeZone": "UTC", "lc_monetary": "C"}'::jsonb;

-- The places of the attributes of the composites in a type, as in "(a, b(x, y))".
-- Null for a type with no composite inside.
CREATE OR REPLACE FUNCTION schemaevo._layout_of(type oid) RETURNS text
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_layout_of';
