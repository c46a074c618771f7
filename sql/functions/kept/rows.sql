-- Listing and finding entries.

-- The tables in the vault that hold an archived table's rows.
CREATE OR REPLACE FUNCTION schemaevo._vault_tables(k schemaevo._kept) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT format('schemaevo_vault.%I', r ->> 'vault_name')::regclass
    FROM jsonb_array_elements(k.relations) AS r
$$;

-- The same, without an error for those that a dump has left out.
CREATE OR REPLACE FUNCTION schemaevo._existing_vault_tables(k schemaevo._kept) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
    SELECT vault
    FROM jsonb_array_elements(k.relations) AS r, to_regclass(format('schemaevo_vault.%I', r ->> 'vault_name')) AS vault
    WHERE vault IS NOT NULL
$$;

-- The live table of an entry, if it has one.
CREATE OR REPLACE FUNCTION schemaevo._table_of(k schemaevo._kept) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT to_regclass(name) FROM schemaevo._table
    WHERE id = k.table_id AND NOT starts_with(name, 'schemaevo_vault.')
    UNION ALL SELECT to_regclass(k.table_name) WHERE k.id < 0
$$;

-- The present name of the role that owned an entry's table when it was kept. Null if that
-- role has been dropped. This is a view so that the public views can use it.
CREATE OR REPLACE VIEW schemaevo._kept_owner AS
SELECT id, CASE WHEN owner_id IS NULL THEN coalesce(renamed_owners ->> owner_name, owner_name)
                ELSE (SELECT rolname::text COLLATE "default" FROM pg_roles WHERE oid = owner_id) END AS owner_now
FROM schemaevo._kept;

-- The name of the role that an entry's objects go back to. If their owner has been dropped,
-- an admin can create a role of its name.
CREATE OR REPLACE FUNCTION schemaevo._heir_of(k schemaevo._kept) RETURNS text
    LANGUAGE sql STABLE
    RETURN coalesce((SELECT rolname::text COLLATE "default" FROM pg_roles WHERE oid = (k).owner_id),
                    (k).renamed_owners ->> (k).owner_name, (k).owner_name);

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

-- The table's name by which an admin's scope covers an entry: its present one, or else its last.
CREATE OR REPLACE FUNCTION schemaevo._scope_of(k schemaevo._kept) RETURNS text
    LANGUAGE sql STABLE
    RETURN coalesce(schemaevo._name_of(schemaevo._table_of(k)), (k).table_name);

