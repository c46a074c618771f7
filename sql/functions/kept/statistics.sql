-- Removing the planner's samples of values that are being destroyed.

-- Removes a table's statistics on some columns, with those of the expression indexes and
-- statistics objects that read one of them or the whole row. Says if there were any.
-- ANALYZE is kept off the table until the transaction ends.
CREATE OR REPLACE FUNCTION schemaevo._remove_statistics(relid oid, columns text[]) RETURNS boolean
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_remove_statistics';

-- Analyzes a table, and not each of its partitions.
CREATE OR REPLACE FUNCTION schemaevo._analyze(relid oid) RETURNS void
    LANGUAGE C STRICT AS 'MODULE_PATHNAME', 'schemaevo_analyze';

-- The names of all of a table's columns.
CREATE OR REPLACE FUNCTION schemaevo._all_column_names(relid oid) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped)
$$;

-- Removes the statistics that may have an entry's values from its own tables. The server
-- has removed a column's own when it dropped or retyped it, but not when its type lost
-- an attribute. That column is live, so it gets new ones.
CREATE OR REPLACE FUNCTION schemaevo._remove_own_statistics(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relid oid;
BEGIN
    FOR relid IN SELECT own::regclass FROM schemaevo._own_tables(k) AS own ORDER BY 1 LOOP
        IF schemaevo._remove_statistics(relid, CASE WHEN k.kind = 'table' THEN schemaevo._all_column_names(relid)
                                                    WHEN k.is_reshaped THEN ARRAY[k.live_column]
                                                    ELSE ARRAY[k.retired_as] END) AND k.is_reshaped THEN
            PERFORM schemaevo._analyze(relid);
        END IF;
    END LOOP;
END
$$;

-- The same for the tables that are or were their parents. These get new statistics at
-- once, since autovacuum never analyzes a partitioned table.
CREATE OR REPLACE FUNCTION schemaevo._renew_parents_statistics(k schemaevo._kept) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relid oid;
BEGIN
    FOR relid IN SELECT to_regclass(table_name) FROM schemaevo._parents_of(k) ORDER BY 1 LOOP
        IF schemaevo._remove_statistics(relid, CASE WHEN k.kind = 'table' THEN schemaevo._all_column_names(relid)
                                                    ELSE ARRAY[k.column_name, k.retired_as, k.live_column] END) THEN
            PERFORM schemaevo._analyze(relid);
        END IF;
    END LOOP;
END
$$;
