-- Lineages: the spans of time in which a table had one key.

-- Each governed table that is in use, with its primary key.
CREATE OR REPLACE FUNCTION schemaevo.governed_tables(OUT table_name text, OUT key_columns text[])
    RETURNS SETOF record LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.governed_tables IS
    'the tables that the policy applies to and that the current role may see, with their primary keys';

CREATE OR REPLACE FUNCTION schemaevo._governed_tables(OUT table_name text, OUT key_columns text[])
RETURNS SETOF record LANGUAGE sql STABLE AS $$
    SELECT schemaevo._name_of(oid), schemaevo._key_of(oid) FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace <> 'schemaevo_vault'::regnamespace
      AND schemaevo._is_governed(oid) AND (schemaevo.is_viewer() OR schemaevo.may_see(schemaevo._name_of(oid)))
$$;

-- The present key comes from the catalog, so that a key added after the drop,
-- and a renamed key column, need no bookkeeping.
CREATE OR REPLACE VIEW schemaevo.lineages WITH (security_barrier) AS
SELECT coalesce(live.table_name, t.name, l.table_name) AS table_name,
       coalesce(l.lineage, 1) AS lineage,
       CASE WHEN l.ended_at IS NULL THEN coalesce(live.key_columns, l.key_columns)
            ELSE l.key_columns END AS key_columns,
       l.started_at, l.ended_at, l.change_id
FROM schemaevo.governed_tables() AS live
FULL JOIN (schemaevo._lineage AS l LEFT JOIN schemaevo._table AS t ON t.id = l.table_id)
       ON t.name = live.table_name
WHERE live.table_name IS NOT NULL OR schemaevo.is_viewer();

COMMENT ON VIEW schemaevo.lineages IS 'the spans of time in which each table had one key';
COMMENT ON COLUMN schemaevo.lineages.table_name IS 'the table';
COMMENT ON COLUMN schemaevo.lineages.lineage IS '1, and one more for each key change';
COMMENT ON COLUMN schemaevo.lineages.key_columns IS 'the primary key; empty if there is none';
COMMENT ON COLUMN schemaevo.lineages.started_at IS 'when the key changed; null for the first lineage';
COMMENT ON COLUMN schemaevo.lineages.ended_at IS 'null for the present lineage';
COMMENT ON COLUMN schemaevo.lineages.change_id IS 'the change that started it';

-- All the key changes of one transaction make one lineage.
CREATE OR REPLACE FUNCTION schemaevo._start_lineage(tracked bigint, change bigint, old_key jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    present_name text := (SELECT name FROM schemaevo._table WHERE id = tracked);
    ended integer;
BEGIN
    IF EXISTS (SELECT FROM schemaevo._lineage WHERE table_id = tracked AND started_at = now()) THEN
        RETURN;
    END IF;
    INSERT INTO schemaevo._lineage AS l (table_id, lineage, key_columns, ended_at, table_name)
    SELECT tracked, coalesce(max(lineage), 1), ARRAY(SELECT jsonb_array_elements_text(old_key)),
           now(), present_name
    FROM schemaevo._lineage WHERE table_id = tracked
    ON CONFLICT (table_id, lineage)
        DO UPDATE SET key_columns = excluded.key_columns, ended_at = excluded.ended_at
    RETURNING l.lineage INTO ended;

    INSERT INTO schemaevo._lineage (table_id, lineage, key_columns, started_at, change_id, table_name)
    VALUES (tracked, ended + 1, schemaevo._key_of(to_regclass(present_name)), now(), change,
            present_name);
END
$$;
