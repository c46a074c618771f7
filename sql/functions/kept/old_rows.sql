-- An archived copy of a table's rows, made while the table itself lives on.
--
-- It is listed under that table's name, so the same admins and retention rules have it. Its
-- element of "relations" has "copy_of": by name, the _column_id() that each column is a copy of.

-- Makes an archived table's entry one of those. The columns have the same names in both tables.
CREATE OR REPLACE FUNCTION schemaevo._list_as_old_rows(entry bigint, relid oid) RETURNS void
LANGUAGE sql AS $$
    SELECT schemaevo._keep_under_name(table_id, schemaevo._name_of(relid)) FROM schemaevo._kept WHERE id = entry;
    UPDATE schemaevo._kept AS k
    SET relations = jsonb_set(relations, '{0, copy_of}', (
        SELECT coalesce(jsonb_object_agg(name, schemaevo._column_id(schemaevo._table_id(k.table_name), name)), '{}')
        FROM schemaevo._fields_of(k)))
    WHERE id = entry
$$;

-- Those entries.
CREATE OR REPLACE VIEW schemaevo._old_rows AS
SELECT id, table_name, relations #> '{0, copy_of}' AS copy_of
FROM schemaevo._kept WHERE dropped_as IS NOT NULL AND relations -> 0 ? 'copy_of';

-- Their columns, each with its original's present name and, once that is dropped, its entry.
CREATE OR REPLACE VIEW schemaevo._old_column AS
SELECT o.id AS holder_id, copied.key AS name, c.name AS present_name, c.kept_id
FROM schemaevo._old_rows AS o, jsonb_each(o.copy_of) AS copied
JOIN schemaevo._kept_column AS c ON c.id = copied.value::bigint;

-- Erases the old rows that have a copy of a dropped column and contain a match for
-- its entry. Returns what _erase_copies() does.
CREATE OR REPLACE FUNCTION schemaevo._erase_old_rows(k schemaevo._kept, match jsonb) RETURNS jsonb
LANGUAGE sql AS $$
    WITH holder AS MATERIALIZED (
        SELECT own.holder_id, jsonb_object_agg(o.name, match -> f.name) AS old_match
        FROM schemaevo._old_column AS own
        JOIN schemaevo._fields_of(k) AS f ON match ? f.name
        JOIN schemaevo._old_column AS o ON o.holder_id = own.holder_id
         AND CASE WHEN f.is_value THEN o.kept_id = k.id ELSE o.present_name = f.present_name END
        WHERE k.kind = 'column' AND own.kept_id = k.id
        GROUP BY own.holder_id HAVING count(*) = (SELECT count(*) FROM jsonb_object_keys(match)))
    SELECT jsonb_agg(jsonb_build_object('kept_id', holder_id, 'rows', erased) ORDER BY holder_id)
    FROM holder, schemaevo._erase_matching(schemaevo._locked_entry(holder_id), old_match) AS erased
    WHERE erased > 0
$$;

-- Drops the old rows' copies of a column that is being destroyed.
CREATE OR REPLACE FUNCTION schemaevo._drop_from_old_rows(k schemaevo._kept) RETURNS void
LANGUAGE sql AS $$
    WITH copy AS MATERIALIZED (SELECT * FROM schemaevo._old_column WHERE k.kind = 'column' AND kept_id = k.id)
    SELECT schemaevo._alter_as_owner(vault, format('DROP COLUMN %I', name))
    FROM copy, schemaevo._existing_vault_tables(schemaevo._locked_entry(holder_id)) AS vault
$$;
