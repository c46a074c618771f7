-- Checks the constraints that session_replication_role = replica turns off.

-- Call this before updating a column in a table's tree under that setting. It locks
-- the tables at the other ends of the column's foreign keys against writers.
CREATE OR REPLACE FUNCTION schemaevo._constraints_before_update(relid oid, column_name text) RETURNS jsonb
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_constraints_before_update';

-- Call this afterwards, with what that returned, and with no rewrite in between.
-- It raises an integrity constraint violation if the updates have broken a foreign
-- key or a deferrable constraint, or made a row refer to another row than before.
CREATE OR REPLACE FUNCTION schemaevo._check_constraints_after_update(relid oid, column_name text, before jsonb)
    RETURNS void LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_check_constraints_after_update';
