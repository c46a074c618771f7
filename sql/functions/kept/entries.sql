-- Kept data: retired columns, archived tables and columns, and altered values.

-- What the triggers on a retired column call. Every writer needs the right to.
CREATE OR REPLACE FUNCTION schemaevo.guard() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard';
CREATE OR REPLACE FUNCTION schemaevo.guard_differs("any", "any") RETURNS boolean
    LANGUAGE C IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'schemaevo_guard_differs';
CREATE OR REPLACE FUNCTION schemaevo.guard_arrives("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_arrives';
CREATE OR REPLACE FUNCTION schemaevo.guard_departs("any") RETURNS boolean
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_guard_departs';
COMMENT ON FUNCTION schemaevo.guard IS 'the trigger that refuses writes to a retired column';
COMMENT ON FUNCTION schemaevo.guard_differs IS 'part of that trigger: whether an update changes the column';
COMMENT ON FUNCTION schemaevo.guard_arrives IS 'part of that trigger: whether an insert into a partition needs a look';
COMMENT ON FUNCTION schemaevo.guard_departs IS 'part of that trigger: whether a delete from a partition needs a look';

CREATE OR REPLACE FUNCTION schemaevo._put_guard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_put_guard';
CREATE OR REPLACE FUNCTION schemaevo._unguard(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_unguard';
CREATE OR REPLACE FUNCTION schemaevo._step_aside(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_step_aside';
CREATE OR REPLACE FUNCTION schemaevo._remove_retired(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_remove_retired';
CREATE OR REPLACE FUNCTION schemaevo._evict(relid oid, column_name text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_evict';
CREATE OR REPLACE FUNCTION schemaevo._adopt(relid oid, column_name text) RETURNS bigint
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_adopt';
CREATE OR REPLACE FUNCTION schemaevo._set_generated(relid oid, column_name text, expression text) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_set_generated';
CREATE OR REPLACE FUNCTION schemaevo._announce_restored(relid oid, column_name text, new_name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_announce_restored';

-- The text of some columns of each row in a table and its descendants.
CREATE OR REPLACE FUNCTION schemaevo._scan(root oid, columns text[], OUT relid oid, OUT tid tid, OUT texts text[])
    RETURNS SETOF record LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_scan';

-- The settings under which that text is made, for _run_as().
CREATE OR REPLACE FUNCTION schemaevo._text_settings() RETURNS jsonb
    LANGUAGE sql IMMUTABLE RETURN '{"TimeZone": "UTC", "lc_monetary": "C"}'::jsonb;