-- An entry's size. A retired column's comes from statistics, or
-- else is an even share of its table's.
CREATE OR REPLACE FUNCTION schemaevo._entry_bytes(entry bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(CASE
        WHEN k.kind = 'table'
        THEN (SELECT sum(schemaevo._table_bytes(to_regclass(format('schemaevo_vault.%I', r ->> 'vault_name'))))
              FROM jsonb_array_elements(k.relations) AS r)
        WHEN k.retired_as IS NULL THEN schemaevo._value_bytes(k.id)
        ELSE (SELECT sum(coalesce((c.reltuples * (1 - s.stanullfrac) * s.stawidth)::bigint,
                                  schemaevo._table_bytes(c.oid) / c.relnatts))
              FROM schemaevo._tree_of(schemaevo._table_of(k)) AS tree (relid)
              JOIN pg_class AS c ON c.oid = tree.relid AND c.relkind = 'r'
              JOIN pg_attribute AS a ON a.attrelid = c.oid AND a.attname = k.retired_as
              LEFT JOIN pg_statistic AS s
                     ON (s.starelid, s.staattnum, s.stainherit) = (c.oid, a.attnum, false))
        END, 0)
    FROM schemaevo._find_entry(entry) AS k WHERE k.id = entry
$$;

-- The body of kept_bytes().
CREATE OR REPLACE FUNCTION schemaevo._kept_bytes(entry bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._entry_bytes(entry) FROM schemaevo._find_entry(entry) AS k
    WHERE schemaevo.is_viewer() OR schemaevo.is_admin(schemaevo._scope_of(k))
       OR schemaevo.may_see(schemaevo._table_of(k)::text, (SELECT owner_now FROM schemaevo._kept_owner WHERE id = entry))
$$;

CREATE OR REPLACE FUNCTION schemaevo.kept_bytes(kept_id bigint)
    RETURNS bigint LANGUAGE C STABLE AS 'MODULE_PATHNAME', 'schemaevo_for_anyone';
COMMENT ON FUNCTION schemaevo.kept_bytes IS 'the disk space that a kept thing takes; an estimate for a retired column';

-- The entries that are listed, with an order in which all can be purged. That is
-- oldest first, but after any of the same statement that has the column in its key.
CREATE OR REPLACE VIEW schemaevo._listed AS
SELECT k.*, ARRAY[greatest(k.id, (SELECT max(h.id) FROM schemaevo._kept AS h
                                  WHERE h.table_id = k.table_id AND h.change_id < k.id
                                    AND h.evicted_after IS NULL
                                    AND coalesce(k.retired_as, k.live_column) = ANY (h.key_columns))),
                  (k.retired_as IS NOT NULL)::int, -k.id] AS purge_order
FROM schemaevo._kept AS k WHERE k.within IS NULL;

CREATE OR REPLACE VIEW schemaevo.kept WITH (security_barrier) AS
(SELECT k.id, k.kind, coalesce(t.name COLLATE "default", k.table_name) AS table_name, k.column_name,
        schemaevo.kept_bytes(k.id) AS bytes, k.kept_at, k.retired_as, k.change_id,
        u.kept_id IS NULL AS complete, coalesce(u.progress, 100) AS progress
 FROM schemaevo._listed AS k
 JOIN schemaevo._kept_owner AS o ON o.id = k.id
 LEFT JOIN schemaevo._unfinished_copies AS u ON u.kept_id = k.id
 LEFT JOIN schemaevo._table AS t ON t.id = k.table_id AND NOT starts_with(t.name, 'schemaevo_vault.')
 WHERE schemaevo.is_viewer() OR schemaevo.may_see(t.name, o.owner_now)
    OR (t.name IS NULL AND schemaevo.is_admin(k.table_name))
 ORDER BY k.purge_order)
UNION ALL
SELECT id, 'column', table_name COLLATE "default", column_name COLLATE "default", schemaevo.kept_bytes(id),
       NULL, column_name COLLATE "default", NULL, true, 100
FROM schemaevo._unlisted WHERE schemaevo.is_viewer() OR schemaevo.may_see(table_name, owner_name);

COMMENT ON VIEW schemaevo.kept IS 'the data that DDL would have lost';
COMMENT ON COLUMN schemaevo.kept.id IS 'what kept_rows(), restore(), erase() and purge() take';
COMMENT ON COLUMN schemaevo.kept.kind IS 'column, table, or the values that a conversion altered';
COMMENT ON COLUMN schemaevo.kept.table_name IS 'the table; its last name if it has been dropped';
COMMENT ON COLUMN schemaevo.kept.column_name IS 'the column, as it was named then';
COMMENT ON COLUMN schemaevo.kept.bytes IS 'the disk space that it takes; an estimate for a retired column';
COMMENT ON COLUMN schemaevo.kept.kept_at IS 'when it was dropped or altered';
COMMENT ON COLUMN schemaevo.kept.retired_as IS 'its present name, if it is a column that is still in its table';
COMMENT ON COLUMN schemaevo.kept.change_id IS 'the change that dropped or altered it';
COMMENT ON COLUMN schemaevo.kept.complete IS 'false while an archived column''s values are still being copied';
COMMENT ON COLUMN schemaevo.kept.progress IS 'the percentage of the table that that copy has read';

-- Returns an entry's id, or raises an error if its table is outside the caller's scope.
CREATE OR REPLACE FUNCTION schemaevo._in_scope(INOUT entry bigint)
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT schemaevo.is_admin() THEN
        PERFORM schemaevo._require_scope(schemaevo._scope_of(schemaevo._entry(entry)));
    END IF;
END
$$;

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
CREATE OR REPLACE FUNCTION schemaevo._locked_entry(entry bigint, mode text DEFAULT 'AccessExclusiveLock',
                                                   finishes_copy boolean DEFAULT true)
RETURNS schemaevo._kept LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := schemaevo._entry(entry);
BEGIN
    -- The table first, as the gate takes them.
    IF k.retired_as IS NOT NULL THEN
        PERFORM schemaevo._lock_tree(schemaevo._table_of(k), mode);
    END IF;
    IF entry < 0 THEN
        entry := schemaevo._adopt(schemaevo._table_of(schemaevo._entry(entry)), k.retired_as);
    END IF;
    PERFORM schemaevo._finish_copy(entry) WHERE finishes_copy;
    PERFORM FROM schemaevo._kept WHERE id = entry FOR UPDATE;
    RETURN schemaevo._entry(entry);
END
$$;
