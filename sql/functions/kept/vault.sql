-- Moving things into the vault, for the gate.

-- Completes an entry whose values have been copied, with their key, origin, layout
-- and labels, and the entries that need their column.
CREATE OR REPLACE FUNCTION schemaevo._describe_values(entry bigint, present_name text, key jsonb, kept_from jsonb)
RETURNS void LANGUAGE sql AS $$
    UPDATE schemaevo._kept AS own
    SET key_columns = coalesce(k.names, '{}'), key_names = coalesce(k.names, '{}'),
        key_types = coalesce(k.types, '{}'), is_keyed = k.is_keyed,
        origin = kept_from, old_layout = schemaevo._layout_of(to_regtype(old_type)),
        old_labels = schemaevo._labels_of(to_regtype(old_type)),
        used_by = (SELECT jsonb_agg(ARRAY[other.id, position - 1])
                   FROM schemaevo._kept AS other,
                        unnest(array_positions(other.live_column || other.key_columns, present_name)) AS position
                   WHERE own.kind = 'column' AND other.table_id = own.table_id)
    FROM jsonb_to_record(key) AS k (names text[], types text[], is_keyed boolean)
    WHERE id = entry
$$;

-- Marks a column as kept by an entry, in a table and its descendants. From now
-- on, other recipes' steps that name it wait for this entry.
CREATE OR REPLACE FUNCTION schemaevo._claim_column(entry bigint, root oid, column_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    member oid;
BEGIN
    FOR member IN SELECT schemaevo._tree_of(root) LOOP
        UPDATE schemaevo._kept_column SET kept_id = entry
        WHERE table_id = (SELECT id FROM schemaevo._table WHERE name = schemaevo._name_of(member))
          AND name = column_name;
    END LOOP;
END
$$;

-- Undoes that, once the entry's column is back in a tree. It does not come back to a
-- table that has left the tree. A recipe that has a newer column of that name under an
-- id of its own finds it by that.
CREATE OR REPLACE FUNCTION schemaevo._unclaim_column(k schemaevo._kept, root oid) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept_column AS c
    SET kept_id = NULL,
        name = coalesce(c.name, (
            SELECT k.column_name FROM schemaevo._table AS t
            WHERE t.id = c.table_id
              AND (t.name ^@ 'schemaevo_vault.' OR to_regclass(t.name) IN (SELECT schemaevo._tree_of(root)))
              AND NOT EXISTS (SELECT FROM schemaevo._kept_column WHERE (table_id, name) = (t.id, k.column_name))))
    WHERE kept_id = k.id
$$;

-- The recipe for a child that has left its parent: the steps of the parent's that
-- use a column which the child's entry has claimed. The child no longer inherits.
CREATE OR REPLACE FUNCTION schemaevo._recipe_for_child(recipe jsonb, entry bigint, child_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT schemaevo._recipe_of(jsonb_agg(CASE WHEN is_childs THEN step - 'is_inherited' ELSE step END
                                          ORDER BY schemaevo._stage_number(step ->> 'stage'), position))
    FROM jsonb_array_elements(schemaevo._steps_of(recipe)) WITH ORDINALITY AS s (step, position),
         LATERAL (SELECT bool_or(c.table_id = child_id)
                  FROM jsonb_to_recordset(step -> 'uses') AS u (column_id bigint)
                  JOIN schemaevo._kept_column AS c ON c.id = u.column_id
                  WHERE c.kept_id = entry HAVING count(*) > 0) AS share (is_childs)
$$;

-- Fills in the new entry of a retired column, whose table has left its parent,
-- from the parent's entry.
CREATE OR REPLACE FUNCTION schemaevo._inherit_entry(entry bigint, parent oid, child oid, retired text)
RETURNS void LANGUAGE sql AS $$
    SELECT schemaevo._claim_column(entry, child, retired);
    UPDATE schemaevo._kept AS k
    SET column_name = p.column_name, old_type = p.old_type, change_id = p.change_id,
        kept_at = p.kept_at,
        recipe = schemaevo._recipe_for_child(p.recipe, entry, k.table_id)
    FROM schemaevo._kept AS p JOIN schemaevo._table AS t ON t.id = p.table_id
    WHERE k.id = entry AND k.change_id IS NULL AND p.retired_as = retired
      AND t.name IN (SELECT schemaevo._name_of(parent)
                     UNION SELECT schemaevo._name_of(relid) FROM pg_partition_ancestors(parent))
$$;

-- Records that an entry's table goes to the vault under a name. Its retired
-- columns go along, as part of that entry.
CREATE OR REPLACE FUNCTION schemaevo._record_archiving(entry bigint, vault_name text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept SET relations = '[]' WHERE id = entry;
    UPDATE schemaevo._kept SET within = entry
    WHERE table_id = (SELECT table_id FROM schemaevo._kept WHERE id = entry)
      AND retired_as IS NOT NULL;
    SELECT schemaevo._rename_table(name, vault_name, with_rules => false) FROM schemaevo._table
    WHERE id = (SELECT table_id FROM schemaevo._kept WHERE id = entry);
$$;

-- Moves one table of an entry to the vault, where it is a superuser's and has no
-- grants.
CREATE OR REPLACE FUNCTION schemaevo._move_table(entry bigint, relid oid, vault_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._kept
    SET relations = relations || jsonb_build_object('vault_name', vault_name, 'schema', nspname,
                                                    'name', relname,
                                                    'owner', pg_get_userbyid(relowner),
                                                    'bytes', schemaevo._table_bytes(relid))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE id = entry AND c.oid = relid;

    PERFORM schemaevo._reset_table_grants(relid, from_owner => false);
    -- Row security would hide rows from a backup, and erase() may be published.
    EXECUTE format('ALTER TABLE %s OWNER TO CURRENT_USER, DISABLE ROW LEVEL SECURITY,'
                   ' NO FORCE ROW LEVEL SECURITY, REPLICA IDENTITY FULL', relid::regclass);
    EXECUTE format('ALTER TABLE %s RENAME TO %I', relid::regclass, vault_name);
    EXECUTE format('ALTER TABLE %s SET SCHEMA schemaevo_vault', relid::regclass);
END
$$;

-- Drops a partitioned or foreign table that has been detached from all others.
CREATE OR REPLACE FUNCTION schemaevo._drop_rowless_table(relid oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('DROP %s TABLE %s',
                   (SELECT 'FOREIGN' FROM pg_class WHERE oid = relid AND relkind = 'f'),
                   relid::regclass);
END
$$;

-- Moves an enum that only kept data still uses to the vault.
CREATE OR REPLACE FUNCTION schemaevo._move_type(type regtype) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved schemaevo._kept_type;
    holder oid;
BEGIN
    INSERT INTO schemaevo._kept_type
    SELECT left(typname, 10) || '_' || schemaevo._next_id(), nspname, typname,
           pg_get_userbyid(typowner)
    FROM pg_type AS t JOIN pg_namespace AS n ON n.oid = typnamespace WHERE t.oid = type
    RETURNING * INTO moved;

    FOR holder IN SELECT DISTINCT grantee FROM pg_type, aclexplode(typacl)
                  WHERE oid = type AND grantee NOT IN (0, typowner) LOOP
        EXECUTE format('REVOKE ALL ON TYPE %s FROM %s CASCADE', type, schemaevo._role_sql(holder));
    END LOOP;
    EXECUTE format('ALTER TYPE %s OWNER TO CURRENT_USER', type);
    EXECUTE format('ALTER TYPE %s RENAME TO %I', type, moved.vault_name);
    EXECUTE format('ALTER TYPE %s SET SCHEMA schemaevo_vault', type);
END
$$;

-- Drops the enums in the vault that no column uses any more.
CREATE OR REPLACE FUNCTION schemaevo._drop_unused_types() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unused text;
BEGIN
    FOR unused IN
        DELETE FROM schemaevo._kept_type
        WHERE NOT EXISTS (SELECT FROM pg_type AS t, pg_depend AS d
                          WHERE t.oid = to_regtype(format('schemaevo_vault.%I', vault_name))
                            AND d.refclassid = t.tableoid AND d.refobjid IN (t.oid, t.typarray)
                            AND d.deptype = 'n')
        RETURNING vault_name
    LOOP
        EXECUTE format('DROP TYPE IF EXISTS schemaevo_vault.%I', unused);
    END LOOP;
END
$$;

-- Moves a serial or identity column's sequence past its values, after a mapping
-- has filled it with old ones.
CREATE OR REPLACE FUNCTION schemaevo._advance_sequence(relid oid, column_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sequence regclass := pg_get_serial_sequence(relid::regclass::text, column_name);
BEGIN
    IF sequence IS NOT NULL THEN
        PERFORM setval(sequence, furthest)
        FROM pg_sequence,
             LATERAL (SELECT CASE WHEN seqincrement > 0 THEN max(texts[1]::bigint)
                                  ELSE min(texts[1]::bigint) END
                      FROM schemaevo._scan(relid, ARRAY[column_name])) AS f (furthest)
        WHERE seqrelid = sequence AND furthest BETWEEN seqmin AND seqmax;
    END IF;
END
$$;
