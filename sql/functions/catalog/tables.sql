-- What the catalog says of a table.

-- Whether the policy applies to a relation.
CREATE OR REPLACE FUNCTION schemaevo._is_governed(relid oid) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_is_governed';

-- As pg_table_size(), but it waits for no lock.
CREATE OR REPLACE FUNCTION schemaevo._table_bytes(relid oid) RETURNS bigint
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_table_bytes';

-- The names of a table's primary key columns, in order; empty if it has no key.
CREATE OR REPLACE FUNCTION schemaevo._key_of(relid oid) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT a.attname::text
                 FROM pg_constraint AS c, unnest(c.conkey) WITH ORDINALITY AS k (attnum, position),
                      pg_attribute AS a
                 WHERE c.conrelid = relid AND c.contype = 'p'
                   AND a.attrelid = relid AND a.attnum = k.attnum
                 ORDER BY k.position)
$$;

-- Whether a column was dropped, and stays in its table under a guard.
CREATE OR REPLACE FUNCTION schemaevo._is_retired(relid oid, attnum smallint) RETURNS boolean
    LANGUAGE C STABLE STRICT AS 'MODULE_PATHNAME', 'schemaevo_is_retired';
