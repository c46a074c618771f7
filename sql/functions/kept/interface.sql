-- What the modules above may know of kept data, and do to it.

-- One row for each kept thing. sql/tables/kept.sql describes the columns. Lock a
-- row FOR KEY SHARE to keep it from being purged or restored.
CREATE OR REPLACE VIEW schemaevo._kept_entries AS
SELECT id, kind, change_id, table_id, table_name, column_name, retired_as, live_column,
       key_columns, key_types, is_keyed, old_type, new_type, origin, altered_count
FROM schemaevo._kept;

-- The steps of an entry's recipe.
CREATE OR REPLACE FUNCTION schemaevo._entry_steps(entry bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT schemaevo._steps_of(recipe) FROM schemaevo._kept WHERE id = entry
$$;

-- Whether an entry's old values read as their old type does now, for a table's
-- owner. If not, a restore leaves the column as text.
CREATE OR REPLACE FUNCTION schemaevo._still_fits(entry bigint, relid oid) RETURNS boolean
LANGUAGE sql AS $$
    SELECT schemaevo._finish_copy(entry);
    SELECT CASE WHEN to_regtype(k.old_type) IS NULL THEN false
                ELSE schemaevo._values_fit(k, k.old_type, schemaevo._owner_of(relid)) END
    FROM schemaevo._kept AS k WHERE id = entry
$$;

-- The entries of the conversions that have altered an entry's key columns since
-- its values were kept. Its keys then point at other rows, or at none.
CREATE OR REPLACE FUNCTION schemaevo._key_conversions(entry bigint)
RETURNS TABLE (id bigint, change_id bigint, live_column text) LANGUAGE sql STABLE AS $$
    SELECT other.id, other.change_id, other.live_column
    FROM schemaevo._kept AS k, schemaevo._converted_keys(k) AS other WHERE k.id = entry
$$;

-- Restores a kept column under the given name, and returns what restore() does.
CREATE OR REPLACE FUNCTION schemaevo._restore_column_as(entry bigint, new_name text) RETURNS text
LANGUAGE sql AS $$
    UPDATE schemaevo._kept SET column_name = new_name WHERE id = entry;
    SELECT schemaevo._restore_entry(entry);
$$;

-- Adds a column with an archived one's values to its locked table, for a mapping to
-- read and then drop, and returns its name. Null if the entry has gone or a value has
-- no row, and the caller must then raise an error.
CREATE OR REPLACE FUNCTION schemaevo._lend_column(entry bigint, relid oid) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    k schemaevo._kept := (SELECT x FROM schemaevo._kept AS x WHERE id = entry AND NOT was_restored);
    spare text := schemaevo._spare_name();
BEGIN
    IF k.id IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM schemaevo._finish_copy(entry);
    PERFORM schemaevo._prepare_keys(k, relid);
    PERFORM schemaevo._alter_as_owner(relid, format('ADD COLUMN %I %s', spare, schemaevo._type_for_refill(k, relid)));
    RETURN CASE WHEN schemaevo._lend_values(k, relid, spare) THEN spare END;
END
$$;

-- Deletes the entry of an archived column, all of whose values a mapping has put in
-- another. The entries that found their rows by the old column use that one.
CREATE OR REPLACE FUNCTION schemaevo._use_up_entry(entry bigint, heir text) RETURNS void
LANGUAGE sql AS $$
    UPDATE schemaevo._kept SET column_name = heir WHERE id = entry;
    SELECT schemaevo._reconnect_column(k) FROM schemaevo._kept AS k WHERE id = entry;
    SELECT schemaevo._delete_entry(entry);
$$;

-- Whether row security binds the caller, even as the owner, in a table of a tree that has rows.
CREATE OR REPLACE FUNCTION schemaevo._forces_row_security(root regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM schemaevo._tree_of(root) AS member JOIN pg_class ON oid = member
                   WHERE relkind = 'r' AND relrowsecurity AND relforcerowsecurity)
           AND NOT (SELECT rolbypassrls FROM pg_roles WHERE rolname = schemaevo._caller())
$$;

-- Whether the caller may have an entry's values copied into its table: as an admin of that, or
-- as the role that owned it when they were kept. They may have been archived to keep them from a new owner.
CREATE OR REPLACE FUNCTION schemaevo._may_use_values(entry bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT schemaevo.is_admin(schemaevo._scope_of(k)) OR schemaevo.may_see(NULL, owner_now)
    FROM schemaevo._kept AS k JOIN schemaevo._kept_owner USING (id) WHERE id = entry
$$;

-- The entries that belong in a dump by the caller, if it may not read them all.
--
-- An archived table or a retired column is in the dump anyway if the caller can read
-- it, and its entry goes along. Values in the vault are only for the role that owned
-- their table when they were kept, and has not given it away since: a column may have
-- been archived to keep it from a new owner. Row security can't be applied to them.
--
-- An owner may be known only by its name, which a new role may have taken. So for the
-- values of an archived table, the caller must also be able to read that table.
CREATE OR REPLACE FUNCTION schemaevo._dumped_entries() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH readable AS (
        SELECT k.id, k.table_id, k.relations, was_own
        FROM schemaevo._kept AS k JOIN schemaevo._kept_owner USING (id),
             schemaevo._caller() AS caller, schemaevo.may_see(NULL, owner_now) AS was_own
        WHERE k.kind = 'table' AND has_schema_privilege(caller, 'schemaevo_vault', 'USAGE') AND coalesce((
            SELECT bool_and(has_table_privilege(caller, vault, 'SELECT') IS TRUE)
            FROM jsonb_array_elements(k.relations) AS part,
                 to_regclass(format('schemaevo_vault.%I', part ->> 'vault_name')) AS vault), was_own)),
    own_archived AS (
        SELECT table_id FROM readable WHERE was_own
        UNION
        SELECT t.id FROM readable, jsonb_array_elements(relations) AS part
        JOIN schemaevo._table AS t ON t.name = format('schemaevo_vault.%I', part ->> 'vault_name') WHERE was_own),
    listed AS (
        SELECT k.id
        FROM schemaevo._kept AS k JOIN schemaevo._kept_owner USING (id), schemaevo._table_of(k) AS live,
             schemaevo._caller() AS caller, schemaevo.may_see(live::text, owner_now) AS is_shown
        WHERE k.within IS NULL AND CASE
            WHEN k.kind = 'table' THEN k.id IN (SELECT id FROM readable)
            WHEN k.retired_as IS NOT NULL THEN is_shown OR has_table_privilege(caller, live, 'SELECT')
            WHEN live IS NOT NULL THEN is_shown AND schemaevo.may_see(NULL, owner_now)
                                       AND NOT schemaevo._forces_row_security(live)
            ELSE is_shown AND k.table_id IN (TABLE own_archived) END)
    SELECT id FROM schemaevo._kept WHERE coalesce(within, id) IN (TABLE listed)
$$;

-- For a dump, which makes noted OIDs useless: the present names of those of an entry's owners
-- that have been renamed, by their old names. Null if there are none.
CREATE OR REPLACE FUNCTION schemaevo._renamed_owners(k schemaevo._kept) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_object_agg(key, value)
    FROM jsonb_each_text(schemaevo._owners_now(k) || jsonb_build_object(k.owner_name, schemaevo._heir_of(k)))
    WHERE key <> value
$$;

-- The archived tables that the caller owned.
CREATE OR REPLACE FUNCTION schemaevo._own_archived_tables() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT table_id FROM schemaevo._kept JOIN schemaevo._kept_owner USING (id)
    WHERE kind = 'table' AND schemaevo.may_see(NULL, owner_now)
$$;
