-- Listing and reading kept data.

-- The tables in the vault that hold an archived table's rows.
CREATE OR REPLACE FUNCTION schemaevo._vault_tables(k schemaevo._kept) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT format('schemaevo_vault.%I', r ->> 'vault_name')::regclass
    FROM jsonb_array_elements(k.relations) AS r
$$;

-- The live table of an entry, if it has one.
CREATE OR REPLACE FUNCTION schemaevo._table_of(k schemaevo._kept) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(name) FROM schemaevo._table
    WHERE id = k.table_id AND NOT starts_with(name, 'schemaevo_vault.')
    UNION ALL SELECT to_regclass(k.table_name) WHERE k.id < 0
$$;

-- A table, and all its partitions or inheritance children, once each.
CREATE OR REPLACE FUNCTION schemaevo._tree_of(root oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (relid) AS (
        SELECT root UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = relid)
    SELECT relid FROM tree
$$;

-- A dump of the schema, or of one table, brings retired columns without their
-- entries. None can be made as it loads, since the rows of this table may be yet
-- to come. So they are listed under a negative id, until something changes them.
CREATE OR REPLACE VIEW schemaevo._unlisted AS
SELECT -min(g.oid::bigint) AS id, c.oid AS relid, format('%I.%I', n.nspname, c.relname) AS table_name,
       a.attname::text AS column_name, pg_get_userbyid(c.relowner)::text AS owner_name
FROM pg_trigger AS g
JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (g.tableoid, g.oid, 'pg_class'::regclass)
JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
JOIN pg_class AS c ON c.oid = a.attrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE g.tgfoid = 'schemaevo.guard'::regproc AND g.tgparentid = 0 AND c.relpersistence <> 't'
  AND a.attinhcount = 0
  AND NOT EXISTS (SELECT FROM schemaevo._kept AS k JOIN schemaevo._table AS t ON t.id = k.table_id
                  WHERE t.name = format('%I.%I', n.nspname, c.relname) AND k.retired_as = a.attname)
GROUP BY c.oid, n.nspname, c.relname, c.relowner, a.attname;

-- The entry that the view "kept" lists under an id. All null if there is none.
CREATE OR REPLACE FUNCTION schemaevo._find_entry(entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql STABLE AS $$
DECLARE
    k schemaevo._kept;
BEGIN
    IF entry < 0 THEN
        SELECT id, 'column', table_name, column_name, column_name, owner_name
        INTO k.id, k.kind, k.table_name, k.column_name, k.retired_as, k.owner_name
        FROM schemaevo._unlisted WHERE id = entry;
    ELSE
        SELECT * INTO k FROM schemaevo._kept WHERE id = entry AND within IS NULL;
    END IF;
    RETURN k;
END
$$;

-- The body of kept_bytes(). A retired column's size comes from statistics, or
-- else is an even share of its table's.
CREATE OR REPLACE FUNCTION schemaevo._kept_bytes(entry bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(CASE
        WHEN k.kind = 'table'
        THEN (SELECT sum(pg_table_size(to_regclass(format('schemaevo_vault.%I', r ->> 'vault_name'))))
              FROM jsonb_array_elements(k.relations) AS r)
        WHEN k.retired_as IS NULL THEN schemaevo._value_bytes(k.id)
        ELSE (SELECT sum(coalesce((c.reltuples * (1 - s.stanullfrac) * s.stawidth)::bigint,
                                  pg_table_size(c.oid) / c.relnatts))
              FROM schemaevo._tree_of(schemaevo._table_of(k)) AS tree (relid)
              JOIN pg_class AS c ON c.oid = tree.relid AND c.relkind = 'r'
              JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname = k.retired_as
              LEFT JOIN pg_statistic AS s
                     ON (s.starelid, s.staattnum, s.stainherit) = (c.oid, a.attnum, false))
        END, 0)
    FROM schemaevo._find_entry(entry) AS k
    WHERE k.id = entry AND schemaevo.may_see(schemaevo._table_of(k)::text, k.owner_name)
$$;

CREATE OR REPLACE FUNCTION schemaevo.kept_bytes(kept_id bigint)
    RETURNS bigint LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.kept_bytes IS 'the disk space that a kept thing takes; an estimate for a retired column';

CREATE OR REPLACE VIEW schemaevo.kept WITH (security_barrier) AS
SELECT k.id, k.kind, coalesce(t.name COLLATE "default", k.table_name) AS table_name, k.column_name,
       schemaevo.kept_bytes(k.id) AS bytes, k.kept_at, k.retired_as, k.change_id
FROM schemaevo._kept AS k
LEFT JOIN schemaevo._table AS t ON t.id = k.table_id AND NOT starts_with(t.name, 'schemaevo_vault.')
WHERE k.within IS NULL AND schemaevo.may_see(t.name, k.owner_name)
UNION ALL
SELECT id, 'column', table_name COLLATE "default", column_name COLLATE "default", schemaevo.kept_bytes(id),
       NULL, column_name COLLATE "default", NULL
FROM schemaevo._unlisted WHERE schemaevo.may_see(table_name, owner_name);

COMMENT ON VIEW schemaevo.kept IS 'the data that DDL would have lost';
COMMENT ON COLUMN schemaevo.kept.id IS 'what kept_rows(), restore(), erase() and purge() take';
COMMENT ON COLUMN schemaevo.kept.kind IS 'column, table, or the values that a conversion altered';
COMMENT ON COLUMN schemaevo.kept.table_name IS 'the table; its last name if it has been dropped';
COMMENT ON COLUMN schemaevo.kept.column_name IS 'the column, as it was named then';
COMMENT ON COLUMN schemaevo.kept.bytes IS 'the disk space that it takes; an estimate for a retired column';
COMMENT ON COLUMN schemaevo.kept.kept_at IS 'when it was dropped or altered';
COMMENT ON COLUMN schemaevo.kept.retired_as IS 'its present name, if it is a column that is still in its table';
COMMENT ON COLUMN schemaevo.kept.change_id IS 'the change that dropped or altered it';

-- The entry that the view "kept" lists under an id. Fails if there is none, or if
-- its table cannot be found.
CREATE OR REPLACE FUNCTION schemaevo._entry(entry bigint) RETURNS schemaevo._kept
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._find_entry(entry);
BEGIN
    IF k.id IS NULL THEN
        RAISE EXCEPTION 'nothing is kept under id %', coalesce(entry::text, 'NULL')
            USING ERRCODE = 'undefined_object', HINT = 'The view schemaevo.kept lists what is.';
    END IF;
    IF k.retired_as IS NOT NULL AND schemaevo._table_of(k) IS NULL THEN
        RAISE EXCEPTION 'the table of retired column "%" is no longer called "%"', k.column_name,
            (SELECT name FROM schemaevo._table WHERE id = k.table_id)
            USING ERRCODE = 'undefined_table',
                  DETAIL = 'It was left out of a restore, or changed while event triggers were disabled.';
    END IF;
    RETURN k;
END
$$;

-- The same, locked against others' changes. A retired column's table is locked in
-- the given mode.
CREATE OR REPLACE FUNCTION schemaevo._locked_entry(entry bigint, mode text DEFAULT 'ACCESS EXCLUSIVE')
RETURNS schemaevo._kept LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._entry(entry);
BEGIN
    -- The table first, as the gate takes them.
    IF k.retired_as IS NOT NULL THEN
        EXECUTE format('LOCK %s IN %s MODE', schemaevo._table_of(k), mode);
    END IF;
    IF entry < 0 THEN
        entry := schemaevo._adopt(schemaevo._table_of(schemaevo._entry(entry)), k.retired_as);
    END IF;
    PERFORM FROM schemaevo._kept WHERE id = entry FOR UPDATE;
    RETURN schemaevo._entry(entry);
END
$$;

-- What to read a kept text as, for JSON. Only the server's own types qualify:
-- any other may have gone, or have a cast that is somebody's code. Nor do those
-- whose input is internal, or depends on the catalog, the locale or the build.
CREATE OR REPLACE FUNCTION schemaevo._json_type(type_name text) RETURNS text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE base AS (
        SELECT * FROM pg_type WHERE oid = to_regtype(type_name)
        UNION ALL
        SELECT t.* FROM base JOIN pg_type AS t ON t.oid = base.typbasetype)
    SELECT coalesce((
        SELECT CASE WHEN base.typnamespace = 'pg_catalog'::regnamespace AND element.typtype <> 'c'
                         AND element.oid <> ALL ('{regclass, regcollation, regconfig, regdictionary, regnamespace,
                                                   regoper, regoperator, regproc, regprocedure, regrole, regtype,
                                                   aclitem, money, xml, pg_node_tree, pg_ndistinct, pg_dependencies,
                                                   pg_mcv_list, pg_brin_bloom_summary,
                                                   pg_brin_minmax_multi_summary}'::regtype[])
                    THEN format_type(base.oid, -1)
                    WHEN base.typcategory = 'A' AND base.typdelim = ',' THEN 'text[]' END
        FROM base JOIN pg_type AS element
                    ON element.oid = CASE base.typcategory WHEN 'A' THEN base.typelem ELSE base.oid END
        WHERE base.typbasetype = 0), 'text')
$$;

-- An expression that makes a row's JSON from the text array "texts".
CREATE OR REPLACE FUNCTION schemaevo._json_expression(names text[], types text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('(SELECT to_jsonb(kept_row.*) FROM (SELECT %s) AS kept_row)', string_agg(
               -- json can hold \u0000, and jsonb cannot.
               format(CASE schemaevo._json_type(type)
                          WHEN 'json' THEN $sql$CASE WHEN strpos(texts[%1$s], E'\\u0000') > 0
                              THEN to_json(texts[%1$s]) ELSE texts[%1$s]::json END AS %3$I$sql$
                          ELSE 'texts[%s]::%s AS %I' END, position, schemaevo._json_type(type), name),
               ', ' ORDER BY position))
    FROM unnest(names, types) WITH ORDINALITY AS c (name, type, position)
$$;

-- Queries that between them return an entry's rows as (relid, tid, kept_row), or
-- values from the vault as (ordinal, kept_row).
CREATE OR REPLACE FUNCTION schemaevo._row_queries(k schemaevo._kept)
RETURNS TABLE (query text, names text[]) LANGUAGE plpgsql STABLE AS $$
DECLARE
    relid oid := schemaevo._table_of(k);
    key text[] := schemaevo._key_of(relid);
    -- A newer column may have taken the kept one's name, and be in its key.
    stored_names text[] := CASE k.kind
                               WHEN 'column' THEN array_replace(k.key_names, k.column_name, 'live ' || k.column_name)
                               ELSE k.key_names END || k.column_name;
    stored_types text[] := k.key_types || k.old_type;
BEGIN
    IF k.kind = 'table' THEN
        RETURN QUERY
        SELECT format('SELECT relid, tid, %s AS kept_row FROM schemaevo._scan(%s, %L)',
                      schemaevo._json_expression(c.names, c.types), vault::oid, c.stored), c.names
        FROM schemaevo._vault_tables(k) AS vault, LATERAL (
            SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}') AS stored,
                   array_agg(attname::text ORDER BY attnum) AS names,
                   array_agg(format_type(atttypid, NULL) ORDER BY attnum) AS types
            FROM pg_attribute WHERE attrelid = vault AND attnum > 0 AND NOT attisdropped) AS c;
    ELSIF k.retired_as IS NOT NULL THEN
        RETURN QUERY
        SELECT format('SELECT relid, tid, %s AS kept_row FROM schemaevo._scan(%s, %L)'
                      ' WHERE texts[%s] IS NOT NULL',
                      schemaevo._json_expression(c.names, c.types), relid, c.stored,
                      cardinality(c.stored)), c.names
        FROM (SELECT array_agg(attname::text ORDER BY is_kept, attnum) AS stored,
                     array_agg(CASE WHEN is_kept THEN k.column_name
                                    WHEN attname = k.column_name THEN 'live ' || attname
                                    ELSE attname::text END
                               ORDER BY is_kept, attnum) AS names,
                     array_agg(format_type(atttypid, NULL) ORDER BY is_kept, attnum) AS types
              FROM pg_attribute, LATERAL (SELECT attname = k.retired_as) AS x (is_kept)
              WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped
                AND (is_kept OR attname = ANY (key)
                     OR (key = '{}' AND NOT schemaevo._is_retired(relid, attnum)))) AS c;
    ELSE
        -- A converted key no longer finds its row without what it became.
        IF k.kind = 'values' AND k.column_name = ANY (k.key_names) AND NOT k.was_restored THEN
            stored_names := stored_names || ('live ' || k.column_name);
            stored_types := stored_types || k.new_type;
        END IF;
        RETURN QUERY
        SELECT format('SELECT ordinal, %s AS kept_row'
                      ' FROM schemaevo._values_of(%s), array_cat(row_key, ARRAY[old_value, new_value]) AS texts',
                      schemaevo._json_expression(stored_names, stored_types), k.id),
               stored_names;
    END IF;
END
$$;

-- The body of kept_rows().
CREATE OR REPLACE FUNCTION schemaevo._kept_rows(entry bigint) RETURNS SETOF jsonb
LANGUAGE plpgsql AS $$
DECLARE
    rows text;
BEGIN
    FOR rows IN SELECT query FROM schemaevo._row_queries(schemaevo._entry(entry)) LOOP
        RETURN QUERY EXECUTE format('SELECT kept_row FROM (%s) AS kept', rows);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION schemaevo.kept_rows(kept_id bigint)
    RETURNS SETOF jsonb LANGUAGE C AS 'MODULE_PATHNAME', 'schemaevo_for_admins';
COMMENT ON FUNCTION schemaevo.kept_rows IS 'a kept table''s rows, or a kept column''s values with their keys';
