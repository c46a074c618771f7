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

-- Whether an archived table had ENABLE or FORCE ROW LEVEL SECURITY. Here and below, "part" is
-- an element of its entry's "relations". For one from 0.1.0, only the recipe tells.
CREATE OR REPLACE FUNCTION schemaevo._had_row_security(k schemaevo._kept, part jsonb, verb text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF part ? 'row_security' THEN
        RETURN part -> 'row_security' ? verb;
    END IF;
    RETURN jsonb_path_exists(schemaevo._upgrade_recipe(k.recipe), '$.steps[*] ? (@.sql == $sql)', jsonb_build_object(
        'sql', format('ALTER TABLE %I.%I %s ROW LEVEL SECURITY', part ->> 'schema', part ->> 'name', verb)));
END
$$;

-- Whether a role could read all the rows of an archived table before the drop, as its owner
-- or by grants that have not been revoked since. The vault can't show it only some: row
-- security there would stop backups, or leave them without the rows.
CREATE OR REPLACE FUNCTION schemaevo._could_read(k schemaevo._kept, part jsonb, reader oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    wanted jsonb := jsonb_build_object('on', format('TABLE %I.%I', part ->> 'schema', part ->> 'name'));
    is_owner boolean := coalesce(pg_has_role(reader, schemaevo._role_in(k, part, part ->> 'owner'), 'USAGE'), false);
BEGIN
    IF schemaevo._had_row_security(k, part, 'ENABLE') AND (NOT is_owner OR schemaevo._had_row_security(k, part, 'FORCE'))
       AND NOT (SELECT rolbypassrls FROM pg_roles WHERE oid = reader) THEN
        RETURN false;
    END IF;
    RETURN is_owner OR EXISTS (
        SELECT FROM jsonb_path_query(schemaevo._upgrade_recipe(k.recipe), '$.steps[*] ? (@.on == $on)', wanted) AS step,
                    jsonb_extract_path_text(step, 'grantee') AS grantee, schemaevo._grant_in(step) AS g
        WHERE g.column_name IS NULL AND 'SELECT' = ANY (g.privileges)
          AND (grantee = 'public' OR pg_has_role(reader, schemaevo._role_in(k, step, grantee), 'USAGE')));
END
$$;

-- The roles for whose dumps an archived table stays readable: the database's owner, the
-- table's if it is a member of that, and any role that has been granted USAGE on the vault.
-- A grant to every former reader would stand in the way of DROP ROLE, and one to
-- pg_database_owner would pass to the next owner.
CREATE OR REPLACE FUNCTION schemaevo._vault_readers(table_owner oid) RETURNS SETOF oid
LANGUAGE sql STABLE AS $$
    SELECT oid FROM pg_roles
    WHERE NOT rolsuper AND oid <> 'pg_database_owner'::regrole AND oid IN (
        SELECT datdba FROM pg_database WHERE datname = current_database()
        UNION ALL
        SELECT table_owner WHERE pg_has_role(table_owner, 'pg_database_owner', 'USAGE')
        UNION ALL
        SELECT grantee FROM pg_namespace, aclexplode(nspacl)
        WHERE nspname = 'schemaevo_vault' AND privilege_type = 'USAGE')
$$;

-- Grants SELECT on an archived table to each of those roles that could read it, or to
-- all of them if it is known to have no rows. pg_dump needs that even for its definition.
CREATE OR REPLACE FUNCTION schemaevo._keep_readers(k schemaevo._kept, part jsonb, is_empty boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    vault regclass := to_regclass(format('schemaevo_vault.%I', part ->> 'vault_name'));
    owner oid := schemaevo._role_in(k, part, part ->> 'owner');
    reader oid;
BEGIN
    -- pg_stats would show them samples from before a TRUNCATE, or of its children's rows.
    IF is_empty THEN
        PERFORM schemaevo._remove_statistics(vault, schemaevo._all_column_names(vault));
    END IF;
    FOR reader IN SELECT schemaevo._vault_readers(owner) WHERE vault IS NOT NULL LOOP
        CONTINUE WHEN NOT is_empty AND (
            schemaevo._could_read(k, part, reader)
            AND (pg_has_role(reader, owner, 'USAGE')
                 OR has_schema_privilege(reader, to_regnamespace(quote_ident(part ->> 'schema')), 'USAGE'))) IS NOT TRUE;
        -- GRANT takes no lock, and fails if a parallel restore is truncating the table.
        PERFORM schemaevo._lock_tree(vault, 'ShareUpdateExclusiveLock');
        EXECUTE format('GRANT SELECT ON %s TO %s', vault, schemaevo._role_sql(reader));
    END LOOP;
END
$$;

-- Does that for an entry that a dump brings, since the dump may lack the grants. And
-- takes SELECT away again when a REVOKE edits the recipe.
CREATE OR REPLACE FUNCTION schemaevo._follow_readers() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    revocation text;
BEGIN
    IF TG_OP = 'INSERT' THEN
        PERFORM schemaevo._keep_readers(NEW, part) FROM jsonb_array_elements(NEW.relations) AS part;
        RETURN NULL;
    END IF;
    FOR revocation IN
        SELECT DISTINCT format('REVOKE SELECT ON %s FROM %s CASCADE', c.oid::regclass, schemaevo._role_sql(grantee))
        FROM jsonb_array_elements(NEW.relations) AS part
        JOIN pg_class AS c ON c.oid = to_regclass(format('schemaevo_vault.%I', part ->> 'vault_name')),
             aclexplode(relacl)
        WHERE CASE WHEN grantee NOT IN (0, relowner) THEN schemaevo._could_read(OLD, part, grantee)
                                                          AND NOT schemaevo._could_read(NEW, part, grantee) END
    LOOP
        EXECUTE revocation;
    END LOOP;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER follow_readers AFTER INSERT OR UPDATE OF recipe ON schemaevo._kept
    FOR EACH ROW WHEN (NEW.relations IS NOT NULL) EXECUTE FUNCTION schemaevo._follow_readers();
ALTER TABLE schemaevo._kept ENABLE ALWAYS TRIGGER follow_readers;

-- Gives a table another schema and another name. Either name may be taken in the other
-- schema, and so may that of its array type, which the server cuts short and changes only in
-- a rename. So it travels under a spare name.
CREATE OR REPLACE FUNCTION schemaevo._relocate_table(relid regclass, new_schema text, new_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s RENAME TO %I', relid, 'schemaevo_moving_' || relid::oid);
    EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relid, new_schema);
    EXECUTE format('ALTER TABLE %s RENAME TO %I', relid, new_name);
END
$$;

-- Moves one table of an entry to the vault, where it is a superuser's and has no
-- grants but those of _keep_readers().
CREATE OR REPLACE FUNCTION schemaevo._move_table(entry bigint, relid oid, vault_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE schemaevo._kept
    SET relations = relations || jsonb_build_object('vault_name', vault_name, 'schema', nspname,
                                                    'name', relname,
                                                    'owner', pg_get_userbyid(relowner),
                                                    'oids', jsonb_build_object(pg_get_userbyid(relowner), relowner),
                                                    'oids_from', schemaevo._oid_source(),
                                                    'row_security', array_remove(ARRAY[
                                                        CASE WHEN relrowsecurity THEN 'ENABLE' END,
                                                        CASE WHEN relforcerowsecurity THEN 'FORCE' END], NULL),
                                                    'bytes', schemaevo._table_bytes(relid))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE id = entry AND c.oid = relid;

    PERFORM schemaevo._reset_table_grants(relid, from_owner => false);
    -- Row security would hide rows from a backup, and erase() may be published.
    EXECUTE format('ALTER TABLE %s OWNER TO CURRENT_USER, DISABLE ROW LEVEL SECURITY,'
                   ' NO FORCE ROW LEVEL SECURITY, REPLICA IDENTITY FULL', relid::regclass);
    PERFORM schemaevo._relocate_table(relid, 'schemaevo_vault', vault_name);
    PERFORM schemaevo._keep_readers(k, relations -> -1, is_empty => pg_relation_size(relid) = 0)
    FROM schemaevo._kept AS k WHERE id = entry;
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
           pg_get_userbyid(typowner), typowner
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

-- Makes an enum in the vault for a dump of the schema, which does not tell its old name.
-- It stays there for as long as a column uses it.
CREATE OR REPLACE FUNCTION schemaevo._load_vault_enum(name text, labels jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TYPE schemaevo_vault.%I AS ENUM (%s)', name,
                   (SELECT string_agg(quote_literal(label), ', ' ORDER BY position)
                    FROM jsonb_array_elements_text(labels) WITH ORDINALITY AS l (label, position)));
    INSERT INTO schemaevo._kept_type VALUES (name, 'schemaevo_vault', name, schemaevo._caller());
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
