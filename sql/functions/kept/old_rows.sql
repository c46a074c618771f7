-- An archived copy of a table's rows, made while the table itself lives on.
--
-- It is listed under that table's name, so the same admins and retention rules have it. Its
-- element of "relations" has "retired": by entry id, each retired column that it has a copy
-- of, as the "column" and the table's "key" were then named.

-- Makes an archived table's entry one of those. "retired" has the columns' names by entry id.
CREATE OR REPLACE FUNCTION schemaevo._list_as_old_rows(entry bigint, relid oid, retired jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._keep_under_name(table_id, schemaevo._name_of(relid)) FROM schemaevo._kept WHERE id = entry;
    UPDATE schemaevo._kept
    SET relations = jsonb_set(relations, '{0, retired}', (
        SELECT coalesce(jsonb_object_agg(key, jsonb_build_object('column', value, 'key', schemaevo._key_of(relid))), '{}')
        FROM jsonb_each(retired)))
    WHERE id = entry
$$;

-- Those entries.
CREATE OR REPLACE VIEW schemaevo._old_rows AS
SELECT id, table_name, relations #> '{0, retired}' AS retired
FROM schemaevo._kept WHERE dropped_as IS NOT NULL AND relations -> 0 ? 'retired';

-- Erases from them the rows that contain a match for a column's entry. Returns as _erase_copies() does.
CREATE OR REPLACE FUNCTION schemaevo._erase_old_rows(k schemaevo._kept, match jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_agg(jsonb_build_object('kept_id', o.id, 'rows', erased) ORDER BY o.id)
    FROM (SELECT id, retired -> k.id::text FROM schemaevo._old_rows WHERE retired ? k.id::text OFFSET 0) AS o (id, names),
         schemaevo._erase_matching(schemaevo._locked_entry(o.id), (
             SELECT jsonb_object_agg(CASE
                 WHEN m.key = k.column_name THEN names ->> 'column'
                 WHEN names -> 'key' ? m.key OR jsonb_array_length(names -> 'key') <> cardinality(key_now) THEN m.key
                 ELSE coalesce(names -> 'key' ->> array_position(key_now, m.key) - 1, m.key) END, m.value)
             FROM jsonb_each(match) AS m, coalesce(k.key_names, schemaevo._key_of(schemaevo._table_of(k))) AS key_now)
         ) AS erased
    WHERE erased > 0
$$;

-- Drops their copies of a column that is being destroyed.
CREATE OR REPLACE FUNCTION schemaevo._drop_from_old_rows(k schemaevo._kept) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._alter_as_owner(vault, format('DROP COLUMN IF EXISTS %I', o.name))
    FROM (SELECT id, retired -> k.id::text ->> 'column' FROM schemaevo._old_rows
          WHERE k.kind = 'column' AND retired ? k.id::text OFFSET 0) AS o (id, name),
         schemaevo._existing_vault_tables(schemaevo._locked_entry(o.id)) AS vault
$$;
